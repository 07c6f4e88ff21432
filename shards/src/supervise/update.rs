//! What a run tells whoever started it.

use anyhow::Result;
use shardwatch_reports::record::{Finished, Record};
use shardwatch_reports::{Name, Outcome};
use shardwatch_runners::{Controller, Judged};

use super::lane_run::LaneRun;
use crate::explain::{Explanation, explain};
use crate::protocol::Conclusion;

pub enum Update<'a> {
    Record(Record),
    /// A record too, with what is not journalled. `retrying` means that another attempt will
    /// follow.
    Finished {
        finished: Finished,
        brief: &'a str,
        retrying: bool,
        /// It is a crash whose native stack a diagnostic run could give.
        needs_tracing: bool,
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
    let mut logged = Ok(());
    if !words.log.is_empty() || outcome.is_red() {
        let text = format!(
            "=== {outcome} {} {}\n{}\n\n",
            finished.id(),
            finished.message,
            words.log
        );
        logged = observer(Update::Log {
            unit: &finished.unit,
            text: &text,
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
    let needs_tracing = outcome == Outcome::Crash
        && attempt
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.findings.needs_tracing);
    // The result is kept even if its log could not be.
    let recorded = observer(Update::Finished {
        finished,
        brief: &words.brief,
        retrying,
        needs_tracing,
    });
    logged.and(recorded).and(heard)
}
