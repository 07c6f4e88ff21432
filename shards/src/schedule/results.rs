//! Takes in attempts: has each one judged, records it, and plans any retry.

use std::time::Duration;

use shardwatch_reports::record::{Finished, Record};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Report, Status, Subject, TestName};
use shardwatch_watchdog::Termination;

use super::occupancy::Standing;
use super::pass::{Neighbours, Owner, UnitIndex};
use super::slot::Serving;
use super::state::{Schedule, rounded_seconds};
use crate::protocol::{Conclusion, Effect, SlotId};
use crate::verdict::{self, Attempt, Judgement, OomKill, TroubleKind};

const IN_AN_AUDIT: &str = "(its tests ran again, without a failure that is not red)\n";

impl Schedule<'_> {
    pub(super) fn note_matched_rules(&mut self, unit: UnitIndex, name: Option<&TestName>) {
        for rule in self.rules_for(unit, name).matched {
            if self.matched_rules.insert(rule) {
                self.record(Record::Matched { rule });
            }
        }
    }

    /// Takes in an attempt that the slot's process has made for a request, and returns its outcome.
    pub(super) fn take_attempt(
        &mut self,
        slot: SlotId,
        serving: &mut Serving,
        test: Option<usize>,
        mut attempt: Attempt,
        duration: Duration,
    ) -> Outcome {
        let subject = serving.subject(test);
        let owner = &serving.owner;
        attempt.seconds = rounded_seconds(duration);
        attempt.oom_kill = self.oom_kill_in(slot, &attempt);
        attempt.had_proved_device = !self.settings.devices.is_empty();
        if owner.terms.is_audit() {
            attempt.output.insert_str(0, IN_AN_AUDIT);
        }
        if attempt.report.status == Status::NotRun
            && let Some(ban) = self.strikes.explain_ban(&attempt.report.reason)
        {
            attempt.report.reason = ban;
        }
        let judgement = self.judge(owner, &subject, &attempt);
        if judgement.outcome.is_red() {
            attempt.before = self.earlier_work(slot);
        }
        if let Some(name) = subject.name()
            && judgement.outcome.ran()
        {
            self.count_test(slot, owner.index, name);
        }
        if judgement.outcome.passed() && subject.is_test() {
            self.history
                .take_pass(&owner.unit, subject.name(), attempt.seconds);
        }
        serving.is_poisoned |= judgement.happened.poisons_process();
        match test {
            Some(position) => {
                serving.finished.insert(position);
            }
            None => serving.outside = Some(format!("{}, {}", judgement.outcome, judgement.message)),
        }
        if attempt.trouble.is_some() || judgement.happened.poisons_process() || !subject.is_test() {
            let blamed = if subject.is_test() {
                None
            } else {
                self.blame_held(slot, &mut attempt)
            };
            return blamed
                .unwrap_or_else(|| self.settle_as(slot, owner, subject, attempt, judgement));
        }
        let outcome = judgement.outcome;
        if let Some(attempt) = self.hold_back(slot, owner, &subject, attempt) {
            self.settle_as(slot, owner, subject, attempt, judgement);
        }
        outcome
    }

    /// Judges an attempt of the slot's process for good, and returns its outcome.
    pub(super) fn settle(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: Subject,
        attempt: Attempt,
    ) -> Outcome {
        let judgement = self.judge(owner, &subject, &attempt);
        self.settle_as(slot, owner, subject, attempt, judgement)
    }

    fn settle_as(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: Subject,
        attempt: Attempt,
        judgement: Judgement,
    ) -> Outcome {
        if judgement.happened.casts_doubt_on_device() {
            self.doubt_device(slot);
        }
        if let Some(process) = &mut self.slots[slot.0].process {
            let failure_sets_status = self.settings.failure_sets_exit_status;
            process.unproved.add(
                owner,
                &subject,
                &attempt,
                judgement.happened,
                failure_sets_status,
            );
        }
        if attempt.trouble.is_some() || !attempt.report.status.lets_process_succeed() {
            self.unexplained_ends.remove(&owner.index);
        }
        let outcome = judgement.outcome;
        if owner.terms.is_audit() && subject.is_test() {
            self.take_audited_test(slot, owner, subject, attempt, judgement);
        } else {
            self.record_result(slot, owner, subject, attempt, judgement);
        }
        outcome
    }

    /// Whether the kernel's OOM killer is to blame. Its counter does not say whom it killed.
    fn oom_kill_in(&mut self, slot: SlotId, attempt: &Attempt) -> OomKill {
        let was_killed = attempt
            .termination()
            .is_some_and(Termination::is_outright_kill);
        let failed_alone = attempt.trouble.is_none() && !self.occupancy.had_company(slot);
        match std::mem::take(&mut self.slot(slot).saw_oom_kill) {
            true if was_killed || failed_alone => OomKill::Here,
            true => OomKill::Somewhere,
            false => OomKill::None,
        }
    }

    pub(super) fn judge(&self, owner: &Owner, subject: &Subject, attempt: &Attempt) -> Judgement {
        let rules = &self.lane.rules;
        verdict::judge(
            attempt,
            &self.rules_for(owner.index, subject.name()).expect,
            rules,
        )
    }

    pub(super) fn record_not_run(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: Subject,
        reason: String,
    ) {
        if owner.terms.is_audit() && subject.is_test() {
            return self.fail_audit(slot, owner, &reason);
        }
        let attempt = Attempt {
            report: Report::with_status(Status::NotRun, reason),
            ..Attempt::default()
        };
        let judgement = self.judge(owner, &subject, &attempt);
        self.record_result(slot, owner, subject, attempt, judgement);
    }

    pub(super) fn record_result(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        subject: Subject,
        attempt: Attempt,
        judgement: Judgement,
    ) {
        let follows_red = subject.is_test() && owner.terms.retry.is_some();
        let outcome = if follows_red && judgement.outcome.passed() {
            Outcome::Flaky
        } else {
            judgement.outcome
        };
        let retrying = outcome.is_red()
            && !self.is_halted
            && self.plan_retry(slot, owner, &subject, &attempt, judgement.happened);
        // Only a pass clears a red result, so a retry that skips leaves it standing.
        let stays_red = (outcome.is_red() && !retrying)
            || (follows_red && outcome.allows_green() && outcome != Outcome::Flaky);
        let key = (owner.index, owner.terms.sample, subject.clone());
        // Several processes may each have trouble outside a unit's tests, which is one result.
        let is_counted = !subject.is_test() && self.red.contains(&key);
        if outcome.is_red() {
            self.red.insert(key);
        } else if outcome == Outcome::Flaky {
            self.red.remove(&key);
        }
        let unit = self.queue.unit(owner.index);
        let is_borrowed = unit.is_borrowed;
        if unit.ties().is_some() && !outcome.allows_green() {
            self.unsuccessful.insert(owner.unit.clone());
        } else if outcome == Outcome::Flaky {
            self.unsuccessful.remove(&owner.unit);
        }
        if is_borrowed && outcome.allows_green() && outcome != Outcome::Flaky {
            return;
        }
        let mut finished = Finished {
            at: self.journal_time(),
            slot: slot.0,
            name: subject.name().map(ToString::to_string),
            seconds: attempt.seconds,
            sample: owner.terms.sample,
            device: self.device_label(slot),
            ending: attempt.ending(),
            had_company: outcome.is_red()
                && (attempt.before.test_count > 0 || !attempt.before.units.is_empty()),
            ..Finished::of_unit(&owner.unit, outcome, &judgement.message)
        };
        if is_borrowed {
            finished.name = Some(std::mem::replace(
                &mut finished.unit,
                self.settings.session_unit.into(),
            ));
        }
        let stop_reason = (stays_red && self.settings.fail_fast)
            .then(|| format!("--fail-fast after {}", text::shorten(&finished.id(), 200)));
        let may_have_lacked_a_device = attempt.may_have_lacked_a_device(outcome);
        self.effects.push(Effect::Conclude(Box::new(Conclusion {
            finished,
            attempt,
            retrying,
        })));
        if let Some(reason) = stop_reason {
            self.stop(reason);
        }
        self.has_gap |= outcome == Outcome::NotRun;
        if stays_red && !is_counted {
            self.count_failure(owner.index);
        }
        if stays_red && outcome.is_red() {
            self.take_lasting_red(slot, subject);
        } else if may_have_lacked_a_device {
            self.add_skip(slot, owner, subject, outcome);
        }
    }

    /// Notes a red result that no retry is planned for.
    fn take_lasting_red(&mut self, slot: SlotId, subject: Subject) {
        let is_in_doubt = self.occupancy.standing(slot) != Standing::Trusted;
        let state = self.slot(slot);
        if let Some(process) = &mut state.process {
            process.had_red = true;
        }
        if let Some(job) = &mut state.job
            && is_in_doubt
            && subject.is_test()
        {
            job.doubtful.push(subject);
        }
    }

    /// Plans another attempt at a red test if it is due one, and says whether it is.
    fn plan_retry(
        &mut self,
        slot: SlotId,
        owner: &Owner,
        test: &Subject,
        attempt: &Attempt,
        happened: Outcome,
    ) -> bool {
        let terms = owner.terms;
        // `max-memory` is a limit for one worker, so its neighbours have no part in passing it.
        let broke_own_limit = attempt
            .trouble
            .as_ref()
            .is_some_and(|trouble| matches!(trouble.kind, TroubleKind::Breach(_)));
        let is_only_oom = happened == Outcome::Oom
            && !verdict::has_failed_an_assertion(attempt, &self.lane.rules);
        let may_be_the_neighbours = is_only_oom
            && !broke_own_limit
            && terms.neighbours == Neighbours::Any
            && self.occupancy.had_neighbours(slot);
        let retry_terms = if !test.is_test() {
            return false;
        } else if may_be_the_neighbours {
            terms.for_free_retry(Neighbours::NoneOnItsDevices(1))
        } else if is_only_oom && self.may_have_inherited_memory(slot) {
            terms.for_free_retry(terms.neighbours)
        } else if terms.retries_used() < self.rules_for(owner.index, test.name()).retries {
            terms.for_counted_retry()
        } else {
            return false;
        };
        self.queue.retry(owner.index, test.clone(), retry_terms);
        true
    }
}
