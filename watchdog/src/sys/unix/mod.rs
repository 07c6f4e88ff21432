//! The runner's side on Linux and macOS: each tree lives below a keeper, which is a process that
//! leads a session of its own and takes its orders through a socket.

mod keeper;
mod keepers;

pub(super) use keeper::Keeper;
pub(crate) use keepers::Keepers;
pub(super) use keepers::play;

pub use super::posix::control::shell_line;
pub(super) use super::posix::control::{means_no_room, own_path};
pub(super) use super::posix::pipes::Pipes;
pub use super::posix::pipes::RequestPipe;
pub(crate) use super::posix::signals::{Signals, known_signal, pause_self, signal_of};
pub use super::posix::signals::{kill, signal_and_wake, signal_and_wake as ask_for_python_stacks};
