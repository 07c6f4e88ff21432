//! Runs a test again with nothing beside it, after some of those that its process had run.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::Finished;
use shardwatch_runners::{TestName, UnitId};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{Deadline, Reason};

use crate::lane::config::{Lane, Taken};
use crate::lane::project;
use crate::lane::selection::{Pick, Tests};
use crate::supervise::lane::run_lane;
use crate::supervise::lane_run::LaneRun;
use crate::supervise::ready::{self, Ready};
use crate::supervise::update::{Clues, Update};
use crate::timeouts::FaultPacing;

/// A test that has hung is looked at after this long at most.
const LONGEST_HANG: Duration = Duration::from_secs(60);

/// Trials that share a limit on their time.
pub(super) struct Trials<'a> {
    run: &'a LaneRun<'a>,
    ready: &'a Ready,
    deadline: Deadline,
    pub pacing: FaultPacing,
}

/// What is done to a trial's processes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disturbance {
    None,
    Tracing,
    Dumps,
}

/// What a trial has shown.
pub(super) enum Seen {
    Again(Box<Occurrence>),
    Clean,
    /// The test did not get to run.
    Nothing,
}

pub(super) struct Occurrence {
    pub finished: Finished,
    pub brief: String,
    pub clues: Clues,
}

impl<'a> Trials<'a> {
    pub(super) fn new(run: &'a LaneRun<'a>, ready: &'a Ready) -> Self {
        Self {
            run,
            ready,
            deadline: run.deadline.clone(),
            pacing: FaultPacing::default(),
        }
    }

    /// The trials from now on have so long between them.
    pub(super) fn allow(&mut self, time: Duration) {
        let reason = Reason::plain("the time for diagnostic runs was up");
        self.deadline = Deadline::new(Instant::now() + time, reason);
    }

    /// Runs the `earlier` tests and then the one that has `finished` badly, in one process.
    pub(super) async fn run(
        &mut self,
        earlier: &[(UnitId, TestName)],
        finished: &Finished,
        disturbance: Disturbance,
    ) -> Seen {
        let lane = self.run.lane;
        if lane.can_run_tests_alone() {
            return self.run_in(lane, earlier, finished, disturbance).await;
        }
        // A script is never started again. Any of its harnesses may have a test of that name.
        let mut seen = Seen::Nothing;
        for line in self.ready.runner.lines_within() {
            let harness = project::followed(lane.clone(), line);
            match self.run_in(&harness, earlier, finished, disturbance).await {
                Seen::Again(again) => return Seen::Again(again),
                Seen::Clean => seen = Seen::Clean,
                Seen::Nothing => {}
            }
        }
        seen
    }

    async fn run_in(
        &mut self,
        lane: &Lane,
        earlier: &[(UnitId, TestName)],
        finished: &Finished,
        disturbance: Disturbance,
    ) -> Seen {
        let host = self.run.host;
        host.forbid_core_files();
        let lane = lane_for_trials(lane, finished.outcome, disturbance);
        let own_run = LaneRun::trial(
            host,
            &lane,
            self.run.lane_units,
            self.run.arguments,
            self.deadline.clone(),
        );
        let work = async {
            tokio::select! {
                biased;
                _ = own_run.stop.wait() => return Seen::Nothing,
                () = clock::sleep(self.pacing.pause(Instant::now())) => {}
            }
            let picks = picks(earlier, finished);
            Box::pin(watch(&own_run, self.ready, picks, finished)).await
        };
        let work = host.bounded(&own_run.stop, self.deadline.clone(), work);
        let work = host.bounded(&own_run.stop, self.run.deadline.clone(), work);
        let seen = work.await;
        if matches!(seen, Seen::Again(_)) && finished.outcome == Outcome::DeviceFault {
            self.pacing.take_fault(Instant::now());
        }
        seen
    }
}

fn lane_for_trials(lane: &Lane, outcome: Outcome, disturbance: Disturbance) -> Lane {
    let mut lane = lane.clone();
    let always_for = |wanted| match disturbance == wanted {
        true => Taken::Always,
        false => Taken::Never,
    };
    lane.workers.crash_stacks = always_for(Disturbance::Tracing);
    lane.workers.device_dumps = always_for(Disturbance::Dumps);
    lane.workers.jobs = Some(1);
    lane.suite.keeps_tests_together = true;
    lane.rules.forbid_retries();
    if outcome == Outcome::Hang {
        lane.timeouts.test = lane.timeouts.test.after.min(LONGEST_HANG).into();
        lane.timeouts.test_is_forced = true;
        lane.rules.shorten_test_timeouts(LONGEST_HANG);
    }
    lane
}

fn picks(earlier: &[(UnitId, TestName)], last: &Finished) -> Vec<Pick> {
    let mut by_unit: IndexMap<&str, BTreeSet<TestName>> = IndexMap::new();
    for (unit, name) in earlier {
        by_unit.entry(unit).or_default().insert(name.clone());
    }
    let own = by_unit.entry(&last.unit).or_default();
    own.extend(last.name.as_deref().map(TestName::from));
    let pick = |(unit, names): (&str, BTreeSet<TestName>)| Pick {
        tests: match names.is_empty() {
            true => Tests::All,
            false => Tests::Exactly(names),
        },
        is_named: true,
        ..Pick::whole(unit)
    };
    by_unit.into_iter().map(pick).collect()
}

async fn watch(run: &LaneRun<'_>, ready: &Ready, picks: Vec<Pick>, sought: &Finished) -> Seen {
    let mut seen = Seen::Nothing;
    let mut observer = |update: Update<'_>| {
        if let Update::Finished {
            finished,
            brief,
            clues,
            ..
        } = update
            && !matches!(seen, Seen::Again(_))
        {
            if is_the_same(sought, &finished) {
                let brief = brief.to_owned();
                seen = Seen::Again(Box::new(Occurrence {
                    finished,
                    brief,
                    clues,
                }));
            } else if finished.id() == sought.id() && finished.outcome != Outcome::NotRun {
                seen = Seen::Clean;
            }
        }
        Ok(())
    };
    // A followed harness, or one with warm workers, writes the suite's own reports, which must stay
    // those of the real run. So it is prepared again, to write none.
    let mut quiet = None;
    if run.lane.is_followed() || run.lane.framework.has_warm_workers() {
        let Ok(Some(runner)) = ready::build(run, &picks, &mut observer).await else {
            return Seen::Nothing;
        };
        let devices = ready.devices.clone();
        quiet = Some(Ready { runner, devices });
    }
    let ready = quiet.as_ref().unwrap_or(ready);
    let ran = run_lane(run, ready, picks, None, &mut observer).await;
    // What is no test has a result only if it goes wrong.
    let is_whole = ran.is_ok() && run.stop.get().is_none();
    match seen {
        Seen::Nothing if sought.name.is_none() && is_whole => Seen::Clean,
        seen => seen,
    }
}

fn is_the_same(sought: &Finished, result: &Finished) -> bool {
    // Tracing may cause a crash of its own, such as a breakpoint that is meant for a debugger.
    let signal = |finished: &Finished| finished.ending.as_ref()?.signal.clone();
    let has_other_signal = signal(sought).is_some() && signal(sought) != signal(result);
    match sought.outcome {
        _ if result.outcome != sought.outcome => false,
        // A fault shows in whichever test happens to be running.
        Outcome::DeviceFault => true,
        _ => result.id() == sought.id() && !has_other_signal,
    }
}
