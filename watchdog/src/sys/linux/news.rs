//! What a runner and its keeper tell each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::inspect::Pid;
use crate::spec::Spec;
use crate::stack::NativeStacks;
use crate::termination::Termination;
use crate::tree_event::Tracing;

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Comes with the descriptors for standard output and standard error.
    Spawn(Box<Spec>),
    /// Take these processes' stacks within the limit, and trace nothing from then on.
    TakeStacks(Vec<Pid>, Duration),
    /// The runner lives on, and will remove its temporary folder itself.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Exited(Termination),
    /// No descendant is left.
    Empty,
    Tracing(Tracing),
    /// A process is held in its crash, for this long at the most. `Crashed` follows.
    Crashing(Duration),
    Crashed(Taken),
    /// One for each process of a `TakeStacks`.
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
