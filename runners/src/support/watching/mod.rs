//! Follows a harness that no code of ours can enter, by what it prints and by its child processes.

mod kept_files;
mod members;
mod sightings;

use std::borrow::Cow;
use std::time::Duration;

use anyhow::Result;
use camino::Utf8Path;
use shardwatch_reports::text;
use shardwatch_watchdog::stand_in::Question;
use shardwatch_watchdog::{Glimpse, ProcessId, Spec};

pub(crate) use self::kept_files::KeptFiles;
pub(crate) use self::members::Members;
pub(crate) use self::sightings::{FOLLOW, Sightings};
use crate::api::{HarnessId, JobId, Listing, Position, Treatment, WorkerSetting};
use crate::command_line::line::LineKind;
use crate::command_line::words::program_name;

/// The programs that are followed in this way.
pub(crate) const HARNESSES: [&str; 3] = ["ctest", "ctest3", "cargo-nextest"];

pub(crate) fn is_a_harness(process: &Glimpse) -> bool {
    HARNESSES.contains(&program_name(&process.name))
}

/// The `line` without its end or any colour.
pub(crate) fn plain_line(line: &str) -> Cow<'_, str> {
    text::plain(line.trim_end_matches(['\r', '\n']))
}

/// Hears a line's output, and tells `Members` of the jobs that its kind of harness runs.
pub(crate) trait Watcher {
    /// Whether such a harness is at work.
    fn is_open(&self) -> bool;

    /// It takes a `plain_line`.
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

    /// The same look, without the harnesses that are not wanted.
    pub(crate) fn with_harnesses(&self, is_wanted: impl Fn(ProcessId) -> bool) -> Self {
        let is_kept = |process: &&Glimpse| !is_a_harness(process) || is_wanted(process.id);
        Self {
            processes: self.processes.iter().filter(is_kept).cloned().collect(),
            ..*self
        }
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

/// One such harness that has yet to list its tests.
pub(crate) trait Unlisted {
    fn kind(&self) -> LineKind;

    fn questions(&self) -> Vec<Question>;

    /// `answers` has the standard output of each question.
    fn with_answers(self: Box<Self>, answers: &[String]) -> Result<Box<dyn Steering>>;
}

/// Starts one such harness, for all its tests or for some.
pub(crate) trait Steering {
    fn plan(&self) -> Listing;

    /// `treatments` has one for each test of the plan.
    fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec>;

    fn watcher(&self, harness: HarnessId, setting: &WorkerSetting) -> Box<dyn Watcher>;

    /// Whether its plan is only the tests that have failed before.
    fn repeats_failures(&self) -> bool {
        false
    }

    /// Where the harness writes JUnit, if it does.
    fn junit(&self) -> Option<&Utf8Path>;
}
