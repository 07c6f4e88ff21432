//! Diagnostic runs. A test that has crashed runs once more, alone and traced, for its native stack.
//!
//! Tracing can change what a program does, so a test's own attempt is never traced unless the lane
//! asks for that. Nothing that happens in a diagnostic run counts.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use shardwatch_reports::record::{Diagnosis, Finished, NoteKind, Record, is_session};
use shardwatch_reports::{Outcome, Table};
use shardwatch_runners::{Preparation, Prepared, Runner, Scope, TestName};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Deadline, Reason, Stop};

use super::lane::{LaneRun, run_lane};
use super::update::{Observer, Update};
use crate::lane::config::{CrashStacks, Lane};
use crate::lane::selection::{Pick, Tests};
use crate::schedule::RunPurpose;

/// The bounds on all of a run's diagnostic runs together.
const MOST_CRASHES: usize = 16;
const TIME_LIMIT: Duration = Duration::from_secs(300);

/// The crashes of a run that have no native stack yet.
#[derive(Default)]
pub(crate) struct Crashes {
    waiting: Vec<Finished>,
    /// A crash may be what has hurt the device, and must not hurt another.
    has_had_device_trouble: bool,
}

impl Crashes {
    /// Hears one of the run's updates.
    pub(crate) fn note(&mut self, update: &Update<'_>) {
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

    /// Runs each again after `run`, whose framework was given `arguments`, and tells `observer`
    /// what came of it.
    pub(crate) async fn diagnose(
        self,
        run: &LaneRun<'_>,
        arguments: &[String],
        observer: &mut Observer<'_>,
    ) -> Result<()> {
        if self.waiting.is_empty() || self.has_had_device_trouble {
            return Ok(());
        }
        run.host.forbid_core_files();
        let lane = traced(run.lane);
        let stop = Stop::default();
        let deadline = Deadline::new(
            Instant::now() + TIME_LIMIT,
            Reason::plain("the time for diagnostic runs was up"),
        );
        let work = async {
            for crash in &self.waiting {
                let diagnostic_run = LaneRun {
                    lane: &lane,
                    stop: &Stop::default(),
                    repeat: 1,
                    fail_fast: false,
                    stream_output: false,
                    purpose: RunPurpose::Trial,
                    takes_unplanned_units: false,
                    usual_times: &Table::default(),
                    deadline: deadline.clone(),
                    origin: Instant::now(),
                    ..*run
                };
                let again = run_again(&diagnostic_run, crash, arguments, &stop).await;
                if stop.get().is_some() {
                    break;
                }
                observer(Update::Record(Record::Diagnosed(diagnosis(crash, again))))?;
            }
            Ok(())
        };
        let within_time_limit = run.host.bounded(&stop, deadline.clone(), work);
        run.host
            .bounded(&stop, run.deadline.clone(), within_time_limit)
            .await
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

/// The same crash and its relevant lines, if it comes again before `all_stop` is set.
async fn run_again(
    run: &LaneRun<'_>,
    crash: &Finished,
    arguments: &[String],
    all_stop: &Stop,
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
    let work = async {
        let own_runner = quiet_runner(run, &pick, arguments).await?;
        let run = LaneRun {
            runner: own_runner.as_deref().unwrap_or(run.runner),
            deadline: run.deadline.clone(),
            ..*run
        };
        run_lane(&run, vec![pick.clone()], None, &mut observer).await
    };
    let stopper = async {
        run.stop.set(Reason::plain(all_stop.wait().await.text));
        std::future::pending().await
    };
    // A diagnostic run that goes wrong costs only its evidence.
    let _ = tokio::select! {
        biased;
        never = stopper => never,
        ran = work => ran,
    };
    again
}

/// A framework with warm workers writes the suite's own reports, which must stay those of the real
/// run. So it is prepared again, to write none.
async fn quiet_runner(
    run: &LaneRun<'_>,
    pick: &Pick,
    arguments: &[String],
) -> Result<Option<Box<dyn Runner>>> {
    if !run.lane.framework.has_warm_workers() {
        return Ok(None);
    }
    let preparation = Preparation {
        host: run.host,
        suite: &run.lane.suite,
        units: &[pick.wanted()],
        lane_units: run.lane_units,
        scope: Scope::Trial,
        arguments,
        stop: run.stop,
    };
    match run.lane.framework.prepare(preparation).await? {
        Prepared::Runner { runner, .. } => Ok(Some(runner)),
        Prepared::BuildFailed { .. } | Prepared::Stopped => anyhow::bail!("it cannot be started"),
    }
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
