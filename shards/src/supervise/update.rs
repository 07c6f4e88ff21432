//! What a run tells whoever started it.

use std::path::PathBuf;

use anyhow::Result;
use shardwatch_reports::record::{Finished, Record, test_id};
use shardwatch_reports::{Name, Outcome};
use shardwatch_runners::{Controller, Judged, TestName, UnitId};

use super::lane_run::LaneRun;
use crate::explain::{Explanation, Words, explain};
use crate::protocol::Conclusion;
use crate::verdict::Attempt;

pub enum Update<'a> {
    Record(Record),
    /// A record too, with what is not journalled. `retrying` means that another attempt will
    /// follow.
    Finished {
        finished: Finished,
        brief: &'a str,
        retrying: bool,
        clues: Clues,
    },
    /// Temporary files with dumps of a test's devices.
    Dumps {
        test: &'a str,
        files: Vec<PathBuf>,
    },
    /// For a unit's log.
    Log {
        unit: &'a str,
        text: &'a str,
        red: bool,
    },
    /// Tests' output as it comes, if that was asked for.
    Output(&'a [u8]),
    /// What the framework says about the whole run.
    Said(&'a str),
    /// A followed line has listed these units, by shard.
    Planned(Vec<Vec<Name>>),
    /// A unit has no more to run.
    UnitDone(&'a str),
}

/// What a diagnostic run needs to know of an attempt that has ended its process.
#[derive(Clone, Default)]
pub struct Clues {
    /// It is a crash whose native stack tracing could give.
    pub(super) needs_tracing: bool,
    pub(super) is_gpu_hang: bool,
    pub(super) is_put_down_to_neighbours: bool,
    /// What its process had run, the latest last.
    pub(super) earlier_tests: Vec<(UnitId, TestName)>,
    /// How far back among those the test lies whose GPU work was still running. Otherwise 0.
    pub(super) unsettled_distance: usize,
    /// What its dumps show, and their files.
    pub(super) kernels: Words,
    pub(super) dumps: Vec<PathBuf>,
}

impl Clues {
    fn of(attempt: &mut Attempt, outcome: Outcome, kernels: Words) -> Self {
        let findings = attempt.trouble.as_ref().map(|trouble| &trouble.findings);
        let devices = &attempt.devices;
        let is_waiting_for_gpu = match &devices.states[..] {
            [] => findings.is_some_and(|findings| findings.is_in_a_driver()),
            states => states.iter().any(|state| state.busy_percent != Some(0)),
        };
        let earlier_tests = Vec::from(std::mem::take(&mut attempt.before.recent_tests.0));
        let is_unsettled = |(unit, name): &(UnitId, TestName)| {
            attempt.report.unsettled_test == Some(test_id(unit, Some(name)))
        };
        let unsettled = earlier_tests.iter().rev().position(is_unsettled);
        Self {
            needs_tracing: outcome == Outcome::Crash
                && findings.is_some_and(|findings| findings.needs_tracing),
            is_gpu_hang: outcome == Outcome::Hang && (is_waiting_for_gpu || unsettled.is_some()),
            is_put_down_to_neighbours: attempt.is_put_down_to_neighbours,
            unsettled_distance: unsettled.map_or(0, |position| position + 1),
            earlier_tests,
            kernels,
            dumps: devices.dumps.iter().map(|(file, _)| file.clone()).collect(),
        }
    }
}

/// Hears each update. An error stops the run.
pub(crate) type Observer<'a> = dyn FnMut(Update<'_>) -> Result<()> + 'a;

/// Puts a result into words, and gives `observer` its log entry and its record. The `controller`
/// hears of it too.
pub(super) fn conclude(
    conclusion: Conclusion,
    run: &LaneRun<'_>,
    controller: Option<&dyn Controller>,
    observer: &mut Observer<'_>,
) -> Result<()> {
    let Conclusion {
        mut finished,
        mut attempt,
        retrying,
    } = conclusion;
    let outcome = finished.outcome;
    let has_nothing_to_say = outcome == Outcome::Pass && attempt.output.is_empty();
    let words = if has_nothing_to_say {
        Explanation::default()
    } else {
        explain(&attempt, run.lane.root(), &finished.unit)
    };
    if outcome.ends_process() || finished.ending.is_some() {
        for clause in &words.clauses {
            finished.message += &format!("; {clause}");
        }
    }
    let mut logged = Ok(());
    if !words.log.is_empty() || outcome.is_red() {
        logged = observer(Update::Log {
            unit: &finished.unit,
            text: &finished.log_entry(&words.log),
            red: outcome.is_red(),
        });
    }
    if !matches!(outcome, Outcome::Pass | Outcome::Skip) {
        finished.detail = words.detail;
        finished.line = words.line;
    }
    if let Some(ending) = &mut finished.ending {
        ending.stack = words.stack;
        ending.site = words.site;
    }
    finished.properties = std::mem::take(&mut attempt.report.properties);
    // The controller passes a result on to the suite's own reports.
    for text in finished.free_texts() {
        run.host.secrets.mask_in_place(text);
    }
    let judged = Judged {
        finished: &finished,
        report: &attempt.report,
        retrying,
    };
    let heard = controller.map_or(Ok(()), |controller| controller.hear(judged));
    let clues = match outcome.ends_process() {
        true => Clues::of(&mut attempt, outcome, words.kernels),
        false => Clues::default(),
    };
    let mut kept = Ok(());
    if !clues.dumps.is_empty() {
        kept = observer(Update::Dumps {
            test: &finished.id(),
            files: clues.dumps.clone(),
        });
    }
    // The result is kept even if its log could not be.
    let recorded = observer(Update::Finished {
        finished,
        brief: &words.brief,
        retrying,
        clues,
    });
    logged.and(recorded).and(heard).and(kept)
}
