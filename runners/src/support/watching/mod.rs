//! Follows a harness that no code of ours can enter, by what it prints and by its child processes.

mod kept_files;
mod members;
mod sightings;

use std::time::Duration;

use anyhow::Result;
use camino::Utf8Path;
use shardwatch_watchdog::{Glimpse, ProcessId, Spec};

pub(crate) use self::kept_files::KeptFiles;
pub(crate) use self::members::Members;
pub(crate) use self::sightings::{FOLLOW, Sightings};
use crate::api::{JobId, Listing, Position, Treatment, WorkerSetting};

/// Hears a line's output, and tells `Members` of the jobs that its kind of harness runs.
pub(crate) trait Watcher {
    /// Whether such a harness is at work.
    fn is_open(&self) -> bool;

    /// `line` has neither its end nor any colour.
    fn hear(&mut self, line: &str, members: &mut Members);

    /// All that has been printed so far has been heard. If `is_final`, nothing more will be.
    fn pause(&mut self, _is_final: bool, _members: &mut Members) {}

    fn look(&mut self, look: &Look, members: &mut Members);

    /// Whether the harness exits with this `status` for failed tests, and has had no other trouble.
    fn blames_tests(&self, status: i32) -> bool;

    /// What is known of a job that has not been reported as ended.
    fn position(&self, _job: JobId) -> Option<Position> {
        None
    }
}

/// One look at a line's processes.
pub(crate) struct Look {
    /// The oldest first.
    pub processes: Vec<Glimpse>,
    /// No process that is seen for the first time is older than this.
    pub since_previous: Duration,
    /// The line has printed nothing since the previous look.
    pub is_quiet: bool,
}

impl Look {
    pub(crate) fn children_of(&self, parent: ProcessId) -> impl Iterator<Item = &Glimpse> {
        let processes = self.processes.iter();
        processes.filter(move |process| process.parent == parent)
    }

    /// `root`, if it lives, and all that is below it.
    pub(crate) fn branch(&self, root: ProcessId) -> Vec<&Glimpse> {
        let processes = self.processes.iter();
        let mut branch: Vec<_> = processes.filter(|process| process.id == root).collect();
        let mut next = 0;
        while let Some(parent) = branch.get(next).map(|process| process.id) {
            branch.extend(self.children_of(parent));
            next += 1;
        }
        branch
    }
}

/// Starts a line that is one such harness, for all its tests or for some.
pub(crate) trait Steering {
    fn plan(&self) -> Listing;

    /// `treatments` has one for each test of the plan.
    fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec>;

    fn watcher(&self, setting: &WorkerSetting) -> Box<dyn Watcher>;

    /// Where the harness writes JUnit, if it does.
    fn junit(&self) -> Option<&Utf8Path>;
}
