//! What is known of one process, in the same shape on every system.

use std::fmt;

use serde::Deserialize;
use shardwatch_text as text;

use super::stack::{Fault, NativeStacks, Thread};

/// A process that uses this much of a core is called busy.
const BUSY_CORES: f64 = 0.1;

const CRASHED: &str = "crashed";
/// In the command line of `multiprocessing`'s resource tracker, and of joblib's.
pub(crate) const CLEANER_MARK: &str = ".resource_tracker import main";

/// The system's id of a process or a thread.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct ProcessId(pub(crate) i32);

/// All that one process has started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Branch {
    pub root: ProcessId,
    /// Whether that process itself belongs to it.
    pub has_root: bool,
}

impl Branch {
    pub fn of(root: ProcessId) -> Self {
        Self {
            root,
            has_root: true,
        }
    }
}

impl ProcessId {
    pub fn own() -> Self {
        Self::numbered(std::process::id())
    }

    pub fn numbered(number: u32) -> Self {
        Self(number.cast_signed())
    }

    pub fn number(self) -> u32 {
        self.0.cast_unsigned()
    }

    /// It and everything below it, parents first. `parents` has each process with its parent.
    #[cfg(not(target_os = "linux"))]
    pub(crate) fn with_descendants_among(self, parents: &[(Self, Self)]) -> Vec<Self> {
        let mut found = vec![self];
        let mut next = 0;
        while let Some(&above) = found.get(next) {
            for &(child, parent) in parents {
                if parent == above && !found.contains(&child) {
                    found.push(child);
                }
            }
            next += 1;
        }
        found
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone)]
pub struct Process {
    pub id: ProcessId,
    pub parent: Option<ProcessId>,
    pub(crate) command: String,
    /// Its number under a launcher such as `mpiexec`, or that of the process that started it.
    pub rank: Option<usize>,
    /// Such as `sleeping`. Empty where the system does not say.
    pub(crate) state: &'static str,
    /// Whether the state alone explains a hang.
    pub is_blocked: bool,
    /// The kernel function in which its main thread sleeps.
    pub(crate) wait_channel: Option<String>,
    /// Counts shared pages in full.
    pub resident_bytes: u64,
    /// Cores in use, if that was measured.
    pub(crate) cores: Option<f64>,
    /// The busiest first.
    pub(crate) busy_threads: Vec<ProcessId>,
    /// `None` if they were not asked for. The error says why there are none.
    pub stacks: Option<Result<NativeStacks, String>>,
    /// Its Python threads, the main one first.
    pub python: Vec<Thread>,
}

impl Process {
    /// A process of which no more is known than its id and its command.
    pub(crate) fn bare(id: ProcessId, command: String) -> Self {
        Self {
            id,
            parent: None,
            rank: None,
            command,
            state: "in an unknown state",
            is_blocked: false,
            wait_channel: None,
            resident_bytes: 0,
            cores: None,
            busy_threads: Vec::new(),
            stacks: None,
            python: Vec::new(),
        }
    }

    pub fn crashed(
        id: ProcessId,
        command: String,
        stacks: Option<Result<NativeStacks, String>>,
    ) -> Self {
        Self {
            state: CRASHED,
            stacks,
            ..Self::bare(id, command)
        }
    }

    pub fn ended(id: ProcessId) -> Self {
        Self {
            state: "ended by its launcher",
            ..Self::bare(id, String::new())
        }
    }

    pub fn has_crashed(&self) -> bool {
        self.state == CRASHED
    }

    pub fn native(&self) -> Option<&NativeStacks> {
        self.stacks.as_ref()?.as_ref().ok()
    }

    pub fn threads(&self) -> &[Thread] {
        self.native().map_or(&[], |stacks| &stacks.threads)
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.native()?.fault.as_ref()
    }

    pub fn is_main_thread(&self, thread: &Thread) -> bool {
        thread.is_first || thread.id == Some(self.id.0)
    }

    /// The thread's place among the busy ones, from 0 for the busiest.
    pub fn place_by_load(&self, thread: &Thread) -> Option<usize> {
        self.busy_threads
            .iter()
            .position(|busy| thread.id == Some(busy.0))
    }

    /// Whether it only waits to clean up after the others.
    pub fn is_a_cleaner(&self) -> bool {
        self.command.contains(CLEANER_MARK)
    }

    pub fn waits_for_a_child(&self) -> bool {
        self.wait_channel.as_deref() == Some("do_wait")
    }

    /// Whether it has the same command, as a fork has.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.command == other.command
    }

    pub fn is_busy(&self) -> bool {
        self.cores.is_some_and(|cores| cores >= BUSY_CORES)
    }

    pub fn title(&self) -> String {
        self.title_within(300)
    }

    /// With no more than so many `bytes` of its command.
    pub fn title_within(&self, bytes: usize) -> String {
        format!(
            "`{}` (pid {})",
            text::shorten(&self.command, bytes),
            self.id
        )
    }

    /// As in `busy (1.0 cores)` or `idle, sleeping in futex_wait`.
    pub fn condition(&self) -> String {
        let state = match &self.wait_channel {
            Some(channel) => format!("{} in {channel}", self.state),
            None => self.state.to_owned(),
        };
        let load = match self.cores {
            Some(cores) if self.is_busy() => format!("busy ({cores:.1} cores)"),
            Some(_) => "idle".into(),
            None => String::new(),
        };
        match (load.is_empty(), state.is_empty()) {
            (true, true) => "alive".into(),
            (true, false) => state,
            (false, true) => load,
            (false, false) => format!("{load}, {state}"),
        }
    }
}

/// The number that a launcher such as `mpiexec` has put among a process's `variables`.
#[cfg(unix)]
pub(crate) fn rank_among(variables: &[String]) -> Option<usize> {
    let value_of = |start| {
        variables
            .iter()
            .find_map(|variable| variable.strip_prefix(start))
    };
    ["OMPI_COMM_WORLD_RANK=", "PMI_RANK=", "RANK="]
        .into_iter()
        .find_map(value_of)?
        .parse()
        .ok()
}

/// Descriptions of the processes that were left when a tree was ended.
#[derive(Default)]
pub struct Leftovers {
    /// They outlived the command, and were killed.
    pub leaks: Vec<String>,
    /// They could not be killed.
    pub survivors: Vec<String>,
}
