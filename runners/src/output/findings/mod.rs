//! The stacks of a tree that hung or died, and which of them explain it.
//!
//! Choosing them takes knowing each framework's own frames, which say nothing about a test.

mod frames;
mod groups;
mod threads;

use shardwatch_gpu_probes::{DeviceEvidence, is_driver};
use shardwatch_watchdog::{Frame, Process, ProcessId, Snapshot};

pub use self::frames::{is_python, short_name};
pub use self::groups::Group;
pub use self::threads::{Role, ThreadSummary};

#[derive(Default)]
pub struct Findings {
    /// The processes that were still there.
    pub snapshot: Snapshot,
    /// Those that had crashed.
    pub crashes: Vec<Process>,
    /// The process that runs the tests, where that is known.
    pub main: Option<ProcessId>,
    /// Why a crash has no native stack.
    pub untraced: Option<String>,
    /// A crash would have had a native stack if it had been traced.
    pub needs_tracing: bool,
    /// The devices' side of a hang.
    pub devices: DeviceEvidence,
}

impl Findings {
    /// What to call Python's threads, once `is_worth_showing` has been applied to their frames.
    pub const PYTHON_TITLE: &str = "Python stacks, without pytest's frames";

    pub fn is_worth_showing(frame: &Frame) -> bool {
        !is_python(frame) || frames::is_the_suites(frame)
    }

    /// Every process, most relevant first.
    pub fn processes(&self) -> Vec<&Process> {
        let living = self.snapshot.by_interest(self.main);
        self.crashes.iter().chain(living).collect()
    }

    /// The threads that explain it, most relevant first and with equal ones together.
    pub fn most_relevant(&self) -> Vec<Group<'_>> {
        let mut processes = self.processes();
        processes.retain(|process| !process.is_a_cleaner());
        // The rest is the launcher.
        if self.has_ranks() {
            processes.retain(|process| process.rank.is_some());
        }
        groups::of(&processes, self.main)
    }

    /// Whether the thread that explains it is in a GPU's driver.
    pub fn is_in_a_driver(&self) -> bool {
        let groups = self.most_relevant();
        let mut frames = groups.iter().take(1).flat_map(|group| &group.first.native);
        frames.any(|frame| is_driver(&frame.library))
    }

    /// Whether it shows a message box, as a failed assertion does in Windows' debug runtime.
    pub fn is_at_a_dialog(&self) -> bool {
        let groups = self.most_relevant();
        let mut frames = groups.iter().flat_map(|group| &group.first.native);
        frames.any(|frame| frame.function.starts_with("MessageBox"))
    }

    /// Whether its processes belong to more than one rank.
    pub fn has_ranks(&self) -> bool {
        let mut ranks = self
            .processes()
            .into_iter()
            .filter_map(|process| process.rank);
        let first = ranks.next();
        ranks.any(|rank| Some(rank) != first)
    }

    /// Why the most relevant process has no native frames.
    pub fn complaint(&self) -> Option<&str> {
        let failed = || self.processes().first()?.stacks.as_ref()?.as_ref().err();
        self.untraced.as_ref().or_else(failed).map(String::as_str)
    }
}
