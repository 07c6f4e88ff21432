//! Runs what a green verdict needs beyond the tests: withdrawn skips again, and audits.

use shardwatch_reports::record::{NoteKind, Phase, Record, test_id};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Problem, Report, Subject};
use shardwatch_watchdog::Termination;

use super::audits::MOST_AUDITS;
use super::pass::{Owner, Pass, UnitIndex};
use super::skips::Skip;
use super::state::Schedule;
use crate::protocol::{DeviceIndex, SlotId};
use crate::verdict::{Attempt, Judgement};

impl Schedule<'_> {
    /// Holds a result that a dead device could have caused until its devices are proved good.
    pub(super) fn add_skip(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: Subject,
        outcome: Outcome,
    ) {
        let devices = self.devices_of(slot);
        if devices.is_empty()
            || !self.settings.proves_green
            || self.queue.unit(owner.index).is_borrowed
        {
            return;
        }
        let promised = self.settings.devices.len() + self.settings.bad_devices;
        if self.occupancy.sees_every_device(slot) && devices.len() < promised {
            let seen = devices.len();
            let reason = format!("it gave `{outcome}` with only {seen} of its {promised} devices");
            return self.withdraw_for_good(slot, owner, &subject, reason);
        }
        let retired = devices
            .iter()
            .copied()
            .find(|device| self.occupancy.is_retired(*device));
        let skip = Skip {
            owner: owner.clone(),
            subject,
            outcome,
            at: self.now,
            devices,
        };
        match retired {
            Some(device) => self.withdraw(skip, device),
            None => self.skips.add_unconfirmed(skip),
        }
    }

    /// Takes back a result that no further attempt could prove.
    fn withdraw_for_good(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: &Subject,
        reason: String,
    ) {
        if owner.terms.is_audit() {
            return self.fail_audit(slot, owner, &reason);
        }
        self.has_gap = true;
        self.record_withdrawal(owner, subject, reason);
    }

    fn record_withdrawal(&mut self, owner: &Owner, subject: &Subject, reason: String) {
        self.record(Record::Withdrawn {
            unit: owner.unit.to_string(),
            name: subject.name().map(ToString::to_string),
            sample: owner.terms.sample,
            reason,
        });
    }

    /// Takes back what a device that has been retired gave since its last good probe.
    pub(super) fn withdraw_skips(&mut self, device: DeviceIndex) {
        for skip in self.skips.take_unconfirmed(device) {
            self.withdraw(skip, device);
        }
    }

    pub(super) fn withdraw(&mut self, skip: Skip, device: DeviceIndex) {
        // What a test gives in an audit was never recorded.
        if !skip.owner.terms.is_audit() {
            let reason = format!(
                "it gave `{}` on device {}, which turned out bad",
                skip.outcome,
                self.device_id(device)
            );
            self.record_withdrawal(&skip.owner, &skip.subject, reason);
        }
        self.skips.add_withdrawn(skip);
    }

    /// Orders a probe of each device that has unconfirmed skips, and says how many that is.
    pub(super) fn probe_devices_with_skips(&mut self) -> usize {
        let devices = self.skips.devices_to_confirm();
        for device in &devices {
            self.order_probe(*device, None);
        }
        devices.len()
    }

    /// Keeps the failing end of a process whose tests are about to run again, one by one.
    pub(super) fn keep_unexplained_end(
        &mut self,
        owner: &Owner,
        termination: Termination,
        output: String,
    ) {
        if termination == Termination::SUCCESS {
            return;
        }
        let message = format!("its tests pass one by one, but together it {termination}");
        let attempt = Attempt {
            report: Report::failed(Problem::new(Phase::Exit, message)),
            output,
            ..Attempt::default()
        };
        self.unexplained_ends
            .insert(owner.index, (owner.clone(), attempt));
    }

    /// For a unit that has no more to run.
    pub(super) fn record_unexplained_end(&mut self, slot: SlotId, unit: UnitIndex) {
        if let Some((owner, attempt)) = self.unexplained_ends.remove(&unit) {
            self.settle(slot, &owner, Subject::Outside, attempt);
        }
    }

    /// Queues what is still unproved once every worker has gone, and says whether there is any.
    pub(super) fn plan_what_green_needs(&mut self) -> bool {
        for ((unit, terms), mut tests) in self.skips.take_withdrawn() {
            if tests.remove(&Subject::Outside) {
                self.queue.list_again(unit, terms.sample);
            }
            if !tests.is_empty() {
                let tests = self.queue.unit(unit).in_listed_order(tests);
                self.queue.reopen(unit, Pass::new(terms, tests));
            }
        }
        self.queue.line_up();
        // Audits come last, since a red result makes them needless.
        if self.queue.is_finished() && self.red.is_empty() {
            self.plan_audits();
            self.queue.line_up();
        }
        !self.queue.is_finished()
    }

    fn plan_audits(&mut self) {
        let mut count = 0;
        for (owner, tests) in std::mem::take(&mut self.unproved)
            .into_iter()
            .flat_map(|process| process.into_batches())
        {
            if owner.terms.audit == MOST_AUDITS {
                self.fail_audit(
                    SlotId(0),
                    &owner,
                    &format!("its tests went wrong {MOST_AUDITS} times more"),
                );
                continue;
            }
            count += tests.len();
            self.queue
                .reopen(owner.index, Pass::new(owner.terms.for_audit(), tests));
        }
        if count > 0 {
            let tests = text::counted(count, "test");
            let text = format!(
                "a failure that is not red may hide another; running {tests} again without it"
            );
            self.note(NoteKind::Audit, text);
        }
    }

    /// Takes in a test that ran in an audit. It has its result already.
    pub(super) fn take_audited_test(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        test: Subject,
        attempt: Attempt,
        judgement: Judgement,
    ) {
        let Judgement {
            outcome, message, ..
        } = judgement;
        if outcome == Outcome::NotRun && !self.is_stopping {
            self.fail_audit(slot, owner, &message);
        } else if outcome.is_red() && attempt.went_wrong_in_teardown() {
            // The test's own teardown was fine before. Now it comes last, and so ends what the
            // tests share.
            let judgement = self.judge(owner, &Subject::Outside, &attempt);
            self.record_result(slot, owner, Subject::Outside, attempt, judgement);
        } else if outcome.is_red() {
            let id = test_id(&owner.unit, test.name().map(|name| &**name));
            let text = format!(
                "{id} keeps its first result, but when run again it gave {outcome}: {message}"
            );
            self.note(NoteKind::Audit, text);
        } else if attempt.may_have_lacked_a_device(outcome) {
            self.add_skip(slot, owner, test, outcome);
        }
    }

    /// Leaves the unit `not-run` beside its tests' results, because its audit cannot be finished.
    pub(super) fn fail_audit(&mut self, slot: SlotId, owner: &Owner, why: &str) {
        let reason =
            format!("a failure that is not red may hide another, which cannot be ruled out: {why}");
        self.record_not_run(slot, owner, Subject::Outside, reason);
    }
}
