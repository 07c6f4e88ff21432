//! A slot's processes, one after another. Takes in their attempts, and plans any retry.

use std::time::Duration;

use shardwatch_reports::record::{NoteKind, Phase, Record, test_id};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::sanitizers::{self, Checker, Finding};
use shardwatch_runners::{Isolation, Status, Subject};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Leftovers, Termination};

use super::process::{DeferredResult, Process};
use crate::outbox::rounded_seconds;
use crate::protocol::SlotId;
use crate::schedule::placement::DeviceState;
use crate::schedule::queue::{BatchId, BatchOptions, Neighbours};
use crate::schedule::results::Judged;
use crate::schedule::run_state::RunState;
use crate::schedule::settings::RunPurpose;
use crate::timeouts::Precedents;
use crate::verdict::{self, Attempt, EarlierWork, OomKill};

const MOST_NAMED: usize = 5;
const IN_AN_EXIT_CHECK: &str = "(its tests ran again, to show a clean exit)\n";

pub(super) struct Worker {
    pub slot: SlotId,
    process: Option<Process>,
    /// The journal's number for the current or next process.
    process_number: u64,
    /// In a replay, the number that this process had in the earlier run.
    recorded_process: u64,
    /// When the work on the current batch began, which is after any start-up.
    working_since: Instant,
    /// The kernel has killed some process for want of memory since the last result.
    saw_oom_kill: bool,
    /// Tests that were red while their device was already in doubt.
    doubtful: Vec<(BatchId, Subject)>,
}

impl Worker {
    pub(super) fn new(slot: SlotId) -> Self {
        Self {
            slot,
            process: None,
            process_number: 0,
            recorded_process: 0,
            working_since: Instant::default(),
            saw_oom_kill: false,
            doubtful: Vec::new(),
        }
    }

    fn process_is(&self, test: impl FnOnce(&Process) -> bool) -> bool {
        self.process.as_ref().is_some_and(test)
    }

    pub(super) fn has_process(&self) -> bool {
        self.process.is_some()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.process_is(|process| process.is_spent)
    }

    pub(super) fn had_red(&self) -> bool {
        self.process_is(|process| process.had_red)
    }

    pub(super) fn last_batch(&self) -> Option<&BatchId> {
        self.process.as_ref()?.last_batch()
    }

    /// Whether the process has the variables that `batch` needs and, in a replay, had it before.
    pub(super) fn suits(&self, batch: &BatchId, run: &RunState<'_>) -> bool {
        let has_its_variables = |last: &BatchId| last.options.env == batch.options.env;
        self.last_batch().is_some_and(has_its_variables)
            && self.recorded_process == run.placement.recorded_process(batch.index)
    }

    /// Whether other units have run in the process, and may have left it short of memory. That is
    /// just what a bisection's trial is to find out.
    pub(super) fn may_have_inherited_memory(&self, run: &RunState<'_>) -> bool {
        run.settings.purpose == RunPurpose::Verdict && self.process_is(Process::has_had_other_units)
    }

    pub(super) fn earlier_work(&self) -> EarlierWork {
        self.process
            .as_ref()
            .map(Process::earlier_work)
            .unwrap_or_default()
    }

    pub(super) fn tests_of_batch(&self) -> &[Subject] {
        let process = self.process.as_ref();
        process.map_or(&[], |process| &process.tests_of_batch)
    }

    pub(super) fn count_in_batch(&mut self, test: Subject) {
        if let Some(process) = &mut self.process {
            process.tests_of_batch.push(test);
        }
    }

    pub(super) fn precedents(&self, batch: &BatchId) -> Precedents {
        let process = self.process.as_ref();
        let last_tested = process.and_then(|process| process.last_tested_unit);
        Precedents {
            has_test_in_process: last_tested.is_some(),
            has_test_of_its_unit: last_tested == Some(batch.index),
            retries: batch.options.retries_used(),
        }
    }

    /// The slot takes up a batch.
    pub(super) fn begin(&mut self, batch: &BatchId, run: &mut RunState<'_>) {
        if !self.has_process() {
            self.process_number = run.number_new_process();
            self.recorded_process = run.placement.recorded_process(batch.index);
        }
        if let Some(process) = &mut self.process {
            process.tests_of_batch.clear();
        }
        self.start_work_at(run.outbox.now());
        run.placement.memory.begin(self.slot, run.outbox.now());
        let began = Record::Began {
            at: run.outbox.journal_time(),
            slot: self.slot.0,
            process: self.process_number,
            unit: batch.unit.to_string(),
            device: run.placement.device_label(self.slot),
        };
        run.record_step(batch.index, began);
        run.record_matched_rules(batch.index, None);
    }

    pub(super) fn start_work_at(&mut self, time: Instant) {
        self.working_since = time;
    }

    pub(super) fn discount(&mut self, waited: Duration) {
        self.working_since += waited;
    }

    /// The slot puts its batch down.
    pub(super) fn leave(&mut self, batch: &BatchId, run: &mut RunState<'_>) {
        let is_retired = run.placement.occupancy.device_state(self.slot) == DeviceState::Retired;
        // What happened on a dead device says nothing about the test, so it runs again on another.
        for (its_batch, test) in self.doubtful.drain(..) {
            if is_retired && its_batch == *batch {
                let options = batch.options.for_free_retry(batch.options.neighbours);
                run.queue.retry(batch.index, test, options);
            }
        }
        // An exit check is no part of what the unit takes.
        let worked = if batch.options.is_exit_check() {
            Duration::ZERO
        } else {
            run.outbox.now().since(self.working_since)
        };
        let left = Record::Left {
            at: run.outbox.journal_time(),
            slot: self.slot.0,
            seconds: rounded_seconds(worked),
            device_bytes: run.placement.leave(self.slot, &run.queue, run.outbox.now()),
        };
        run.record_step(batch.index, left);
    }

    /// The process, which may be new, has taken a request about `batch`.
    pub(super) fn take_request(&mut self, batch: &BatchId) {
        self.process.get_or_insert_default().take_batch(batch);
    }

    /// The process has served a request. Returns whether it can now only exit.
    pub(super) fn take_served(&mut self, is_spent: bool) -> bool {
        if let Some(process) = &mut self.process {
            process.is_spent = is_spent || !process.deferred.is_empty();
        }
        self.is_spent()
    }

    pub(super) fn note_oom_kill(&mut self) {
        self.saw_oom_kill = true;
    }

    /// Adds to an attempt of the process what only the slot knows, and judges it.
    pub(super) fn judge(
        &mut self,
        batch: &BatchId,
        subject: Subject,
        mut attempt: Attempt,
        run: &mut RunState<'_>,
    ) -> Judged {
        attempt.oom_kill = self.oom_kill_in(&attempt, run);
        attempt.had_proved_device = run.placement.has_devices();
        if batch.options.is_exit_check() {
            attempt.output.insert_str(0, IN_AN_EXIT_CHECK);
        }
        if let Some(step) = attempt.report.disabled_step.take() {
            attempt.report.reason = run.set_up_failures.why_disabled(&step);
        }
        let mut judged = run.judge(batch, subject, attempt);
        let outcome = judged.judgement.outcome;
        let name = judged.subject.name();
        if outcome.is_red() {
            judged.attempt.before = self.earlier_work();
        }
        if let (Some(name), Some(process), true) = (name, &mut self.process, outcome.ran()) {
            process.count_test(batch, name);
        }
        if outcome.passed() && judged.subject.is_test() {
            run.durations
                .add_passed_test(&batch.unit, name, judged.attempt.seconds);
        }
        judged
    }

    /// Whether the kernel's OOM killer is to blame. Its counter does not say whom it killed.
    fn oom_kill_in(&mut self, attempt: &Attempt, run: &RunState<'_>) -> OomKill {
        let was_killed = attempt
            .termination()
            .is_some_and(Termination::is_outright_kill);
        let failed_alone =
            attempt.trouble.is_none() && !run.placement.occupancy.shared_machine(self.slot);
        match std::mem::take(&mut self.saw_oom_kill) {
            true if was_killed || failed_alone => OomKill::Here,
            true => OomKill::Somewhere,
            false => OomKill::None,
        }
    }

    /// Settles an attempt, or defers it until the process has exited. Returns its outcome.
    pub(super) fn take_attempt(&mut self, mut judged: Judged, run: &mut RunState<'_>) -> Outcome {
        if !judged.subject.is_test() {
            let blamed = self.blame_deferred(&mut judged.attempt, run);
            return blamed.unwrap_or_else(|| self.settle(judged, run));
        }
        let may_be_deferred = judged.attempt.trouble.is_none()
            && !judged.judgement.happened.poisons_process()
            && !run.has_its_result(&judged.batch, &judged.subject)
            && judged.attempt.report.status.lets_process_succeed();
        if !may_be_deferred {
            return self.settle(judged, run);
        }
        let finding = sanitizers::find(&judged.attempt.output);
        let may_fail_later = finding
            .as_ref()
            .is_some_and(|finding| run.exits.may_fail_for(finding.checker));
        // A whole unit's result comes from its exit.
        let awaits_exit =
            judged.subject.name().is_some() && (may_fail_later || exit_belongs_to_test(run));
        let outcome = judged.judgement.outcome;
        let result = DeferredResult { judged, finding };
        match &mut self.process {
            Some(process) if awaits_exit => process.deferred.push(result),
            _ => self.let_stand(result, run),
        }
        outcome
    }

    /// Records an attempt of the process for good, and returns its outcome.
    pub(super) fn settle(&mut self, judged: Judged, run: &mut RunState<'_>) -> Outcome {
        if let Some(process) = &mut self.process {
            process
                .unverified
                .add(&judged, run.settings.failure_sets_exit_status);
        }
        if judged.attempt.trouble.is_some() || !judged.attempt.report.status.lets_process_succeed()
        {
            run.exits.take_unexplained_end(judged.batch.index);
        }
        if judged.attempt.trouble.is_some() || judged.attempt.report.status == Status::NotRun {
            run.exits.attribute_to(judged.batch.index, &judged.subject);
        }
        if judged.judgement.happened.casts_doubt_on_device() {
            run.placement.doubt_device(self.slot);
        }
        let outcome = judged.judgement.outcome;
        if judged.batch.options.is_exit_check() && judged.subject.is_test() {
            self.take_checked_test(judged, run);
        } else if !run.is_a_prelude(&judged.batch, &judged.subject) {
            self.record(judged, run);
        }
        outcome
    }

    /// Takes in a test that ran in an exit check. It has its result already.
    fn take_checked_test(&mut self, judged: Judged, run: &mut RunState<'_>) {
        let Judged {
            batch,
            subject,
            attempt,
            judgement,
        } = judged;
        let outcome = judgement.outcome;
        if outcome == Outcome::NotRun && !run.outbox.is_stopping() {
            run.fail_exit_check(self.slot, &batch, &judgement.message);
        } else if outcome.is_red() && attempt.went_wrong_in_teardown() {
            // The test's own teardown was fine before. Now it comes last, and so ends what the
            // tests share.
            self.record(run.judge(&batch, Subject::Outside, attempt), run);
        } else if outcome.is_red() {
            let text = format!(
                "{} keeps its first result, but when run again it gave {outcome}: {}",
                id_of(&batch, &subject),
                judgement.message
            );
            run.outbox.note(NoteKind::ExitCheck, text);
        } else if attempt.may_have_lacked_a_device(outcome) {
            run.add_skip(self.slot, &batch, subject, outcome);
        }
    }

    /// Records a result, and plans the retry that it is due.
    pub(super) fn record(&mut self, mut judged: Judged, run: &mut RunState<'_>) {
        judged.attempt.is_put_down_to_neighbours = self.may_have_been_taken_down(&judged, run);
        let is_red = judged.judgement.outcome.is_red();
        let may_retry = is_red && judged.subject.is_test() && !run.outbox.is_winding_up();
        let retry = may_retry.then(|| self.retry_for(&judged, run)).flatten();
        if let Some(options) = retry {
            run.queue
                .retry(judged.batch.index, judged.subject.clone(), options);
        } else if is_red {
            if let Some(process) = &mut self.process {
                process.had_red = true;
            }
            let device = run.placement.occupancy.device_state(self.slot);
            if device != DeviceState::Trusted && judged.subject.is_test() {
                self.doubtful
                    .push((judged.batch.clone(), judged.subject.clone()));
            }
        }
        run.record_result(self.slot, judged, retry.is_some());
    }

    /// Whether a neighbour may have had the device reset. In a lane without devices, only a fault
    /// shows that there is one.
    fn may_have_been_taken_down(&self, judged: &Judged, run: &RunState<'_>) -> bool {
        let has_lost_its_device = match judged.judgement.happened {
            Outcome::DeviceFault => true,
            Outcome::Crash => run.placement.has_devices(),
            _ => false,
        };
        has_lost_its_device
            && run.settings.purpose == RunPurpose::Verdict
            && run.had_neighbours(self.slot, &judged.batch)
    }

    /// The options of another attempt at a red test, if it is due one.
    fn retry_for(&self, judged: &Judged, run: &RunState<'_>) -> Option<BatchOptions> {
        let allowed = run
            .rules_for(judged.batch.index, judged.subject.name())
            .retries;
        let has_retries_left = judged.batch.options.retries_used() < allowed;
        let is_first_on_device =
            run.placement.occupancy.device_state(self.slot) == DeviceState::Trusted;
        let options = BatchOptions {
            avoided: run.placement.only_device_of(self.slot),
            is_suspect: judged.attempt.is_put_down_to_neighbours
                && is_first_on_device
                && !has_retries_left,
            ..judged.batch.options
        };
        let broke_own_limit = judged.attempt.has_broken_a_limit();
        let is_only_oom = judged.judgement.happened == Outcome::Oom
            && !verdict::has_failed_an_assertion(&judged.attempt, &run.lane.rules);
        let may_be_the_neighbours = judged.attempt.is_put_down_to_neighbours
            || (is_only_oom && !broke_own_limit && run.had_neighbours(self.slot, &judged.batch));
        if may_be_the_neighbours {
            Some(options.for_free_retry(Neighbours::NoneOnItsDevices(1)))
        } else if is_only_oom && self.may_have_inherited_memory(run) {
            Some(options.for_free_retry(options.neighbours))
        } else {
            has_retries_left.then(|| options.for_counted_retry())
        }
    }

    /// Takes in what went wrong outside any test. Returns the outcome if deferred results account
    /// for it.
    fn blame_deferred(&mut self, outside: &mut Attempt, run: &mut RunState<'_>) -> Option<Outcome> {
        let deferred = &mut self.process.as_mut()?.deferred;
        let is_at_exit = outside
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.phase == Phase::Exit);
        if exit_belongs_to_test(run) && (is_at_exit || !outside.report.problems.is_empty()) {
            let mut result = std::mem::take(deferred).pop()?;
            result.judged.attempt.absorb(std::mem::take(outside));
            return Some(self.settle_afresh(result.judged, run));
        }
        let termination = outside.termination().filter(|_| is_at_exit)?;
        let is_guilty = |result: &mut DeferredResult| {
            let is_alone = result.judged.batch.options.isolates_a_finding();
            let explains = |finding: &Finding| {
                (finding.checker != Checker::UndefinedBehavior || is_alone)
                    && finding.explains(termination)
            };
            result.finding.as_ref().is_some_and(explains)
        };
        let guilty: Vec<_> = deferred.extract_if(.., is_guilty).collect();
        let mut outcome = None;
        for mut result in guilty {
            result.judged.attempt.has_failed_its_process = true;
            outcome = Some(self.settle_afresh(result.judged, run));
        }
        outcome.filter(|_| sanitizers::find(&outside.output).is_none())
    }

    fn settle_afresh(&mut self, earlier: Judged, run: &mut RunState<'_>) -> Outcome {
        let judged = run.judge(&earlier.batch, earlier.subject, earlier.attempt);
        self.settle(judged, run)
    }

    fn let_stand(&mut self, result: DeferredResult, run: &mut RunState<'_>) {
        if let Some(finding) = result.finding {
            let id = id_of(&result.judged.batch, &result.judged.subject);
            let text = format!("{id} did not fail for it, but had {}", finding.headline);
            run.outbox.note(NoteKind::Sanitizer, text);
        }
        self.settle(result.judged, run);
    }

    fn take_deferred(&mut self) -> Vec<DeferredResult> {
        let process = self.process.as_mut();
        process.map_or_else(Vec::new, |process| std::mem::take(&mut process.deferred))
    }

    /// The process has exited with status 0, so its deferred results stand.
    pub(super) fn take_clean_exit(&mut self, run: &mut RunState<'_>) {
        for result in self.take_deferred() {
            if let Some(finding) = &result.finding {
                run.exits.add_harmless(finding.checker);
            }
            self.let_stand(result, run);
        }
        if let Some(process) = &mut self.process {
            process.unverified.take_clean_exit();
        }
    }

    /// The process's tree has gone. A deferred test with a finding runs once more, with no other to
    /// cloud the exit status.
    pub(super) fn lose_process(&mut self, leftovers: &Leftovers, run: &mut RunState<'_>) {
        for result in self.take_deferred() {
            let BatchId { index, options, .. } = result.judged.batch;
            if result.finding.is_none()
                || options.isolates_a_finding()
                || run.outbox.is_winding_up()
            {
                self.let_stand(result, run);
            } else {
                run.queue
                    .retry(index, result.judged.subject, options.to_isolate_a_finding());
            }
        }
        let Some(process) = self.process.take() else {
            return;
        };
        run.placement.memory.lose_process(self.slot);
        if run.placement.break_promise(self.slot) {
            run.outbox.wake_slots();
        }
        if !leftovers.leaks.is_empty() {
            let leaks = text::some_of(&leftovers.leaks, MOST_NAMED);
            let units = process.latest_units(MOST_NAMED);
            let text = format!("killed {leaks}, left running by {units}");
            run.outbox.note(NoteKind::Leak, text);
        }
        if !leftovers.survivors.is_empty() {
            let survivors = text::some_of(&leftovers.survivors, MOST_NAMED);
            let units = process.latest_units(MOST_NAMED);
            let text = format!("abandoned after SIGKILL, from {units}: {survivors}");
            run.outbox.note(NoteKind::Unkillable, text);
            run.placement.doubt_device(self.slot);
        }
        run.exits.add_unverified(process.unverified);
    }
}

/// A warm process runs a session's worth of hooks at its exit, which are no test's.
fn exit_belongs_to_test(run: &RunState<'_>) -> bool {
    run.lane.suite.isolation == Isolation::Test && run.settings.failure_sets_exit_status
}

fn id_of(batch: &BatchId, subject: &Subject) -> String {
    test_id(&batch.unit, subject.name().map(|name| &**name))
}
