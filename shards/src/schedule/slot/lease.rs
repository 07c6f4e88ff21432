//! A slot's part in a batch, through its stages: make way, begin, open, run until done, and finish.

use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::text;
use shardwatch_runners::{Absence, Answer, Isolation, Request, Status, Subject, Traits};

use super::listings;
use super::request::ActiveRequest;
use super::worker::Worker;
use crate::protocol::{Effect, SlotId};
use crate::schedule::placement::{DeviceState, Grants};
use crate::schedule::queue::{BatchId, UnitIndex};
use crate::schedule::run_state::RunState;
use crate::schedule::settings::RunPurpose;
use crate::schedule::verify::Unattributed;
use crate::timeouts::FileDeadline;

pub(super) struct Lease {
    slot: SlotId,
    batch: BatchId,
    stage: Stage,
    /// The batch needs a process that has run nothing else and will run nothing else.
    needs_own_process: bool,
    /// Another slot was on the batch first.
    has_joined: bool,
    /// Tests that have been taken from the batch and not finished.
    tests: Vec<Subject>,
    /// What the slot has of the resources that the unit claims, or why the unit cannot run.
    grants: Result<Grants, String>,
}

/// What a lease does next, in this order.
enum Stage {
    /// Have the slot's warm process leave its last unit, or exit.
    MakeWay,
    Begin,
    Open,
    Run,
    /// Wait for the request to open or to run.
    Requested,
    /// Take in how that request has ended, and go on to `Run` or `Finish`.
    Answered(Box<ActiveRequest>),
    Finish,
}

/// What the slot is to do for its lease.
pub(super) enum LeaseStep {
    Wait,
    GoOn,
    Ask(BatchId, Request, Option<FileDeadline>),
    AskAboutLastUnit(Request),
    Dismiss,
    EndProcess,
    /// The lease is over.
    Released,
}

impl Lease {
    /// Takes up the unit's current batch.
    pub(super) fn take(slot: SlotId, index: UnitIndex, run: &mut RunState<'_>) -> Self {
        let options = run.queue.batch(index).options;
        let has_joined = run.queue.unit(index).leases > 0;
        run.queue.lease(index);
        let now = run.outbox.now();
        let grants = run.placement.occupy(slot, &run.queue, index, now);
        let unit = run.queue.unit(index);
        let mut lease = Self {
            slot,
            batch: BatchId {
                index,
                unit: unit.id.clone(),
                options,
            },
            stage: Stage::MakeWay,
            needs_own_process: options.need_own_process()
                || run.lane.suite.isolation != Isolation::Worker,
            has_joined,
            tests: Vec::new(),
            grants: match run.results.unmet_prerequisite(unit) {
                Some(other) => Err(format!("it needs {other}, which did not succeed")),
                None => grants,
            },
        };
        // Taking tests before importing means that no worker imports a file only to find it finished.
        lease.take_tests(run);
        lease
    }

    pub(super) fn take_answer(&mut self, request: Box<ActiveRequest>) {
        self.stage = Stage::Answered(request);
    }

    /// Goes one stage further.
    pub(super) fn step(&mut self, worker: &mut Worker, run: &mut RunState<'_>) -> LeaseStep {
        let device = run.placement.occupancy.device_state(self.slot);
        // Another slot has called for a probe of this device, which has a deadline of its own.
        let awaits_probe = device == DeviceState::Doubted && !run.outbox.is_stopping();
        let (stage, step) = match std::mem::replace(&mut self.stage, Stage::Finish) {
            Stage::MakeWay => (Stage::Begin, self.make_way(worker, run)),
            Stage::Begin => {
                worker.begin(&self.batch, run);
                (Stage::Open, LeaseStep::GoOn)
            }
            Stage::Answered(request) => (self.stage_after(&request, run), LeaseStep::GoOn),
            Stage::Requested => (Stage::Requested, LeaseStep::Wait),
            Stage::Finish if self.needs_own_process && worker.has_process() => {
                (Stage::Finish, LeaseStep::Dismiss)
            }
            stage if awaits_probe => (stage, LeaseStep::Wait),
            Stage::Open => self.open(run),
            Stage::Run => self.run_tests(run),
            Stage::Finish if device == DeviceState::Retired && worker.has_process() => {
                (Stage::Finish, LeaseStep::EndProcess)
            }
            Stage::Finish => {
                self.release(worker, run);
                (Stage::Finish, LeaseStep::Released)
            }
        };
        self.stage = stage;
        step
    }

    /// Has a warm process exit if it cannot serve the batch, or else tear down what the batch does
    /// not share.
    fn make_way(&self, worker: &Worker, run: &RunState<'_>) -> LeaseStep {
        if !worker.has_process() {
            return LeaseStep::GoOn;
        }
        // A new process is cheaper than an exit check of all that this one has run. With one slot,
        // though, which files share a process is the same in every run, and the expected hang or
        // crash may depend on it.
        let would_need_exit_check = run.settings.purpose == RunPurpose::Verdict
            && run.settings.slots > 1
            && run.lane.rules.expects_to_lose_a_process(&self.batch.unit);
        if self.needs_own_process || would_need_exit_check || !worker.suits(&self.batch, run) {
            return LeaseStep::Dismiss;
        }
        LeaseStep::AskAboutLastUnit(Request::Leave {
            next: self.batch.unit.clone(),
            had_red: worker.had_red(),
        })
    }

    fn open(&mut self, run: &mut RunState<'_>) -> (Stage, LeaseStep) {
        if !self.may_go_on(run) {
            return (Stage::Finish, LeaseStep::GoOn);
        }
        let request = Request::Open {
            unit: self.batch.unit.clone(),
            known: run.queue.unit(self.batch.index).contents.listed.clone(),
            set_up: run.set_up_failures.for_request(),
        };
        self.ask(request, run)
    }

    fn run_tests(&mut self, run: &mut RunState<'_>) -> (Stage, LeaseStep) {
        self.take_tests(run);
        if self.tests.is_empty() {
            return (Stage::Finish, LeaseStep::GoOn);
        }
        if self.skip_quarantined(run) {
            return (Stage::Run, LeaseStep::GoOn);
        }
        if !self.may_go_on(run) {
            return (Stage::Finish, LeaseStep::GoOn);
        }
        let index = self.batch.index;
        let next = self.next_test(run);
        let needs_successor = run.queue.unit(index).contents.traits.needs_successor;
        let mut next_unit = None;
        if next.is_none() && needs_successor && !self.needs_own_process {
            next_unit =
                run.placement
                    .promise_next_unit(self.slot, &run.queue, index, self.batch.options);
        }
        let request = Request::Run {
            unit: self.batch.unit.clone(),
            tests: self.tests.clone(),
            is_whole_unit: run.queue.unit(index).is_all_listed(self.tests.len()),
            next,
            next_unit: next_unit.map(|unit| run.queue.unit(unit).id.clone()),
            set_up: run.set_up_failures.for_request(),
            grants: self.grants.clone().unwrap_or_default(),
        };
        self.ask(request, run)
    }

    fn ask(&self, request: Request, run: &mut RunState<'_>) -> (Stage, LeaseStep) {
        let step = LeaseStep::Ask(self.batch.clone(), request, self.file_deadline(run));
        (Stage::Requested, step)
    }

    /// Unless the lease still has tests, takes as many as one request should have.
    fn take_tests(&mut self, run: &mut RunState<'_>) {
        if !self.tests.is_empty() {
            return;
        }
        let size = run.settings.request_size;
        let index = self.batch.index;
        let waiting = run.queue.batch(index).tests.len();
        let mut most = match run.lane.suite.isolation {
            Isolation::Test => 1,
            Isolation::File | Isolation::Worker => size.tests,
        };
        if run.lane.workers.split_files && run.settings.slots > 1 {
            // Shares shrink towards the end, so that all slots finish together at the cost of few
            // processes.
            most = most.min(waiting.div_ceil(2 * run.settings.slots));
        }
        // A whole unit needs no names on a command line, so that it can have one process.
        let is_whole_unit = most >= waiting && run.queue.unit(index).is_all_listed(waiting);
        let mut bytes = 0;
        while self.tests.len() < most
            && (bytes < size.bytes || is_whole_unit)
            && let Some(test) = run.placement.take_test(self.slot, &mut run.queue, index)
        {
            bytes += test
                .name()
                .map_or(0, |name| name.len() + size.bytes_per_name);
            self.tests.push(test);
        }
    }

    /// The waiting test that will probably follow in this process. A test must know if it is its
    /// file's last, since it then tears down the file's fixtures.
    fn next_test(&self, run: &RunState<'_>) -> Option<Subject> {
        if run.lane.suite.isolation == Isolation::Test {
            return None;
        }
        let index = self.batch.index;
        let first = run.placement.first_test_for(self.slot, &run.queue, index)?;
        let mut waiting = run.queue.batch(index).tests.range(first..);
        waiting
            .find(|test| self.quarantine_of(test, run).is_none())
            .cloned()
    }

    /// The reason of the `[[expect]]` with `run = false` that keeps the test from running, if any.
    fn quarantine_of(&self, test: &Subject, run: &RunState<'_>) -> Option<String> {
        if !run.lane.rules.quarantines_some_of(&self.batch.unit) {
            return None;
        }
        let expectations = run.rules_for(self.batch.index, test.name()).expect;
        let rule = expectations.into_iter().find(|rule| !rule.run)?;
        Some(format!("{} (run = false)", rule.reason()))
    }

    /// Records a skip for each such test, and says whether there was one.
    fn skip_quarantined(&mut self, run: &mut RunState<'_>) -> bool {
        let count = self.tests.len();
        for test in std::mem::take(&mut self.tests) {
            match self.quarantine_of(&test, run) {
                Some(reason) => {
                    run.record_status(self.slot, &self.batch, test, Status::Skipped, reason)
                }
                None => self.tests.push(test),
            }
        }
        self.tests.len() < count
    }

    /// When the batch will have used up its `file-timeout`, if it has one.
    fn file_deadline(&self, run: &mut RunState<'_>) -> Option<FileDeadline> {
        let limit = run.queue.file_timeout_of(self.batch.index)?.after;
        let at = run
            .queue
            .batch_mut(self.batch.index)
            .deadline(limit, run.outbox.now());
        Some(FileDeadline { at, limit })
    }

    /// Whether another request may be made.
    fn may_go_on(&mut self, run: &mut RunState<'_>) -> bool {
        let obstacle = run.results.failure_limit.why_unit_ends(self.batch.index);
        let obstacle = obstacle.or(self.grants.clone().err()).or_else(|| {
            let deadline = self.file_deadline(run)?;
            let limit = deadline.limit.as_secs_f64();
            let limit = text::seconds(limit);
            let is_spent = run.outbox.now() >= deadline.at;
            is_spent.then(|| format!("its file had used up its file-timeout ({limit})"))
        });
        if let Some(reason) = obstacle {
            self.give_up(reason, run);
            return false;
        }
        let device = run.placement.occupancy.device_state(self.slot);
        !run.outbox.is_winding_up() && device != DeviceState::Retired
    }

    /// Takes in how a request to open or to run has ended.
    fn stage_after(&mut self, request: &ActiveRequest, run: &mut RunState<'_>) -> Stage {
        let tests = std::mem::take(&mut self.tests).into_iter().enumerate();
        let unfinished = tests.filter(|(position, _)| !request.has_finished(*position));
        self.tests = unfinished.map(|(_, test)| test).collect();
        self.tests.splice(..0, request.preludes.iter().cloned());
        let why_not = match &request.answer {
            Some(Answer::Opened) if request.cannot_go_on => {
                "the session was stopped as soon as its file was collected".into()
            }
            Some(Answer::Opened) => {
                // The unit's tests can now be shared.
                run.outbox.wake_slots();
                return Stage::Run;
            }
            Some(Answer::Absent(Absence::LeftOut(why)))
                if run.queue.batch(self.batch.index).is_unlisted =>
            {
                let text = format!("{} has no tests: {why}", self.batch.unit);
                run.outbox.note(NoteKind::Ignored, text);
                let traits = Traits::default();
                listings::take_first(self.slot, &self.batch, Vec::new(), None, traits, run);
                return Stage::Finish;
            }
            Some(Answer::Absent(Absence::LeftOut(why) | Absence::Missing(why))) => why.clone(),
            Some(Answer::Disabled(step)) => run.set_up_failures.why_disabled(step),
            Some(Answer::Declined) => {
                self.leave_to_others(run);
                return Stage::Finish;
            }
            Some(Answer::NotFound) => return self.pass_over_tests(run),
            None if request.has_a_suspect => return Stage::Finish,
            None if !request.has_finished_any() => request.why_nothing_ran(),
            None if request.cannot_go_on => return Stage::Finish,
            None => {
                // A framework that takes a few at a time is not to be sent a long list for each.
                if request.had_a_process {
                    run.queue
                        .hand_back(self.batch.index, std::mem::take(&mut self.tests));
                }
                return Stage::Run;
            }
        };
        // Another process would do no better.
        if !run.outbox.is_stopping() && !self.leave_to_others(run) {
            self.give_up(why_not, run);
        }
        Stage::Finish
    }

    /// For tests that the process does not have.
    fn pass_over_tests(&mut self, run: &mut RunState<'_>) -> Stage {
        if self.leave_to_others(run) {
            return Stage::Finish;
        }
        for test in std::mem::take(&mut self.tests) {
            // The unit's listing may have been corrected meanwhile.
            if run.queue.unit(self.batch.index).lists(&test) {
                let reason = "a new process did not collect it: its id differs between processes";
                run.record_not_run(self.slot, &self.batch, test, reason.into());
            }
        }
        Stage::Run
    }

    /// For a process that cannot run the tests. If the batch is shared, they are left to the other
    /// process, and the answer is true.
    fn leave_to_others(&self, run: &mut RunState<'_>) -> bool {
        let is_shared = self.has_joined || run.queue.unit(self.batch.index).leases > 1;
        run.queue.batch_mut(self.batch.index).is_closed_to_helpers |= is_shared;
        is_shared
    }

    /// Drops what is left of the batch, which leaves those tests `not-run`.
    fn give_up(&mut self, reason: String, run: &mut RunState<'_>) {
        let has_dependents = run.queue.unit(self.batch.index).dependencies().is_some()
            && self.tests == [Subject::WholeUnit];
        let batch = run.queue.batch_mut(self.batch.index);
        let has_tests_left = !batch.is_spent() || !self.tests.is_empty();
        batch.is_unlisted = false;
        let mut dropped = std::mem::take(&mut self.tests);
        dropped.extend(batch.tests.drain(..));
        if !has_tests_left {
            return;
        }
        if self.batch.options.is_exit_check() {
            run.fail_exit_check(self.slot, &self.batch, &reason);
        } else if has_dependents || self.batch.options.is_retry() {
            // Something waits for these results: other units, or `--fail-fast` and `--maxfail`.
            for test in dropped {
                run.record_not_run(self.slot, &self.batch, test, reason.clone());
            }
        } else {
            let unit = self.batch.unit.to_string();
            run.results
                .record_gap(Record::GaveUp { unit, reason }, &mut run.outbox);
        }
    }

    /// Hands back the tests that have not been finished.
    fn release(&mut self, worker: &mut Worker, run: &mut RunState<'_>) {
        let index = self.batch.index;
        worker.leave(&self.batch, run);
        run.placement.release_resources(self.slot);
        let is_done = run
            .queue
            .release(index, std::mem::take(&mut self.tests), run.outbox.now());
        if is_done && let Some((batch, attempt)) = run.exits.take_unexplained_end(index) {
            worker.settle(run.judge(&batch, Subject::Outside, attempt), run);
        }
        if run.queue.unit(index).batches.is_empty() {
            for Unattributed { batch, attempt, .. } in run.exits.take_unattributed(index) {
                worker.record(run.judge(&batch, Subject::Outside, attempt), run);
            }
        }
        if is_done && !run.queue.unit(index).is_borrowed {
            run.outbox.push(Effect::UnitDone(self.batch.unit.clone()));
        }
        run.outbox.wake_slots();
    }
}
