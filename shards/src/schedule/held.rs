//! Holds a good result back while its process's exit may yet turn it into a failure.
//!
//! A checker such as valgrind prints a finding in the test that caused it, lets the test pass, and
//! makes the process fail at its exit. Under `isolation = "test"`, all trouble at the exit is the
//! test's.

use shardwatch_reports::Outcome;
use shardwatch_reports::record::{NoteKind, Phase, test_id};
use shardwatch_runners::sanitizers::{self, Checker, Finding};
use shardwatch_runners::{Isolation, Subject};

use super::pass::Owner;
use super::slot::Held;
use super::state::Schedule;
use crate::protocol::SlotId;
use crate::verdict::Attempt;

impl Schedule<'_> {
    /// Returns the attempt unless it is held back. It has not harmed its process.
    pub(super) fn hold_back(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: &Subject,
        attempt: Attempt,
    ) -> Option<Attempt> {
        if !subject.is_test()
            || owner.terms.is_audit()
            || !attempt.report.status.lets_process_succeed()
        {
            return Some(attempt);
        }
        let finding = sanitizers::find(&attempt.output);
        let may_fail_later = finding
            .as_ref()
            .is_some_and(|finding| !self.harmless_checkers.contains(&finding.checker));
        // A whole unit's result comes from its exit.
        let awaits_exit =
            subject.name().is_some() && (may_fail_later || self.exit_belongs_to_test());
        if let (true, Some(process)) = (awaits_exit, &mut self.slots[slot.0].process) {
            process.held.push(Held {
                owner: owner.clone(),
                subject: subject.clone(),
                attempt,
                finding,
            });
            return None;
        }
        self.note_finding(owner, subject, finding);
        Some(attempt)
    }

    /// A warm process runs a session's worth of hooks at its exit, which are no test's.
    fn exit_belongs_to_test(&self) -> bool {
        self.lane.suite.isolation == Isolation::Test && self.settings.failure_sets_exit_status
    }

    fn note_finding(&mut self, owner: &Owner, subject: &Subject, finding: Option<Finding>) {
        if let Some(finding) = finding {
            let id = test_id(&owner.unit, subject.name().map(|name| &**name));
            self.note(
                NoteKind::Sanitizer,
                format!("{id} did not fail for it, but had {}", finding.headline),
            );
        }
    }

    fn take_held(&mut self, slot: SlotId) -> Vec<Held> {
        let process = self.slot(slot).process.as_mut();
        process
            .map(|process| std::mem::take(&mut process.held))
            .unwrap_or_default()
    }

    /// Takes in what went wrong outside any test. Returns the outcome if held tests account for it.
    pub(super) fn blame_held(&mut self, slot: SlotId, outside: &mut Attempt) -> Option<Outcome> {
        let is_at_exit = outside
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.phase == Phase::Exit);
        if self.exit_belongs_to_test() && (is_at_exit || !outside.report.problems.is_empty()) {
            let mut held = self.take_held(slot).pop()?;
            held.attempt.absorb(std::mem::take(outside));
            return Some(self.settle(slot, &held.owner, held.subject, held.attempt));
        }
        let termination = outside.termination().filter(|_| is_at_exit)?;
        let is_guilty = |held: &mut Held| {
            held.finding.as_ref().is_some_and(|finding| {
                let is_plausible = finding.checker != Checker::UndefinedBehavior
                    || held.owner.terms.is_second_look;
                is_plausible && finding.explains(termination)
            })
        };
        let guilty: Vec<_> = self
            .slot(slot)
            .process
            .as_mut()?
            .held
            .extract_if(.., is_guilty)
            .collect();
        let mut outcome = None;
        for mut held in guilty {
            held.attempt.has_failed_its_process = true;
            outcome = Some(self.settle(slot, &held.owner, held.subject, held.attempt));
        }
        outcome.filter(|_| sanitizers::find(&outside.output).is_none())
    }

    /// The process has exited with status 0, so what was held back stands.
    pub(super) fn clear_held(&mut self, slot: SlotId) {
        for held in self.take_held(slot) {
            self.harmless_checkers
                .extend(held.finding.as_ref().map(|finding| finding.checker));
            self.let_stand(slot, held);
        }
    }

    /// The process has gone with no word on what was held back. A test with a finding runs once more,
    /// with no other to cloud the exit status.
    pub(super) fn look_again_at_held(&mut self, slot: SlotId) {
        for held in self.take_held(slot) {
            if held.finding.is_none() || held.owner.terms.is_second_look || self.is_winding_up() {
                self.let_stand(slot, held);
            } else {
                self.queue.retry(
                    held.owner.index,
                    held.subject,
                    held.owner.terms.for_second_look(),
                );
            }
        }
    }

    fn let_stand(&mut self, slot: SlotId, held: Held) {
        self.note_finding(&held.owner, &held.subject, held.finding);
        self.settle(slot, &held.owner, held.subject, held.attempt);
    }
}
