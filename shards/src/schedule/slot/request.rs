//! Follows one request from when it is made until it ends, and turns what goes wrong into a result.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::anyhow;
use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{
    Answer, Event, Isolation, Report, Request, RequestEnd, RunEvent, Status, Subject, SuiteLimit,
    TestEvent, UnitId, UserMessage,
};
use shardwatch_watchdog::Breach;
use shardwatch_watchdog::clock::Instant;

use super::worker::Worker;
use super::{crowding, listings};
use crate::lane::config::Limit;
use crate::outbox::rounded_seconds;
use crate::protocol::{Effect, Evidence, Reply, Shutdown};
use crate::schedule::placement::DeviceState;
use crate::schedule::queue::BatchId;
use crate::schedule::run_state::RunState;
use crate::schedule::settings::RunPurpose;
use crate::schedule::verify::Unattributed;
use crate::timeouts::{FileDeadline, RequestClock, TEARDOWN_GRACE};
use crate::verdict::{self, Attempt, TimeLimit, Trouble, TroubleKind};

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

    fn take_event(
        &mut self,
        event: Event,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Option<Finish> {
        match event {
            Event::Test(event) => return self.take_test_event(event, worker, run),
            Event::Ended(end) => return Some(self.take_end(end, worker, run)),
            Event::Run(event) => return self.take_run_event(event, run),
            Event::Listing(event) => listings::take_event(worker.slot, &self.batch, event, run),
            Event::Answer(answer) => self.answer = Some(answer),
            Event::Message(message) => self.take_message(message, worker, run),
            Event::Line(_) => {}
        }
        None
    }

    fn take_test_event(
        &mut self,
        event: TestEvent,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Option<Finish> {
        let now = run.outbox.now();
        match event {
            TestEvent::WarmedUp => {
                worker.start_work_at(now);
                self.start_clock(None, worker, run);
            }
            TestEvent::Started(test) => self.start_clock(Some(test), worker, run),
            TestEvent::Limit(limit) => self.take_suite_limit(limit, run),
            TestEvent::Progress => self.clock.take_progress(now),
            TestEvent::SharedSetUp => self.clock.allow_shared_set_up(),
            TestEvent::Interrupted => {}
            TestEvent::Failing { problem, output } => {
                if verdict::poisons_process(&problem, &output, &run.lane.rules) {
                    let grace = run.lane.timeouts.kill_grace.max(TEARDOWN_GRACE);
                    self.clock.demand_teardown_by(now + grace);
                }
            }
            TestEvent::Unlisted {
                name,
                report,
                output,
            } => {
                let attempt = Attempt::of(report, output, 0.0);
                let judged = run.judge(&self.batch, Subject::Test(name), attempt);
                if run.results.admit_unlisted(&judged) {
                    worker.record(judged, run);
                }
                self.clock.take_progress(now);
            }
            // What was known before a false start is known again after it.
            TestEvent::Finished {
                test: Some(test), ..
            } if self.has_finished(test) => {}
            TestEvent::Finished {
                test,
                report,
                output,
            } => {
                let attempt =
                    Attempt::of(report, output, rounded_seconds(self.time_in_attempt(run)));
                self.take_attempt(test, attempt, worker, run);
                // Whatever such a process goes on to report is not to be believed.
                let device = run.placement.occupancy.device_state(worker.slot);
                if self.is_poisoned || device == DeviceState::Retired {
                    return Some(Finish::Lost(Shutdown::Politely));
                }
                self.start_clock(None, worker, run);
            }
        }
        None
    }

    fn take_end(&mut self, end: RequestEnd, worker: &mut Worker, run: &mut RunState<'_>) -> Finish {
        match end {
            RequestEnd::Served { is_spent } => {
                let has_had_its_test = run.lane.suite.isolation == Isolation::Test
                    && matches!(self.request, Request::Run { .. });
                let must_exit = is_spent || has_had_its_test || self.is_put_off;
                self.cannot_go_on = worker.take_served(must_exit);
                Finish::Served
            }
            RequestEnd::Exited { is_clean } => Finish::Exited { is_clean },
            RequestEnd::Died(termination) => Finish::Trouble(TroubleKind::Died(termination)),
            RequestEnd::Garbled(how) => Finish::Trouble(TroubleKind::Garbled(how)),
            RequestEnd::FalseStart(reason) => Finish::FalseStart(reason),
            RequestEnd::StartOver => self.restart(),
            RequestEnd::Unfollowed {
                termination,
                output,
            } => {
                run.exits
                    .add_unfollowed_end(&self.batch, &termination, output);
                self.restart()
            }
        }
    }

    fn take_run_event(&mut self, event: RunEvent, run: &mut RunState<'_>) -> Option<Finish> {
        let failure_limit = &mut run.results.failure_limit;
        match event {
            RunEvent::Ready => run.set_up_failures.trust_command(),
            RunEvent::SetUpSucceeded(steps) => run.set_up_failures.forgive(&steps),
            RunEvent::MostFailures { count, is_per_unit } => failure_limit.set(count, is_per_unit),
            RunEvent::Pools(pools) => run.placement.set_pools(pools),
            RunEvent::Halt {
                reason,
                is_per_unit: true,
            } => failure_limit.end_unit(self.batch.index, reason),
            RunEvent::Halt { reason, .. } => run.outbox.halt(reason),
            RunEvent::Rejected(_) if run.set_up_failures.trusts_command() => {}
            RunEvent::Rejected(why) | RunEvent::Invalid(why) => {
                run.outbox.stop(text::single_spaced(&why));
                run.outbox.push(Effect::Error(anyhow!(why)));
                return Some(Finish::Lost(Shutdown::AtOnce));
            }
        }
        None
    }

    fn take_message(&mut self, message: UserMessage, worker: &mut Worker, run: &mut RunState<'_>) {
        match message {
            UserMessage::Said(words) => {
                self.judge_output_outside(&words, worker, run);
                run.outbox.push(Effect::Say(words));
            }
            UserMessage::Log(output) => {
                if !output.trim().is_empty() && !self.judge_output_outside(&output, worker, run) {
                    run.outbox
                        .push(Effect::Log(self.batch.unit.clone(), output));
                }
            }
            UserMessage::Note(text) => run.outbox.note(NoteKind::Option, text),
            UserMessage::UncheckedGate(text) => run.outbox.note(NoteKind::Gate, text),
        }
    }

    /// Gives the unit a result if one of the lane's rules condemns what was printed outside its
    /// tests, and says whether one does.
    fn judge_output_outside(
        &mut self,
        output: &str,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> bool {
        let is_condemned = verdict::condemns(output, &run.lane.rules);
        if is_condemned {
            let attempt = Attempt::of(Report::with_status(Status::Passed, ""), output.into(), 0.0);
            self.take_attempt(None, attempt, worker, run);
        }
        is_condemned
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

    /// Starts the clock for a test or, with `None`, for whatever the process does between tests.
    fn start_clock(&mut self, test: Option<usize>, worker: &Worker, run: &mut RunState<'_>) {
        self.current = test;
        let subject = self.subject(test);
        let now = run.outbox.now();
        match run.rules_for(self.batch.index, subject.name()).test_timeout {
            Some(after) => self
                .clock
                .restart(now, TimeLimit::fixed(after, "test-timeout"), None),
            None => {
                let precedents = worker.precedents(&self.batch);
                let relative = run
                    .durations
                    .limits(&self.batch.unit, subject.name(), &precedents);
                let limit = self.default_limit(&subject, run);
                self.clock
                    .restart(now, limit, relative.filter(|_| subject.is_test()));
            }
        }
        if !subject.is_test() {
            return;
        }
        run.placement.test_starts(worker.slot, now);
        // With no result to follow, in the journal the test would seem to run for ever.
        if !run.has_its_result(&self.batch, &subject) {
            let started = Record::Started {
                at: run.outbox.journal_time(),
                slot: worker.slot.0,
                name: subject.name().map(ToString::to_string),
            };
            run.record_step(self.batch.index, started);
        }
    }

    /// For a unit that is one test, the default `test-timeout` would undercut a longer
    /// `file-timeout` that the user has given.
    fn default_limit(&self, subject: &Subject, run: &RunState<'_>) -> TimeLimit {
        if *subject == Subject::WholeUnit
            && let Some(after) = run
                .queue
                .file_timeout_of(self.batch.index)
                .and_then(Limit::given)
            && run.lane.timeouts.test.would_undercut(after)
        {
            return TimeLimit::fixed(after, "file-timeout");
        }
        lane_limit(run)
    }

    /// An override outranks the suite's own limits, and `--test-timeout` outranks its default.
    fn take_suite_limit(&mut self, limit: Option<SuiteLimit>, run: &mut RunState<'_>) {
        let index = self.batch.index;
        let subject = self.subject(self.current);
        let has_override = run.rules_for(index, subject.name()).test_timeout.is_some();
        let is_own = limit.is_some_and(|limit| limit.is_own);
        if has_override || (run.lane.timeouts.test_is_forced && !is_own) {
            return;
        }
        let now = run.outbox.now();
        let Some(SuiteLimit { after, name, .. }) = limit else {
            let limit = self.default_limit(&subject, run);
            return self.clock.set_limit(now, limit, false);
        };
        // Every wait has a deadline, also where the suite wants none.
        let limit = match after {
            Some(after) => TimeLimit::fixed(after, name),
            None => TimeLimit::fixed(run.lane.unbounded_wait(), "lane-timeout"),
        };
        self.clock.set_limit(now, limit, is_own);
        if run
            .queue
            .file_timeout_of(index)
            .is_some_and(|file| file.would_undercut(limit.after))
        {
            run.queue.lift_file_timeout(index);
            self.clock.lift_file_deadline();
        }
        // A trial's deadline may be that of `--budget`.
        if run.settings.purpose == RunPurpose::Verdict
            && after.is_some_and(|after| run.lane.timeouts.lane.would_undercut(after))
        {
            run.outbox.push(Effect::LiftLaneTimeout);
        }
    }

    /// Records the trouble of an attempt that had lasted for `duration`.
    pub(super) fn take_evidence(
        &mut self,
        kind: TroubleKind,
        duration: Duration,
        evidence: Option<Box<Evidence>>,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Finish {
        let is_stuck = matches!(kind, TroubleKind::Hang(_) | TroubleKind::FileTimeout { .. });
        let lost = Finish::Lost(if is_stuck && self.is_in_a_test() {
            Shutdown::AfterInterrupt
        } else {
            Shutdown::AtOnce
        });
        let Some(evidence) = evidence else {
            return lost;
        };
        let Evidence {
            position,
            findings,
            late_events,
        } = *evidence;
        let is_stopped = matches!(kind, TroubleKind::Stopped(_));
        if position.is_beyond_request && !is_stopped {
            return self.restart();
        }
        let trouble = Trouble {
            in_test: self.is_in_a_test(),
            set_up_step: position.steps.first().map(|step| step.what.clone()),
            on_ranks: position.on_ranks,
            findings,
            ..Trouble::new(kind, position.phase)
        };
        let attempt = Attempt {
            trouble: Some(trouble),
            before: worker.earlier_work(),
            ..Attempt::of(position.report, position.output, rounded_seconds(duration))
        };
        if let Some(culprit) = position.culprit {
            self.blame(culprit, attempt, worker, run);
            let can_go_on = !is_stopped && !run.outbox.is_winding_up();
            return if can_go_on { Finish::Restart } else { lost };
        }
        let is_out_of_time = attempt
            .trouble
            .as_ref()
            .is_some_and(Trouble::is_of_a_longer_limit);
        if position.is_a_guess && !is_out_of_time {
            self.hold_for_confirmation(attempt, worker, run);
        } else if self
            .take_attempt(self.current, attempt, worker, run)
            .is_red()
        {
            run.set_up_failures.count(&position.steps);
        }
        // What the process finished after its trouble is judged afresh.
        self.is_poisoned = false;
        self.take_late_results(late_events, worker, run);
        lost
    }

    /// Keeps trouble that may be any unfinished test's. If none shows it again, it is the unit's.
    fn hold_for_confirmation(
        &mut self,
        mut attempt: Attempt,
        worker: &Worker,
        run: &mut RunState<'_>,
    ) {
        let Request::Run { tests, .. } = &self.request else {
            return;
        };
        if let Some(name) = self.subject(self.current).name() {
            attempt.report.inner_test = Some(format!("or after {name}, which passes alone"));
        }
        let unfinished = (0..tests.len()).filter(|position| !self.has_finished(*position));
        run.exits.add_unattributed(Unattributed {
            batch: self.batch.clone(),
            attempt,
            suspects: unfinished.map(|position| tests[position].clone()).collect(),
        });
        run.placement.doubt_device(worker.slot);
        self.has_a_suspect = true;
    }

    /// Records trouble under the unit that was being loaded, once in a run.
    fn blame(
        &mut self,
        culprit: UnitId,
        attempt: Attempt,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) {
        if !self.culprits.insert(culprit.clone()) {
            let reason =
                format!("a hook loads {culprit} in every process, and that hangs or crashes");
            self.outside = Some(reason.clone());
            run.outbox.halt(reason);
        }
        if !run.set_up_failures.add_culprit(&culprit) {
            return;
        }
        if !run.settings.lane_units.contains(&culprit) {
            listings::take_unplanned_units(vec![culprit.clone()], run);
        }
        let Some(index) = run.queue.find(&culprit) else {
            let text = format!("{culprit} hung or crashed as it was loaded; it is not in this run");
            return run.outbox.note(NoteKind::Ignored, text);
        };
        let batch = BatchId {
            index,
            unit: culprit,
            options: self.batch.options,
        };
        let judged = run.judge(&batch, Subject::Outside, attempt);
        if judged.judgement.happened.casts_doubt_on_device() {
            run.placement.doubt_device(worker.slot);
        }
        worker.record(judged, run);
    }

    /// A process that is not in step with us runs on while evidence is taken, and no finished test
    /// may run twice.
    fn take_late_results(
        &mut self,
        events: Vec<Event>,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) {
        for event in events {
            if let Event::Test(TestEvent::Finished {
                test: Some(test),
                report,
                output,
            }) = event
                && !self.has_finished(test)
                && !self.is_poisoned
            {
                self.take_attempt(Some(test), Attempt::of(report, output, 0.0), worker, run);
            }
        }
    }
}

fn lane_limit(run: &RunState<'_>) -> TimeLimit {
    TimeLimit::fixed(run.lane.timeouts.test.after, "test-timeout")
}
