//! What a keeper tells its runner.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Pid;
use crate::process::stack::NativeStacks;
use crate::process::termination::Termination;

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Exited(Termination),
    /// The command has ended so, and `Exited` will say it once its stacks have been found.
    WillTell(Termination),
    /// Why a tree that was to be traced is not, or no longer.
    Untraced(String),
    /// A process has crashed, and its stacks take this long at the most. `Crashed` follows.
    Crashing(Duration),
    Crashed(Taken),
    /// One for each process whose stacks were asked for.
    Stacks(Taken),
}

/// One process's stacks, or why there are none.
#[derive(Serialize, Deserialize)]
pub(super) struct Taken {
    pub pid: Pid,
    pub command: String,
    pub rank: Option<usize>,
    pub stacks: Result<NativeStacks, String>,
}
