//! The lines that a runner and its keeper send through their socket.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::process::spec::Spec;
use crate::sys::Pid;
use crate::sys::news::News;

#[derive(Serialize, Deserialize)]
pub(in crate::sys) enum Order {
    /// Comes with the descriptors for standard output and standard error.
    Spawn(Box<Spec>),
    /// Take these processes' stacks within the limit, and trace nothing from then on.
    TakeStacks(Vec<Pid>, Duration),
    /// The runner lives on, and will remove its temporary folder itself.
    Leave,
}

#[derive(Serialize, Deserialize)]
pub(in crate::sys) enum Answer {
    News(News),
    /// A keeper that is no subreaper has found that this process is in its tree.
    Found(Member),
    /// No descendant is left.
    Empty,
}

/// A process, told apart from any later one that gets its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::sys) struct Member {
    pub pid: Pid,
    pub identity: u64,
}

impl Answer {
    pub(in crate::sys) fn line(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}
