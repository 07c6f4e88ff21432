//! The runs of ctest that are at work together, as under `make -j`.
//!
//! Their lines come mixed, and do not say whose they are. So they count as one harness, and each
//! run's files are asked in turn about a test.

use std::collections::HashMap;
use std::rc::Rc;

use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::ProcessId;

use super::children;
use super::log::Log;
use super::settings::Settings;
use crate::api::HarnessId;
use crate::command_line::line::{Line, LineKind};
use crate::command_line::words::{self, Value};
use crate::frameworks::ctest::{invocation, project};
use crate::model::{SuiteLimit, UnitId};
use crate::support::watching::{Look, Sightings};

pub(super) struct Runs {
    pub harness: HarnessId,
    /// The oldest first.
    all: Vec<Run>,
    /// How many have not printed their summary.
    pub unfinished: usize,
    /// By name: the numbers of the tests that have it, where there is no plan.
    numbers: HashMap<String, Vec<usize>>,
    starts: HashMap<UnitId, usize>,
}

struct Run {
    folder: Utf8PathBuf,
    log: Option<Log>,
    process: Option<ProcessId>,
    settings: Option<Rc<Settings>>,
}

impl Runs {
    pub(super) fn new(harness: HarnessId) -> Self {
        Self {
            harness,
            all: Vec::new(),
            unfinished: 0,
            numbers: HashMap::new(),
            starts: HashMap::new(),
        }
    }

    pub(super) fn add(&mut self, folder: &str, settings: Option<Rc<Settings>>) {
        self.unfinished += 1;
        self.all.push(Run {
            folder: folder.into(),
            log: None,
            process: None,
            settings,
        });
    }

    /// Folders may each have a test of the same name.
    pub(super) fn unit_of(&mut self, number: usize, name: &str) -> UnitId {
        let numbers = self.numbers.entry(name.into()).or_default();
        if !numbers.contains(&number) {
            numbers.push(number);
        }
        match numbers.iter().position(|other| *other == number) {
            Some(position @ 1..) => format!("{name} #{}", position + 1).into(),
            _ => name.into(),
        }
    }

    /// Says which of the test's runs this is, from 1. Only `--repeat` gives one ctest more, and
    /// among several a second start may be another's first.
    pub(super) fn count_start(&mut self, unit: &UnitId) -> usize {
        for run in self.all.iter_mut().filter(|run| run.log.is_none()) {
            run.log = Log::open(&run.folder);
        }
        let starts = self.starts.entry(unit.clone()).or_default();
        *starts += 1;
        if self.all.len() > 1 { 1 } else { *starts }
    }

    /// Hands `take` each line that the test has printed. A ctest on another machine has its log
    /// there.
    pub(super) fn read_output(&mut self, number: usize, name: &str, mut take: impl FnMut(&[u8])) {
        let mut logs = self.all.iter_mut().filter_map(|run| run.log.as_mut());
        logs.find_map(|log| log.read_output(number, name, &mut take));
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = &Settings> {
        self.all.iter().filter_map(|run| run.settings.as_deref())
    }

    /// The longest that any of the runs gives the test, its own before a default.
    pub(super) fn limit_of(&self, unit: &UnitId) -> Option<SuiteLimit> {
        let limits = self
            .settings()
            .filter_map(|settings| settings.limit_of(unit));
        limits.max_by_key(|limit| (limit.is_own, limit.after))
    }

    /// The ctests that live. Each run gets the oldest that no other has.
    pub(super) fn find_processes(&mut self, look: &Look, sightings: &Sightings) -> Vec<ProcessId> {
        let ctests = children::find_ctests(look);
        for ctest in &ctests {
            let is_known = self.all.iter().any(|run| run.process == Some(ctest.id));
            let free = self.all.iter_mut().find(|run| run.process.is_none());
            if let Some(run) = free.filter(|_| !is_known) {
                run.process = Some(ctest.id);
                if run.settings.is_none() {
                    sightings.add(ctest, |line| as_steered(line, &run.folder));
                }
                let guess = || Settings::guess(&run.folder, &ctest.origin().command_line).into();
                run.settings.get_or_insert_with(guess);
            }
        }
        ctests.iter().map(|ctest| ctest.id).collect()
    }

    /// Whether a process has been seen for any of them.
    pub(super) fn have_been_seen(&self) -> bool {
        self.all.iter().any(|run| run.process.is_some())
    }
}

/// The `line` of a ctest that a script has started in `build_folder`, if it can be steered.
fn as_steered(mut line: Line, build_folder: &Utf8Path) -> Option<Line> {
    let (words, _) = invocation::split_for_tests(&line.command);
    if invocation::does_more_than_test(words) || project::has_commands_around_tests(build_folder) {
        return None;
    }
    // ctest has changed its folder by now, but looks for presets where it was started.
    if let Some((_, folder)) = line.variables.iter().find(|(name, _)| name == "PWD") {
        line.folder = folder.into();
    }
    words::take(&mut line.command, &["--test-dir"], Value::Required);
    line.command
        .splice(1..1, ["--test-dir".into(), build_folder.to_string()]);
    line.kind = LineKind::CTest;
    Some(line)
}
