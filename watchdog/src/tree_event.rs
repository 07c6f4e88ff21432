//! What a process tree can tell its supervisor.

use serde::{Deserialize, Serialize};

use crate::termination::Termination;

/// Output that was written before a message, and both before the exit, come in that order.
#[derive(Debug)]
pub enum TreeEvent {
    /// Standard output and standard error.
    Output(Vec<u8>),
    /// Bytes on the tree's `Channel`. They need not be whole lines.
    Message(Vec<u8>),
    /// The command itself has ended. What it started may live on.
    Exited(Termination),
}

/// Why a tree that was to give the stacks of its crashes will not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Tracing {
    /// The system does not allow it, for this reason.
    Refused(String),
    /// A program would not work if it were traced, and runs untraced.
    GivenUp(String),
    /// Tracing has changed what a program does, in this way. The tree is held until it is ended.
    Disturbed(String),
}
