//! What runs after a lane's last test, to explain what has gone wrong.
//!
//! Tracing and dumps can change what a program does, so a test's own attempt has neither unless the
//! lane asks for that. A diagnostic run has them, and never counts. Only the search for a culprit
//! counts, and its trials are undisturbed.

mod cases;
mod culprit;
mod trials;

use std::time::Duration;

use anyhow::Result;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Diagnosis, Finished, Record, test_id};
use shardwatch_runners::{Scope, TestName, UnitId};
use shardwatch_watchdog::Reason;
use shardwatch_watchdog::clock::Instant;

use self::cases::{Case, Cases};
use self::culprit::Finding;
use self::trials::{Disturbance, Seen, Trials};
use super::lane::run_lane;
use super::lane_run::LaneRun;
use super::ready::Ready;
use super::update::{Clues, Observer, Update};
use crate::devices;
use crate::lane::config::Taken;
use crate::lane::selection::Pick;
use crate::schedule::RecordedRun;

/// The bounds on all of a run's diagnostic runs together.
const MOST_DIAGNOSED: usize = 16;
const TIME_FOR_DIAGNOSES: Duration = Duration::from_secs(300);
const TIME_FOR_CULPRITS: Duration = Duration::from_secs(600);

/// As `run_lane`, followed by the diagnostic runs. Returns what had stopped the tests, if anything:
/// what stops the run after them takes nothing from their results.
pub(crate) async fn run_and_diagnose(
    run: &LaneRun<'_>,
    ready: &Ready,
    picks: Vec<Pick>,
    recorded_runs: Option<Vec<RecordedRun>>,
    observer: &mut Observer<'_>,
) -> Result<Option<Reason>> {
    let mut cases = Cases::default();
    let mut trials = Trials::new(run, ready);
    let mut note_cases = |update: Update<'_>| {
        cases.note(&update);
        if matches!(&update, Update::Finished { finished, .. } if finished.outcome == Outcome::DeviceFault)
        {
            trials.pacing.take_fault(Instant::now());
        }
        observer(update)
    };
    run_lane(run, ready, picks, recorded_runs, &mut note_cases).await?;
    let stopped_tests = run.stop.get();
    if cases.has_had_device_trouble {
        return Ok(stopped_tests);
    }
    let mut inquiry = Inquiry {
        run,
        trials,
        observer,
        can_dump: None,
    };
    Box::pin(inquiry.go_through(cases)).await?;
    Ok(stopped_tests)
}

struct Inquiry<'a, 'b> {
    run: &'a LaneRun<'a>,
    trials: Trials<'a>,
    observer: &'a mut Observer<'b>,
    /// Whether this machine has a driver that writes dumps, once that has been asked.
    can_dump: Option<bool>,
}

impl Inquiry<'_, '_> {
    async fn go_through(&mut self, cases: Cases) -> Result<()> {
        self.trials.allow(TIME_FOR_CULPRITS);
        let mut blamed = Vec::new();
        for case in cases.all.values().filter(|case| case.is_in_doubt()) {
            blamed.extend(self.check_retry(case).await?.map(|count| (case, count)));
        }
        self.trials.allow(TIME_FOR_DIAGNOSES);
        let mut left = MOST_DIAGNOSED;
        for (case, count) in blamed {
            if left > 0 && self.can_dump().await {
                left -= 1;
                self.diagnose_culprit(case, count).await?;
            }
        }
        for case in cases.all.values() {
            if left > 0 && case.clues.needs_tracing {
                left -= 1;
                self.diagnose_crash(case).await?;
            } else if left > 0 && case.lacks_its_kernel() && self.can_dump().await {
                left -= 1;
                self.diagnose_kernel(case).await?;
            }
        }
        Ok(())
    }

    async fn can_dump(&mut self) -> bool {
        let LaneRun {
            host, lane, stop, ..
        } = self.run;
        if self.can_dump.is_none() {
            let is_wanted = lane.device_dumps() != Taken::Never && self.run.scope != Scope::Trial;
            self.can_dump = Some(is_wanted && devices::can_dump(host, lane, stop).await);
        }
        self.can_dump == Some(true)
    }

    async fn find_culprit(&mut self, case: &Case) -> Option<Finding> {
        let comes_after = async |count| {
            let earlier = latest(case, count);
            let trial = self.trials.run(earlier, &case.finished, Disturbance::None);
            match trial.await {
                Seen::Again(_) => Some(true),
                Seen::Clean => Some(false),
                Seen::Nothing => None,
            }
        };
        culprit::find(case.clues.earlier_tests.len(), comes_after).await
    }

    /// Makes the run red again unless the test's retry is seen to have cleared it. Returns how far
    /// before it the test lies that now has its fault, if one has.
    async fn check_retry(&mut self, case: &Case) -> Result<Option<usize>> {
        let own = &case.finished;
        let remark = match self.find_culprit(case).await {
            Some(Finding::Needs(count)) if own.outcome == Outcome::DeviceFault => {
                let (unit, name) = &latest(case, count)[0];
                let message = format!(
                    "{} faults after it, and passes without it: {}",
                    own.id(),
                    own.message
                );
                self.record(Finished {
                    name: Some(name.to_string()),
                    sample: own.sample,
                    device: own.device.clone(),
                    ..Finished::of_unit(unit, own.outcome, &message)
                })?;
                return Ok(Some(count));
            }
            Some(Finding::Needs(count)) => only_after(case, count),
            Some(Finding::Unsteady) if case.clues.is_put_down_to_neighbours => {
                "it comes at times with no neighbour too".into()
            }
            Some(Finding::Unsteady | Finding::Gone) => return Ok(None),
            None => "a retry has passed, but the tests before it could not be run again with it, and may be the cause".into(),
        };
        self.record(Finished {
            message: format!("{}; {remark}", own.message),
            ..own.clone()
        })?;
        Ok(None)
    }

    fn record(&mut self, mut finished: Finished) -> Result<()> {
        finished.at = self.run.origin.elapsed().as_secs_f64();
        (self.observer)(Update::Log {
            unit: &finished.unit,
            text: &finished.log_entry(""),
            red: true,
        })?;
        (self.observer)(Update::Finished {
            finished,
            brief: "",
            retrying: false,
            clues: Clues::default(),
        })
    }

    async fn diagnose_crash(&mut self, case: &Case) -> Result<()> {
        let mut diagnosis = Diagnosis::of(&case.finished);
        let trial = self.trials.run(&[], &case.finished, Disturbance::Tracing);
        match trial.await {
            Seen::Again(again) => {
                diagnosis.came_again = true;
                diagnosis.brief = again.brief;
                diagnosis.detail = again.finished.detail;
                diagnosis.line = again.finished.line;
                if let Some(ending) = again.finished.ending {
                    diagnosis.stack = ending.stack;
                    diagnosis.site = ending.site;
                }
            }
            Seen::Clean => {}
            Seen::Nothing => return Ok(()),
        }
        (self.observer)(Update::Record(Record::Diagnosed(diagnosis)))
    }

    /// For the test that has been blamed, which lies `count` before the one of the `case`.
    async fn diagnose_culprit(&mut self, case: &Case, count: usize) -> Result<()> {
        let (unit, name) = &latest(case, count)[0];
        let diagnosis = Diagnosis {
            unit: unit.to_string(),
            name: Some(name.to_string()),
            ..Diagnosis::of(&case.finished)
        };
        let seen = self.dump_after(case, count).await;
        self.report_kernel(diagnosis, seen)
    }

    async fn diagnose_kernel(&mut self, case: &Case) -> Result<()> {
        let mut diagnosis = Diagnosis::of(&case.finished);
        let mut seen = self.dump_after(case, case.clues.unsettled_distance).await;
        let has_suspects =
            case.finished.outcome == Outcome::DeviceFault && !case.clues.earlier_tests.is_empty();
        if matches!(seen, Seen::Clean)
            && has_suspects
            && let Some(Finding::Needs(count)) = self.find_culprit(case).await
        {
            diagnosis.clauses.push(only_after(case, count));
            seen = self.dump_after(case, count).await;
        }
        self.report_kernel(diagnosis, seen)
    }

    async fn dump_after(&mut self, case: &Case, count: usize) -> Seen {
        let earlier = latest(case, count);
        let trial = self.trials.run(earlier, &case.finished, Disturbance::Dumps);
        trial.await
    }

    fn report_kernel(&mut self, mut diagnosis: Diagnosis, seen: Seen) -> Result<()> {
        match seen {
            Seen::Again(again) => {
                let Clues { kernels, dumps, .. } = again.clues;
                diagnosis.came_again = true;
                diagnosis.clauses.extend(kernels.clauses);
                diagnosis.brief = match kernels.lines.is_empty() {
                    true => "the driver has written no dump".into(),
                    false => kernels.lines.join("\n"),
                };
                diagnosis.detail.clone_from(&diagnosis.brief);
                let test = &diagnosis.id();
                (self.observer)(Update::Dumps { test, files: dumps })?;
            }
            Seen::Nothing if diagnosis.clauses.is_empty() => return Ok(()),
            Seen::Clean | Seen::Nothing => {}
        }
        (self.observer)(Update::Record(Record::Diagnosed(diagnosis)))
    }
}

/// So many of the tests that came just before that of the `case`.
fn latest(case: &Case, count: usize) -> &[(UnitId, TestName)] {
    let earlier = &case.clues.earlier_tests;
    &earlier[earlier.len() - count..]
}

fn only_after(case: &Case, count: usize) -> String {
    let (unit, name) = &latest(case, count)[0];
    format!("it comes only after {}", test_id(unit, Some(name)))
}
