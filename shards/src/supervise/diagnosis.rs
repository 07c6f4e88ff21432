//! Diagnostic runs. A test that has crashed runs once more, alone and traced, for its native stack.
//!
//! Tracing can change what a program does, so a test's own attempt is never traced unless the lane
//! asks for that. Nothing that happens in a diagnostic run counts.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Diagnosis, Finished, NoteKind, Record, is_session};
use shardwatch_runners::TestName;
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Deadline, Reason};

use super::lane::run_lane;
use super::lane_run::LaneRun;
use super::ready::{self, Ready};
use super::update::{Observer, Update};
use crate::lane::config::{CrashStacks, Lane};
use crate::lane::selection::{Pick, Tests};
use crate::schedule::RecordedRun;

/// The bounds on all of a run's diagnostic runs together.
const MOST_CRASHES: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// As `run_lane`, followed by the diagnostic runs. Returns what had stopped the tests, if anything:
/// what stops the run after them takes nothing from their results.
pub(crate) async fn run_and_diagnose(
    run: &LaneRun<'_>,
    ready: &Ready,
    picks: Vec<Pick>,
    recorded_runs: Option<Vec<RecordedRun>>,
    observer: &mut Observer<'_>,
) -> Result<Option<Reason>> {
    let mut crashes = Crashes::default();
    let mut note_crashes = |update: Update<'_>| {
        crashes.note(&update);
        observer(update)
    };
    run_lane(run, ready, picks, recorded_runs, &mut note_crashes).await?;
    let stopped_tests = run.stop.get();
    crashes.diagnose(run, ready, observer).await?;
    Ok(stopped_tests)
}

/// The crashes of a run that have no native stack yet.
#[derive(Default)]
struct Crashes {
    waiting: Vec<Finished>,
    /// A crash may be what has hurt the device, and must not hurt another.
    has_had_device_trouble: bool,
}

impl Crashes {
    /// Hears one of the run's updates.
    fn note(&mut self, update: &Update<'_>) {
        if let Update::Record(Record::Note(note)) = update {
            self.has_had_device_trouble |= note.kind == NoteKind::Device;
        }
        let Update::Finished {
            finished,
            needs_tracing: true,
            ..
        } = update
        else {
            return;
        };
        let is_known = self.waiting.iter().any(|crash| crash.id() == finished.id());
        if !is_known && !is_session(&finished.unit) && self.waiting.len() < MOST_CRASHES {
            self.waiting.push(finished.clone());
        }
    }

    /// Runs each again after `run`, and tells `observer` what came of it.
    async fn diagnose(
        self,
        run: &LaneRun<'_>,
        ready: &Ready,
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        if self.waiting.is_empty() || self.has_had_device_trouble {
            return Ok(());
        }
        run.host.forbid_core_files();
        let lane = traced(run.lane);
        let deadline = Deadline::new(
            Instant::now() + TIME_LIMIT,
            Reason::plain("the time for diagnostic runs was up"),
        );
        for crash in &self.waiting {
            let own_run = LaneRun::trial(
                run.host,
                &lane,
                run.lane_units,
                run.arguments,
                deadline.clone(),
            );
            let work = run_again(&own_run, ready, crash);
            let work = run.host.bounded(&own_run.stop, deadline.clone(), work);
            let again = run
                .host
                .bounded(&own_run.stop, run.deadline.clone(), work)
                .await;
            if own_run.stop.get().is_some() {
                break;
            }
            observer(Update::Record(Record::Diagnosed(diagnosis(crash, again))))?;
        }
        Ok(())
    }
}

/// The lane as a diagnostic run has it.
fn traced(lane: &Lane) -> Lane {
    let mut lane = lane.clone();
    lane.workers.crash_stacks = CrashStacks::Always;
    lane.workers.jobs = Some(1);
    lane.rules.forbid_retries();
    lane
}

/// The same crash and its relevant lines, if it comes again.
async fn run_again(
    run: &LaneRun<'_>,
    ready: &Ready,
    crash: &Finished,
) -> Option<(Finished, String)> {
    let pick = Pick {
        tests: match crash.name.as_deref() {
            Some(name) => Tests::Exactly(BTreeSet::from([TestName::from(name)])),
            None => Tests::All,
        },
        is_named: true,
        ..Pick::whole(crash.unit.as_str())
    };
    let mut again = None;
    let mut observer = |update: Update<'_>| {
        if let Update::Finished {
            finished, brief, ..
        } = update
            && is_the_same(crash, &finished)
        {
            again.get_or_insert((finished, brief.to_owned()));
        }
        Ok(())
    };
    let picks = vec![pick];
    // A followed harness, or one with warm workers, writes the suite's own reports, which must stay
    // those of the real run. So it is prepared again, to write none.
    let mut quiet = None;
    if run.lane.is_followed() || run.lane.framework.has_warm_workers() {
        quiet = Some(Ready {
            runner: ready::build(run, &picks, &mut observer).await.ok()??,
            devices: ready.devices.clone(),
        });
    }
    // A diagnostic run that goes wrong costs only its evidence.
    let _ = run_lane(
        run,
        quiet.as_ref().unwrap_or(ready),
        picks,
        None,
        &mut observer,
    )
    .await;
    again
}

/// Tracing may cause a crash of its own, such as a breakpoint that is meant for a debugger.
fn is_the_same(crash: &Finished, result: &Finished) -> bool {
    let signal = |finished: &Finished| finished.ending.as_ref()?.signal.clone();
    let has_other_signal = signal(crash).is_some() && signal(crash) != signal(result);
    result.outcome == Outcome::Crash && result.id() == crash.id() && !has_other_signal
}

fn diagnosis(crash: &Finished, again: Option<(Finished, String)>) -> Diagnosis {
    let mut diagnosis = Diagnosis {
        unit: crash.unit.clone(),
        name: crash.name.clone(),
        came_again: again.is_some(),
        ..Diagnosis::default()
    };
    if let Some((result, brief)) = again {
        diagnosis.brief = brief;
        diagnosis.detail = result.detail;
        diagnosis.line = result.line;
        if let Some(ending) = result.ending {
            diagnosis.stack = ending.stack;
            diagnosis.site = ending.site;
        }
    }
    diagnosis
}
