//! Windows: each tree lives in a Job Object, which no process can leave and which kills its
//! processes when the runner's handle closes. So a keeper is only a thread of the runner's.

mod handles;
pub(super) mod inspect;
mod janitor;
mod job;
mod keeper;
mod keepers;
mod launch;
mod line_ends;
mod pipes;
mod signals;
mod stacks;
mod threads;

use std::io;

pub(super) use keeper::Keeper;
pub(crate) use keepers::Keepers;
pub use launch::shell_line;
pub(super) use launch::{means_no_room, own_path};
pub(super) use pipes::Pipes;
pub use pipes::RequestPipe;
pub(crate) use signals::{Signals, known_signal, pause_self, signal_of};
pub use signals::{ask_for_python_stacks, kill, signal_and_wake};
use stacks::unwinder;

/// Does the job of a helper. `None` for any other role.
pub(super) fn play(role: &str) -> Option<io::Result<()>> {
    match role.strip_prefix(janitor::ROLE) {
        Some(scratch) => Some(janitor::serve(scratch.as_ref())),
        None => (role == unwinder::ROLE).then(unwinder::serve),
    }
}
