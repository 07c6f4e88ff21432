//! Linux: each tree lives below a keeper that is a child subreaper, and is seen through `/proc`.

mod cleaners;
mod control;
mod describe;
mod inspect;
mod keeper;
mod keepers;
mod launch;
mod memory;
mod news;
mod pipes;
mod roles;
mod scratch;
mod signals;
mod trace;
mod tree;

pub use control::{host_name, is_lack_of_room, shell_line};
pub(crate) use describe::{describe_living, describe_with_load};
pub use inspect::{catches_signal, is_alive, with_descendants};
pub(crate) use keepers::Keepers;
pub use memory::OomKills;
pub use pipes::named_pipe;
pub use roles::{Role, own_program, play_role};
pub(crate) use signals::{SignalRequest, Signals, pause_self};
pub use signals::{kill, parse_signal, signal_and_wake};
pub use tree::Tree;
