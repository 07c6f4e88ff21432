//! What a process tree can tell its supervisor.

use super::termination::Termination;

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
