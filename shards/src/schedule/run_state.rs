//! What all slots share, and the steps that span several of its parts.

use shardwatch_gpu_probes::{Failure, Health};
use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Report, Status, Subject, TestName};

use super::placement::{Placement, RecordedRun};
use super::queue::{Assignment, Batch, BatchId, Neighbours, Purpose, Queue, UnitIndex};
use super::results::{Judged, Results, Source};
use super::settings::{RunPurpose, Settings};
use super::verify::{Exits, MOST_EXIT_CHECKS, Skip, Skips};
use crate::lane::config::{Lane, TestRules};
use crate::outbox::Outbox;
use crate::protocol::{DeviceIndex, Effect, ProbeOrder, ProbePassed, SlotId};
use crate::timeouts::{ExpectedDurations, FaultPacing, SetUpFailures};
use crate::verdict::{self, Attempt};

pub(super) struct RunState<'a> {
    pub lane: &'a Lane,
    pub settings: Settings<'a>,
    pub outbox: Outbox,
    pub queue: Queue<'a>,
    pub placement: Placement<'a>,
    pub durations: ExpectedDurations<'a>,
    pub set_up_failures: SetUpFailures,
    pub results: Results<'a>,
    pub exits: Exits,
    pub pacing: FaultPacing,
    skips: Skips,
    /// How many processes have been given a number for the journal.
    process_count: u64,
}

impl<'a> RunState<'a> {
    pub(super) fn new(
        lane: &'a Lane,
        settings: Settings<'a>,
        assignments: Vec<Assignment>,
        recorded: Option<Vec<RecordedRun>>,
    ) -> Self {
        Self {
            lane,
            outbox: Outbox::new(settings.origin),
            queue: Queue::new(lane, assignments, settings.repeat),
            placement: Placement::new(&settings, lane.workers.split_files, recorded),
            durations: ExpectedDurations::new(lane, &settings.usual.tests),
            set_up_failures: SetUpFailures::default(),
            results: Results::new(&settings),
            exits: Exits::default(),
            pacing: FaultPacing::default(),
            skips: Skips::default(),
            process_count: 0,
            settings,
        }
    }

    pub(super) fn is_green_so_far(&self) -> bool {
        self.results.allow_green() && !self.outbox.is_winding_up()
    }

    pub(super) fn number_new_process(&mut self) -> u64 {
        self.process_count += 1;
        self.process_count
    }

    pub(super) fn rules_for(&self, unit: UnitIndex, name: Option<&TestName>) -> TestRules<'a> {
        self.queue.unit(unit).rules(self.lane, name)
    }

    pub(super) fn record_matched_rules(&mut self, unit: UnitIndex, name: Option<&TestName>) {
        let matched = self.rules_for(unit, name).matched;
        self.results.record_matched_rules(matched, &mut self.outbox);
    }

    /// Records a step of a unit, unless the unit is borrowed.
    pub(super) fn record_step(&mut self, unit: UnitIndex, record: Record) {
        if !self.queue.unit(unit).is_borrowed {
            self.outbox.record(record);
        }
    }

    pub(super) fn judge(&self, batch: &BatchId, subject: Subject, attempt: Attempt) -> Judged {
        let expectations = self.rules_for(batch.index, subject.name()).expect;
        Judged {
            judgement: verdict::judge(&attempt, &expectations, &self.lane.rules),
            batch: batch.clone(),
            subject,
            attempt,
        }
    }

    /// Whether another process has been on the device of the slot's test, which is of `batch`.
    pub(super) fn had_neighbours(&self, slot: SlotId, batch: &BatchId) -> bool {
        batch.options.neighbours == Neighbours::Any && self.placement.occupancy.shared_device(slot)
    }

    /// Whether the test runs again with no new result to come of it.
    pub(super) fn has_its_result(&self, batch: &BatchId, test: &Subject) -> bool {
        batch.options.is_exit_check() || self.is_a_prelude(batch, test)
    }

    pub(super) fn is_a_prelude(&self, batch: &BatchId, test: &Subject) -> bool {
        let current = self.queue.unit(batch.index).batches.front();
        current.is_some_and(|current| current.preludes.contains(test))
    }

    /// Records a result. `retrying` says that another attempt will follow.
    pub(super) fn record_result(&mut self, slot: SlotId, judged: Judged, retrying: bool) {
        let outcome = judged.outcome();
        let is_in_doubt = judged.attempt.may_have_lacked_a_device(outcome);
        let skip = is_in_doubt.then(|| (judged.batch.clone(), judged.subject.clone()));
        let lacked_memory = outcome == Outcome::Skip
            && self.had_neighbours(slot, &judged.batch)
            && verdict::has_skipped_for_memory(&judged.attempt, &judged.judgement.message);
        if judged.judgement.happened == Outcome::DeviceFault {
            self.pacing.take_fault(self.outbox.now());
        }
        let source = Source {
            slot,
            device: self.placement.device_label(slot),
        };
        let unit = self.queue.unit(judged.batch.index);
        self.results
            .record(judged, unit, source, retrying, &mut self.outbox);
        match skip {
            Some((batch, subject)) if lacked_memory => self.run_skip_alone(batch, subject),
            Some((batch, subject)) => self.add_skip(slot, &batch, subject, outcome),
            None => {}
        }
    }

    /// Takes back a skip for want of memory that the neighbours may have been holding.
    fn run_skip_alone(&mut self, mut batch: BatchId, subject: Subject) {
        if !self.verifies_skips_of(&batch) {
            return;
        }
        batch.options.neighbours = Neighbours::NoneOnItsDevices(1);
        let skip = Skip {
            batch,
            subject,
            outcome: Outcome::Skip,
            at: self.outbox.now(),
            devices: Vec::new(),
        };
        let reason = "it skipped for want of memory, beside other tests on its device";
        self.outbox.record(skip.withdrawal(reason.into()));
        self.skips.add_withdrawn(skip);
    }

    fn verifies_skips_of(&self, batch: &BatchId) -> bool {
        self.settings.purpose == RunPurpose::Verdict && !self.queue.unit(batch.index).is_borrowed
    }

    /// Records a result that no process has given.
    pub(super) fn record_status(
        &mut self,
        slot: SlotId,
        batch: &BatchId,
        subject: Subject,
        status: Status,
        reason: String,
    ) {
        let attempt = Attempt {
            report: Report::with_status(status, reason),
            ..Attempt::default()
        };
        let judged = self.judge(batch, subject, attempt);
        self.record_result(slot, judged, false);
    }

    pub(super) fn record_not_run(
        &mut self,
        slot: SlotId,
        batch: &BatchId,
        subject: Subject,
        reason: String,
    ) {
        if batch.options.is_exit_check() && subject.is_test() {
            self.fail_exit_check(slot, batch, &reason);
        } else {
            self.record_status(slot, batch, subject, Status::NotRun, reason);
        }
    }

    /// Leaves the unit `not-run` beside its tests' results.
    pub(super) fn fail_exit_check(&mut self, slot: SlotId, batch: &BatchId, why: &str) {
        let reason = format!("its tests were not seen to leave their process a clean exit: {why}");
        self.record_status(slot, batch, Subject::Outside, Status::NotRun, reason);
    }

    /// Doubts a result that a dead device could have caused, until its devices are proved good.
    pub(super) fn add_skip(
        &mut self,
        slot: SlotId,
        batch: &BatchId,
        subject: Subject,
        outcome: Outcome,
    ) {
        let devices = self.placement.devices_of(slot);
        if devices.is_empty() || !self.verifies_skips_of(batch) {
            return;
        }
        let skip = Skip {
            batch: batch.clone(),
            subject,
            outcome,
            at: self.outbox.now(),
            devices,
        };
        let occupancy = &self.placement.occupancy;
        let promised = self.settings.devices.len() + self.settings.bad_devices;
        let seen = skip.devices.len();
        if occupancy.sees_every_device(slot) && seen < promised {
            // No further attempt could prove it.
            let reason = format!("it gave `{outcome}` with only {seen} of its {promised} devices");
            if batch.options.is_exit_check() {
                self.fail_exit_check(slot, batch, &reason);
            } else {
                self.results
                    .record_gap(skip.withdrawal(reason), &mut self.outbox);
            }
        } else if let Some(&retired) = skip
            .devices
            .iter()
            .find(|device| occupancy.is_retired(**device))
        {
            self.withdraw(skip, retired);
        } else {
            self.skips.add_unconfirmed(skip);
        }
    }

    /// Takes back what a bad `device` has given, to run it again.
    fn withdraw(&mut self, skip: Skip, device: DeviceIndex) {
        // What a test gives in an exit check was never recorded.
        if !skip.batch.options.is_exit_check() {
            let id = self.placement.device_id(device);
            let reason = format!(
                "it gave `{}` on device {id}, which turned out bad",
                skip.outcome
            );
            self.outbox.record(skip.withdrawal(reason));
        }
        self.skips.add_withdrawn(skip);
    }

    /// `slot` is the one whose trouble calls for the probe, if any.
    pub(super) fn order_probe(&mut self, device: DeviceIndex, slot: Option<SlotId>) {
        let occupancy = &self.placement.occupancy;
        self.outbox.push(Effect::Probe(ProbeOrder {
            device,
            slot,
            has_neighbours: slot.is_some_and(|slot| occupancy.is_used_by_others(slot, device)),
            ordered_at: self.outbox.now(),
        }));
    }

    /// Orders a probe of each device that has unconfirmed skips, and says how many that is.
    pub(super) fn probe_devices_with_skips(&mut self) -> usize {
        let devices = self.skips.devices_to_confirm();
        for device in &devices {
            self.order_probe(*device, None);
        }
        devices.len()
    }

    pub(super) fn take_probe_answer(
        &mut self,
        order: ProbeOrder,
        answer: Result<ProbePassed, Failure>,
    ) {
        match answer {
            Ok(ProbePassed::AtOnce) => self.skips.confirm(order.device, order.ordered_at),
            Ok(ProbePassed::AfterRecovery) => {
                for skip in self.skips.take_doubtful(order.device) {
                    self.withdraw(skip, order.device);
                }
                self.skips.confirm(order.device, order.ordered_at);
            }
            // A probe that was cut short says nothing.
            Err(_) if self.outbox.is_stopping() => {}
            // Neighbours may be holding all the memory of a device that is fine.
            Err(failure) if failure.health == Health::OutOfMemory && order.has_neighbours => {}
            Err(failure) => self.retire(order.device, &failure),
        }
    }

    fn retire(&mut self, device: DeviceIndex, failure: &Failure) {
        if !self.placement.occupancy.retire(device) {
            return;
        }
        let id = self.placement.device_id(device);
        let text = format!("device {id} was retired, since its probe says {failure}");
        if self.placement.occupancy.devices_in_service() == 0 {
            self.outbox.stop(format!("no device is left: {text}"));
        }
        self.outbox.note(NoteKind::Device, text);
        for skip in self.skips.take_unconfirmed(device) {
            self.withdraw(skip, device);
        }
        self.outbox.wake_slots();
    }

    /// Queues what is still unverified once every worker has gone, and says whether there is any.
    pub(super) fn plan_verification(&mut self) -> bool {
        for ((unit, options), mut tests) in self.skips.take_withdrawn() {
            if tests.remove(&Subject::Outside) {
                self.queue.list_again(unit, options);
            }
            if !tests.is_empty() {
                let tests = self.queue.unit(unit).in_listed_order(tests);
                self.queue.reopen(unit, Batch::new(options, tests));
            }
        }
        self.queue.line_up();
        // Exit checks come last, since a red result makes them needless.
        if self.queue.is_finished() && !self.results.has_red() {
            self.plan_exit_checks();
            self.queue.line_up();
        }
        !self.queue.is_finished()
    }

    fn plan_exit_checks(&mut self) {
        let mut count = 0;
        for (batch, tests) in self.exits.take_unverified() {
            let round = MOST_EXIT_CHECKS;
            if batch.options.purpose == (Purpose::ExitCheck { round }) {
                let why = format!("they went wrong {MOST_EXIT_CHECKS} times more");
                self.fail_exit_check(SlotId(0), &batch, &why);
                continue;
            }
            count += tests.len();
            let check = Batch::new(batch.options.for_exit_check(), tests);
            self.queue.reopen(batch.index, check);
        }
        if count > 0 {
            let tests = text::counted(count, "test");
            let text = format!(
                "running {tests} again to see a clean exit, since an expected or retried failure hid their process's exit status"
            );
            self.outbox.note(NoteKind::ExitCheck, text);
        }
    }
}
