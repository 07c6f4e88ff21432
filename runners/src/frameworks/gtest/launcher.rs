//! Starts a GoogleTest executable to list or run its tests, and chooses how it is followed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use shardwatch_watchdog::Spec;

use super::following::follower::Follower;
use super::following::judge::ReportJudge;
use super::following::known::{Known, Source};
use super::following::quiet::StreamFollower;
use super::following::stream::Stream;
use super::names::suite_set_up;
use super::ranks::{RankFolders, RankedTest};
use super::report::ReportFile;
use super::typed::Typed;
use super::{listing, options};
use crate::api::{Event, TestEvent, WorkerSetting};
use crate::command_line::line;
use crate::model::{Absence, Report, TestName, UnitId};
use crate::support::batch::{Launch, Launcher, RunArguments};
use crate::support::executable::{self, Executables};
use crate::support::listing::Refusal;

/// Has the `main` of ROCm's libraries quieten the printer.
const QUIET_VARIABLE: &str = "GTEST_LISTENER";
/// A filter cannot quote these, so in a name each is matched by a wildcard.
const FILTER_SYNTAX: [char; 3] = ['-', ':', '*'];

/// How many times the lane's command starts an executable.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RankCount {
    Unknown,
    /// The next listing is to count them.
    Suspected,
    Known(usize),
}

pub(super) struct GoogleTestLauncher {
    executables: Executables,
    typed: Typed,
    /// Its settings have each process write one, so we can ask for none.
    lane_wants_a_report: bool,
    ranks: Rc<Cell<RankCount>>,
    known: RefCell<HashMap<UnitId, Rc<Known>>>,
}

impl GoogleTestLauncher {
    pub(super) fn new(
        executables: Executables,
        typed: Typed,
        lane_wants_a_report: bool,
        ranks: RankCount,
    ) -> Self {
        Self {
            executables,
            typed,
            lane_wants_a_report,
            ranks: Rc::new(Cell::new(ranks)),
            known: RefCell::default(),
        }
    }

    fn known(&self, unit: &UnitId) -> Rc<Known> {
        self.known
            .borrow_mut()
            .entry(unit.clone())
            .or_default()
            .clone()
    }

    /// GoogleTest aborts if it cannot connect, so it must run on this machine.
    fn can_stream(&self) -> bool {
        cfg!(unix) && line::passes_words_on(self.executables.wrapper()) && !self.lane_wants_a_report
    }

    fn with_arguments(&self, executable: Spec) -> Spec {
        let mut spec = executable
            .args(&self.executables.arguments)
            .args(options::FORCED);
        spec.unset = options::UNSET_VARIABLES.map(Into::into).into();
        spec
    }

    fn spec(&self, unit: &UnitId, setting: &WorkerSetting) -> Spec {
        self.with_arguments(self.executables.spec(unit, setting))
    }

    fn report_file(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<ReportFile> {
        let Some(own) = self.typed.report.as_ref().filter(|_| batch.is_all_there_is) else {
            return setting.folder().map(ReportFile::Ours);
        };
        // An earlier report must not be taken for this process's.
        if own.path.is_file() {
            std::fs::remove_file(&own.path)
                .with_context(|| format!("cannot replace {}", own.path))?;
        }
        Ok(ReportFile::Users(own.flag(), own.path.clone()))
    }

    /// Where the next process of the `unit` is to be followed.
    fn source(&self, unit: &UnitId, spec: &Spec) -> Source {
        let known = self.known(unit);
        known.can_stream.set(self.can_stream());
        let is_known_to_be_quiet =
            spec.lookup(QUIET_VARIABLE).is_some() && !known.has_usual_printer.get();
        if is_known_to_be_quiet && known.can_stream.get() && known.source.get() == Source::Printer {
            known.source.set(Source::Stream);
        }
        known.source.get()
    }

    /// Runs the batch's first test, which is judged by its report.
    fn run_alone(
        &self,
        batch: &RunArguments<'_>,
        spec: Spec,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let (_, name) = batch.names().next().context("no test was asked for")?;
        let report = ReportFile::Ours(setting.folder()?);
        let spec = self.typed.restore(spec, false);
        let spec = spec.args([filter([name]), report.flag()]);
        let exit_judge = ReportJudge {
            name: name.clone(),
            report,
        };
        Ok(executable::launch_alone(
            exit_judge, spec, batch.unit, setting,
        ))
    }

    /// With no `stream`, the tests are followed by the printer.
    fn run_together(
        &self,
        batch: &RunArguments<'_>,
        spec: Spec,
        stream: Option<Stream>,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let unit = batch.unit;
        let known = self.known(unit);
        let waiting = batch
            .names_for_one_process()
            .map(|(position, name)| (name.clone(), position))
            .collect();
        let mut spec = self.typed.restore(spec, batch.is_whole_unit);
        if !batch.is_whole_unit {
            spec = spec.args([filter(batch.names_for_one_process().map(|(_, name)| name))]);
        }
        let output = setting.capture();
        let mut report = None;
        if !self.lane_wants_a_report {
            report = Some(self.report_file(batch, setting)?);
        }
        spec = spec.args(report.as_ref().map(ReportFile::flag));
        let writes_lines_junit = matches!(report, Some(ReportFile::Users(..)));
        let launch = match (stream, report) {
            (Some(stream), Some(report)) => Launch::new(
                spec.args(stream.flag()),
                StreamFollower::new(unit, waiting, output, known, stream, report),
            ),
            (_, report) => {
                let mut follower = Follower::new(unit, waiting, output, known);
                follower.report = report;
                follower.stops_at_failure = self.typed.stops_at_failure;
                if follower.stops_at_failure {
                    spec.unset.retain(|name| name != options::FAIL_FAST);
                    spec = spec.env(options::FAIL_FAST, "1");
                }
                Launch::new(spec, follower)
            }
        };
        let unwritten = self.typed.report.iter();
        let unwritten = unwritten.filter(|own| !own.is_xml && !writes_lines_junit);
        Ok(Launch {
            events: Vec::from_iter(
                unwritten.map(|own| Event::note(executable::note_on_report(own.path.as_str()))),
            ),
            writes_lines_junit,
            ..launch
        })
    }

    fn spec_for_ranks(
        &self,
        folders: &RankFolders,
        unit: &UnitId,
        setting: &WorkerSetting,
    ) -> Spec {
        self.with_arguments(
            self.executables
                .spec_through(folders.script().as_str(), unit, setting),
        )
    }

    fn list_on_ranks(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let folders = RankFolders::new(setting)?;
        let spec = self
            .spec_for_ranks(&folders, unit, setting)
            .args(["--gtest_list_tests"]);
        let is_filtered = is_filtered(&spec);
        let ranks = self.ranks.clone();
        let read = move |printed: &str| {
            let tests = folders.listing(printed, is_filtered)?;
            // A listing that fails may have been cut short.
            let most = match ranks.get() {
                RankCount::Known(count) => count.max(folders.each().len()),
                _ => folders.each().len(),
            };
            ranks.set(RankCount::Known(most));
            Ok(tests)
        };
        Ok(crate::support::listing::launch(spec, read))
    }

    fn run_on_ranks(
        &self,
        batch: &RunArguments<'_>,
        count: usize,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let (_, name) = batch.names().next().context("no test was asked for")?;
        let folders = RankFolders::new(setting)?;
        let spec = self
            .spec_for_ranks(&folders, batch.unit, setting)
            .args([filter([name])]);
        let test = RankedTest {
            name: name.clone(),
            folders,
            count,
            output: setting.capture(),
        };
        Ok(Launch {
            events: vec![Event::Test(TestEvent::Started(0))],
            ..Launch::new(spec, test)
        })
    }
}

fn is_filtered(spec: &Spec) -> bool {
    spec.words
        .iter()
        .any(|word| word.starts_with("--gtest_filter"))
        || spec.lookup("GTEST_FILTER").is_some()
}

impl Launcher for GoogleTestLauncher {
    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        self.executables.absence(unit)
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let may_have_ranks = match self.ranks.get() {
            RankCount::Suspected | RankCount::Known(2..) => {
                return self.list_on_ranks(unit, setting);
            }
            count => count == RankCount::Unknown,
        };
        let folder = setting.folder()?;
        let spec = self.spec(unit, setting);
        let is_filtered = is_filtered(&spec);
        let output_flag = format!("--gtest_output=json:{}", folder.file("tests.json"));
        let spec = spec.args(["--gtest_list_tests", &output_flag]);
        let ranks = self.ranks.clone();
        let known = self.known(unit);
        let shard = self.typed.shard;
        let read = move |printed: &str| {
            if printed.contains(listing::USUAL_MAIN) {
                known.trust_printer();
            }
            if may_have_ranks && listing::repeats_a_test(printed) {
                if ranks.get() == RankCount::Unknown {
                    ranks.set(RankCount::Suspected);
                }
                return Err(Refusal::AskAgain);
            }
            let mut tests = listing::read(&folder.file("tests.json"), printed, is_filtered)?;
            if let Some(shard) = shard {
                shard.keep_own(&mut tests);
            }
            Ok(tests)
        };
        Ok(crate::support::listing::launch(spec, read))
    }

    fn most_failures(&self) -> Option<usize> {
        self.typed.stops_at_failure.then_some(1)
    }

    fn settled(&self, batch: &RunArguments<'_>) -> Vec<(usize, Report)> {
        if batch.set_up.disabled.is_empty() {
            return Vec::new();
        }
        batch
            .names()
            .map(|(position, name)| (position, suite_set_up(batch.unit, name).what))
            .filter(|(_, step)| batch.set_up.disabled.contains(step))
            .map(|(position, step)| (position, Report::without_step(step)))
            .collect()
    }

    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        if let RankCount::Known(count @ 2..) = self.ranks.get() {
            return self.run_on_ranks(batch, count, setting);
        }
        let spec = self.spec(batch.unit, setting);
        match self.source(batch.unit, &spec) {
            Source::Printer => self.run_together(batch, spec, None, setting),
            Source::Stream if let Some(stream) = Stream::listen() => {
                self.run_together(batch, spec, Some(stream), setting)
            }
            _ => self.run_alone(batch, spec, setting),
        }
    }
}

fn filter<'a>(names: impl IntoIterator<Item = &'a TestName>) -> String {
    let patterns: Vec<_> = names
        .into_iter()
        .map(|name| name.replace(FILTER_SYNTAX, "?"))
        .collect();
    format!("--gtest_filter={}", patterns.join(":"))
}
