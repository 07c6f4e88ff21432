//! Follows the ranks of a GoogleTest executable through the files that `rank.sh` leaves.
//!
//! Usually only one rank prints its results, so each test gets a launch of its own.

use std::fs;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Termination};

use super::{listing, report};
use crate::api::{Event, Position, ProcessFolder, RequestEnd, RunEvent, WorkerSetting};
use crate::model::{Problem, Report, Status, TestName};
use crate::support::batch::Decoder;
use crate::support::listing::Refusal;
use crate::support::ranks;

/// The folder of one launch.
pub(super) struct RankFolders(ProcessFolder);

impl RankFolders {
    pub(super) fn new(setting: &WorkerSetting) -> Result<Self> {
        let folders = Self(setting.folder()?);
        fs::write(folders.script(), include_str!("rank.sh"))
            .context("cannot write a temporary file")?;
        Ok(folders)
    }

    pub(super) fn script(&self) -> Utf8PathBuf {
        self.0.file("rank.sh")
    }

    /// Each rank that has started, in order. Those that no variable numbers count from 0.
    pub(super) fn each(&self) -> Vec<(usize, Utf8PathBuf)> {
        let entries = self
            .0
            .file("ranks")
            .read_dir_utf8()
            .into_iter()
            .flatten()
            .flatten();
        let number = |(position, entry): (usize, camino::Utf8DirEntry)| {
            let given = entry
                .file_name()
                .split('.')
                .next()
                .and_then(|rank| rank.parse().ok());
            (given.unwrap_or(position), entry.into_path())
        };
        let mut folders: Vec<_> = entries.enumerate().map(number).collect();
        folders.sort();
        folders
    }

    /// The tests that every rank has listed.
    pub(super) fn listing(&self, printed: &str, is_filtered: bool) -> Result<Vec<String>, Refusal> {
        let folders = self.each();
        let (_, first) = folders.first().ok_or(Refusal::NotAListing)?;
        let tests = listing::read(&first.join("report.json"), printed, is_filtered)?;
        let read = |(rank, folder): &(usize, Utf8PathBuf)| {
            (
                *rank,
                listing::from_file(&folder.join("report.json")).unwrap_or_default(),
            )
        };
        let own: Vec<_> = folders.iter().map(read).collect();
        let own: Vec<_> = own
            .iter()
            .map(|(rank, tests)| (*rank, &tests[..]))
            .collect();
        ranks::difference(&own).map_or(Ok(tests), |message| Err(Refusal::Faulty(message)))
    }
}

/// One test on all ranks.
pub(super) struct RankedTest {
    pub name: TestName,
    pub folders: RankFolders,
    /// How many ranks listed the tests.
    pub count: usize,
    pub output: Capture,
}

/// How far one rank has come.
struct Rank {
    number: usize,
    report: Option<Report>,
    end: Option<Termination>,
}

impl Rank {
    fn has_failed(&self) -> bool {
        self.report
            .as_ref()
            .is_some_and(|report| report.status == Status::Failed)
    }

    /// How it died, if it did not leave by GoogleTest's own way.
    fn death(&self) -> Option<&Termination> {
        self.end
            .as_ref()
            .filter(|end| end.is_crash() || self.report.is_none())
    }

    /// A launcher does that to the others when one rank has gone wrong.
    fn may_have_been_ended(&self) -> bool {
        let signal = self.end.as_ref().and_then(Termination::signal);
        signal
            .is_some_and(|signal| matches!(&*signal.to_string(), "SIGTERM" | "SIGKILL" | "SIGINT"))
    }

    /// Its report, in which a failing status is a failure.
    fn into_report(self) -> Option<(usize, Report)> {
        let has_failed = self.has_failed();
        let report = match self.end {
            Some(end @ Termination::Exited(1..)) if !has_failed && self.report.is_some() => {
                Report::failed(Problem::new(Phase::Call, end.to_string()))
            }
            _ => self.report?,
        };
        Some((self.number, report))
    }
}

impl RankedTest {
    fn ranks(&self) -> Vec<Rank> {
        let read = |(number, folder): (usize, Utf8PathBuf)| {
            // The report is whole once there is a status, so that is read first.
            let status = fs::read_to_string(folder.join("status")).unwrap_or_default();
            Rank {
                number,
                end: status
                    .trim()
                    .parse()
                    .ok()
                    .map(shardwatch_watchdog::read_shell_status),
                report: report::read(&folder.join("report.json"))
                    .and_then(|mut all| all.remove(&*self.name)),
            }
        };
        self.folders.each().into_iter().map(read).collect()
    }
}

/// The rank whose death is the test's outcome.
fn dead(ranks: &[Rank]) -> Option<&Rank> {
    let dead = || ranks.iter().filter(|rank| rank.death().is_some());
    let has_another_cause = ranks.iter().any(Rank::has_failed);
    dead()
        .find(|rank| !rank.may_have_been_ended())
        .or_else(|| dead().next().filter(|_| !has_another_cause))
}

impl Decoder for RankedTest {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.output.push(bytes);
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        let ranks = self.ranks();
        if let Some(death) = dead(&ranks).and_then(Rank::death) {
            events.push(Event::Ended(RequestEnd::Died(death.clone())));
            return false;
        }
        let all_succeeded = ranks.len() == self.count
            && ranks
                .iter()
                .all(|rank| rank.end == Some(Termination::SUCCESS));
        let mut report = ranks::merge(ranks.into_iter().filter_map(Rank::into_report).collect());
        // GoogleTest's report leaves out a suite's failure and, in 1.10, a global environment's.
        if report.status != Status::Failed && self.output.peek().contains("\n 0 FAILED TESTS") {
            let message = "a rank has failed outside the test";
            report = Report::failed(Problem::new(Phase::Teardown, message));
        }
        let is_explained = report.status == Status::Failed
            || (all_succeeded && *termination == Termination::SUCCESS);
        if is_explained {
            let output = self.output.take();
            events.extend([
                Event::Run(RunEvent::Ready),
                Event::finished(Some(0), report, output),
            ]);
        }
        is_explained
    }

    /// Some launchers go on waiting when one of their ranks has died.
    fn look_around(&mut self) -> Vec<Event> {
        let ranks = self.ranks();
        Vec::from_iter(
            dead(&ranks)
                .and_then(Rank::death)
                .cloned()
                .map(RequestEnd::Died)
                .map(Event::Ended),
        )
    }

    fn position(&mut self) -> Position {
        let ranks = self.ranks();
        let (done, busy): (Vec<_>, Vec<_>) = ranks.iter().partition(|rank| rank.report.is_some());
        let name = |ranks: &[&Rank]| text::ranks(ranks.iter().map(|rank| rank.number));
        let on_ranks = match dead(&ranks) {
            Some(rank) if rank.end == Some(Termination::SUCCESS) => {
                format!(
                    "on rank {}, which wrote no --gtest_output report",
                    rank.number
                )
            }
            Some(rank) => format!("on rank {}", rank.number),
            None if ranks.len() < self.count => {
                format!("with {} of {} ranks started", ranks.len(), self.count)
            }
            None if busy.is_empty() => "after every rank had finished the test".into(),
            None if done.is_empty() => format!("on {}", name(&busy)),
            None => format!("on {} ({} had finished)", name(&busy), name(&done)),
        };
        let reports = ranks
            .into_iter()
            .filter(Rank::has_failed)
            .filter_map(Rank::into_report);
        Position {
            report: ranks::merge(reports.collect()),
            on_ranks: Some(on_ranks),
            ..Position::new(Phase::Call, self.output.take())
        }
    }
}
