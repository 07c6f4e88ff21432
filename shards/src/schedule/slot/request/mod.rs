//! Follows one request from when it is made until it ends, and turns what goes wrong into a result.

mod events;
mod limits;
mod trouble;

use std::collections::HashSet;
use std::time::Duration;

use shardwatch_reports::Outcome;
use shardwatch_runners::{Answer, Event, Request, Subject, TestEvent, UnitId};
use shardwatch_watchdog::Breach;
use shardwatch_watchdog::clock::Instant;

use super::crowding;
use super::worker::Worker;
use crate::protocol::{Reply, Shutdown};
use crate::schedule::queue::BatchId;
use crate::schedule::run_state::RunState;
use crate::timeouts::{FileDeadline, RequestClock};
use crate::verdict::{self, Attempt, TimeLimit, TroubleKind};

/// Each restart follows something new that a process has shown, of which there are only a few kinds.
const MOST_RESTARTS: usize = 8;

/// One request, and what has come of it so far.
pub(super) struct ActiveRequest {
    pub batch: BatchId,
    pub request: Request,
    /// When the request was last made.
    pub made_at: Instant,
    /// When its worker began failing to start with every other slot idle.
    pub start_blocked_since: Option<Instant>,
    /// Some process has taken the request.
    pub had_a_process: bool,
    pub answer: Option<Answer>,
    /// The request has ended with its process lost or spent.
    pub cannot_go_on: bool,
    /// Its trouble could be that of several tests, of which the likeliest runs alone next.
    pub has_a_suspect: bool,
    /// Tests that are to run again, before those that it has not finished.
    pub preludes: Vec<Subject>,
    clock: RequestClock,
    /// How many processes have had to leave the request to a new one, apart from those that a unit
    /// took down as it was loaded, and those units.
    restarts: usize,
    culprits: HashSet<UnitId>,
    /// The position of the running test, and those of the tests that have a result.
    current: Option<usize>,
    finished: HashSet<usize>,
    /// What happened outside any test.
    outside: Option<String>,
    /// The process, or its device, can no longer be trusted.
    is_poisoned: bool,
    /// Its neighbours have left it too little memory.
    is_put_off: bool,
}

/// How a request has ended.
pub(super) enum Finish {
    /// Its process lives, or it needed none.
    Served,
    /// Its process has exited as the framework does.
    Exited {
        is_clean: bool,
    },
    /// Its process must go, and has a result that says why.
    Lost(Shutdown),
    Trouble(TroubleKind),
    FalseStart(String),
    /// Its process must go, and a new one is to serve the request.
    Restart,
}

impl ActiveRequest {
    pub(super) fn new(
        batch: BatchId,
        request: Request,
        file_deadline: Option<FileDeadline>,
        run: &RunState<'_>,
    ) -> Self {
        let now = run.outbox.now();
        Self {
            batch,
            request,
            made_at: now,
            start_blocked_since: None,
            had_a_process: false,
            answer: None,
            cannot_go_on: false,
            has_a_suspect: false,
            preludes: Vec::new(),
            clock: RequestClock::new(now, lane_limit(run), file_deadline),
            restarts: 0,
            culprits: HashSet::new(),
            current: None,
            finished: HashSet::new(),
            outside: None,
            is_poisoned: false,
            is_put_off: false,
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        self.clock.deadline()
    }

    pub(super) fn time_in_attempt(&self, run: &RunState<'_>) -> Duration {
        self.clock.time_since_start(run.outbox.now())
    }

    pub(super) fn is_in_a_test(&self) -> bool {
        self.current.is_some()
    }

    pub(super) fn has_finished(&self, position: usize) -> bool {
        self.finished.contains(&position)
    }

    pub(super) fn has_finished_any(&self) -> bool {
        !self.finished.is_empty()
    }

    pub(super) fn why_nothing_ran(&self) -> String {
        let cause = self
            .outside
            .as_deref()
            .unwrap_or("the process never started it");
        format!("its unit did not get that far: {cause}")
    }

    /// The test at a position in the request or, with `None`, what lies outside any test.
    fn subject(&self, test: Option<usize>) -> Subject {
        match (&self.request, test) {
            (Request::Run { tests, .. }, Some(position)) => tests[position].clone(),
            _ => Subject::Outside,
        }
    }

    /// The time since the request was made is not the unit's doing, so it counts against none of
    /// its limits.
    pub(super) fn discount_wait(&mut self, worker: &mut Worker, run: &mut RunState<'_>) {
        let waited = run.outbox.now().since(self.made_at);
        self.clock.put_off_file_deadline(waited);
        run.queue.put_off_deadline(self.batch.index, waited);
        worker.discount(waited);
        self.made_at = run.outbox.now();
    }

    /// Says so if the reply ends the request.
    pub(super) fn take_reply(
        &mut self,
        reply: Reply,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Option<Finish> {
        if self.has_inherited_lack_of_memory(&reply, worker, run) {
            return Some(Finish::Restart);
        }
        Some(match reply {
            Reply::Underway => {
                self.had_a_process = true;
                if !worker.has_process() {
                    self.discount_wait(worker, run);
                }
                worker.take_request(&self.batch);
                self.start_clock(None, worker, run);
                return None;
            }
            Reply::Event(event) => return self.take_event(event, worker, run),
            Reply::Answered(events) => {
                for event in events {
                    if let Some(finish) = self.take_event(event, worker, run) {
                        return Some(finish);
                    }
                }
                Finish::Served
            }
            // The next unit is not to pay for the memory that earlier ones have left in use.
            Reply::NearMemoryLimit => {
                worker.take_served(true);
                Finish::Served
            }
            Reply::Deadline { crash_ends_by } => {
                if crash_ends_by.is_some_and(|end| self.clock.wait_for_crash(end)) {
                    return None;
                }
                Finish::Trouble(self.clock.trouble_at_deadline(run.outbox.now()))
            }
            Reply::Breach(breach) => Finish::Trouble(TroubleKind::Breach(breach)),
            Reply::Stopped(reason) => Finish::Trouble(TroubleKind::Stopped(reason)),
            _ => Finish::Lost(Shutdown::AtOnce),
        })
    }

    /// Whether the unit has run out of memory as it was being opened after others.
    fn has_inherited_lack_of_memory(
        &self,
        reply: &Reply,
        worker: &Worker,
        run: &RunState<'_>,
    ) -> bool {
        if !matches!(self.request, Request::Open { .. }) || !worker.may_have_inherited_memory(run) {
            return false;
        }
        match reply {
            Reply::Breach(Breach::Memory { .. }) => true,
            Reply::Event(Event::Test(TestEvent::Finished { report, output, .. })) => {
                let mut problems = report.problems.iter();
                problems.any(|problem| verdict::lacks_memory(problem, output, &run.lane.rules))
            }
            _ => false,
        }
    }

    /// Takes in an attempt at the test in this position, and returns its outcome.
    fn take_attempt(
        &mut self,
        test: Option<usize>,
        attempt: Attempt,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Outcome {
        let judged = worker.judge(&self.batch, self.subject(test), attempt, run);
        let judgement = &judged.judgement;
        let is_under_way = matches!(self.request, Request::Open { .. } | Request::Run { .. });
        let can_be_put_off = test.is_some() || (is_under_way && !self.has_finished_any());
        if can_be_put_off && crowding::is_crowded_out(&judged, worker.slot, run) {
            self.preludes = crowding::put_off(&judged, worker.tests_of_batch(), run);
            self.answer = Some(Answer::Declined);
            // A warm process waits for us after each test, so it can still show a clean exit.
            self.is_poisoned |= test.is_none() || run.settings.failure_sets_exit_status;
            self.is_put_off = true;
            return Outcome::NotRun;
        }
        self.is_poisoned |= judgement.happened.poisons_process();
        if judged.subject.name().is_some() {
            worker.count_in_batch(judged.subject.clone());
        }
        match test {
            Some(position) => drop(self.finished.insert(position)),
            None => self.outside = Some(format!("{}, {}", judgement.outcome, judgement.message)),
        }
        worker.take_attempt(judged, run)
    }

    fn restart(&mut self) -> Finish {
        self.restarts += 1;
        if self.restarts <= MOST_RESTARTS {
            return Finish::Restart;
        }
        self.outside = Some(format!("{MOST_RESTARTS} processes could not serve it"));
        Finish::Lost(Shutdown::AtOnce)
    }
}

fn lane_limit(run: &RunState<'_>) -> TimeLimit {
    TimeLimit::fixed(run.lane.timeouts.test.after, "test-timeout")
}
