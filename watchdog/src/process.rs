//! What is known of one process, in the same shape on every system.

use std::fmt;

use serde::Deserialize;
use shardwatch_text as text;

use crate::stack::{NativeStacks, Thread};

/// A process that uses this much of a core is called busy.
const BUSY_CORES: f64 = 0.1;

/// The system's id of a process or a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(transparent)]
pub struct ProcessId(pub(crate) i32);

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub struct Process {
    pub id: ProcessId,
    pub(crate) command: String,
    /// Such as `sleeping`.
    pub(crate) state: &'static str,
    /// Whether the state alone explains a hang.
    pub(crate) is_held: bool,
    /// The kernel function in which its main thread sleeps.
    pub(crate) wait_channel: Option<String>,
    /// Counts shared pages in full.
    pub resident_bytes: u64,
    /// Cores in use, if that was measured.
    pub(crate) cores: Option<f64>,
    pub(crate) busiest_thread: Option<ProcessId>,
    /// `None` if no debugger was asked. The error says why none answered.
    pub stacks: Option<Result<NativeStacks, String>>,
}

impl Process {
    /// Its threads, if a debugger gave them.
    pub fn threads(&self) -> &[Thread] {
        match &self.stacks {
            Some(Ok(stacks)) => &stacks.threads,
            _ => &[],
        }
    }

    pub fn main_thread(&self) -> Option<&Thread> {
        self.thread(self.id)
    }

    /// The thread that used most of the time, if the process is busy.
    pub fn busiest_thread(&self) -> Option<&Thread> {
        self.thread(self.busiest_thread?)
    }

    fn thread(&self, id: ProcessId) -> Option<&Thread> {
        self.threads().iter().find(|thread| thread.id == Some(id.0))
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.cores.is_some_and(|cores| cores >= BUSY_CORES)
    }

    pub fn title(&self) -> String {
        format!("`{}` (pid {})", text::shorten(&self.command, 300), self.id)
    }

    /// As in `busy (1.0 cores)` or `idle, sleeping in futex_wait`.
    pub fn condition(&self) -> String {
        let state = match &self.wait_channel {
            Some(channel) => format!("{} in {channel}", self.state),
            None => self.state.to_owned(),
        };
        match self.cores {
            Some(cores) if self.is_busy() => format!("busy ({cores:.1} cores), {state}"),
            Some(_) => format!("idle, {state}"),
            None => state,
        }
    }
}

/// Descriptions of the processes that were left when a tree was ended.
#[derive(Default)]
pub struct Leftovers {
    /// They outlived the command, and were killed.
    pub leaks: Vec<String>,
    /// They could not be killed.
    pub survivors: Vec<String>,
}
