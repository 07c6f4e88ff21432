//! What Linux and macOS share: each tree lives below a keeper, which is a process that leads a
//! session of its own and takes its orders through a socket.

pub(super) mod cleaners;
pub(super) mod control;
mod cores;
mod keeper;
mod keepers;
pub(super) mod pipes;
pub(super) mod signals;
pub(super) mod talk;

use std::io;

pub use control::shell_line;
pub(super) use control::{means_no_room, own_path};
pub(super) use keeper::Keeper;
pub(crate) use keepers::Keepers;
pub(super) use pipes::Pipes;
pub use pipes::RequestPipe;
pub(crate) use signals::{Signals, known_signal, pause_self, signal_of};
pub use signals::{kill, signal_and_wake, signal_and_wake as ask_for_python_stacks};

#[cfg(not(any(target_os = "macos", feature = "macos-keeper")))]
use crate::sys::linux as keeping;
#[cfg(any(target_os = "macos", feature = "macos-keeper"))]
use crate::sys::macos as keeping;

/// In a keeper's role, this comes before the runner's temporary folder.
const KEEPER_ROLE: &str = "keeper ";

/// Does the job of a keeper or its helper. `None` for any other role.
pub(super) fn play(role: &str) -> Option<io::Result<()>> {
    match role.strip_prefix(KEEPER_ROLE) {
        Some(scratch) => Some(keeping::serve(scratch.as_ref())),
        None => keeping::help(role),
    }
}
