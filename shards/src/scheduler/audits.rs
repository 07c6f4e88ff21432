//! Finds out what a process's exit status would have been, where a failure hid it.
//!
//! A sanitizer or a leak check speaks through the exit status. But a process that had a failing
//! test exits 1 anyway, and one that hung or crashed never gets there. If that failure is red, so
//! is the lane. If it was expected, refused or cleared by a retry, the process's other tests are
//! run once more without it. That is an audit, and only what happens outside its tests is recorded.

use shardwatch_reports::record::test_id;
use shardwatch_reports::{Outcome, text};

use super::queue::{Neighbours, Pass};
use super::state::{Owner, State};
use crate::runners::{Name, Report, Status};
use crate::verdict::{self, Attempt, Judgement};

/// An audit in which a test fails needs an audit of its own. After this many, the exit status stays
/// unknown.
const MOST_AUDITS: usize = 4;

/// The tests that one process ran without trouble. They are proved when it exits cleanly.
#[derive(Default)]
pub(super) struct Unproved {
    batches: Vec<Batch>,
    /// Units with trouble outside their tests. It has a result of its own, and an audit would only
    /// repeat it.
    blamed: Vec<usize>,
    /// A test went wrong in its teardown. That may have been a check on all the tests that share a fixture with it,
    /// so a clean exit proves nothing about them.
    pub had_teardown_trouble: bool,
}

/// Tests that ran one after another in one unit.
struct Batch {
    owner: Owner,
    tests: Vec<Name>,
}

impl Unproved {
    /// Takes note of an attempt at `test`, or with `None` at what lies outside any test.
    pub(super) fn add(&mut self, owner: &Owner, test: Option<Name>, had_trouble: bool) {
        match (test, self.batches.last_mut()) {
            (None, _) if had_trouble => self.blamed.push(owner.index),
            (None, _) => {}
            (Some(_), _) if had_trouble => {}
            (Some(test), Some(batch)) if batch.owner == *owner => batch.tests.push(test),
            (Some(test), _) => self.batches.push(Batch {
                owner: owner.clone(),
                tests: vec![test],
            }),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }
}

impl State<'_> {
    /// Plans the audits that are needed, unless the lane is red anyway.
    pub(super) fn plan_audits(&mut self) {
        let processes = std::mem::take(&mut self.unproved);
        if !self.red.is_empty() {
            return;
        }
        let mut count = 0;
        for Unproved {
            batches, blamed, ..
        } in processes
        {
            for Batch { owner, tests } in batches
                .into_iter()
                .filter(|batch| !blamed.contains(&batch.owner.index))
            {
                if owner.audit == MOST_AUDITS {
                    self.audit_failed(
                        0,
                        &owner,
                        &format!("its tests went wrong {MOST_AUDITS} times more"),
                    );
                    continue;
                }
                count += tests.len();
                let company = if owner.company == Neighbours::Alone {
                    Neighbours::Alone
                } else {
                    Neighbours::Any
                };
                let pass = Pass::new(owner.sample, company, tests);
                self.queue.reopen(
                    owner.index,
                    Pass {
                        audit: owner.audit + 1,
                        ..pass
                    },
                );
            }
        }
        if count > 0 {
            let tests = text::counted(count, "test");
            self.note(
                "audit",
                format!(
                    "a failure that is not red may hide another; running {tests} again without it"
                ),
            );
        }
    }

    /// Judges a test that ran in an audit. It has its result already.
    pub(super) fn finish_in_audit(
        &mut self,
        slot: usize,
        owner: &Owner,
        test: Name,
        attempt: Attempt,
    ) -> Judgement {
        let lane = self.setting.lane;
        let judgement = verdict::judge(&attempt, &lane.rules(&owner.name, test.as_deref()), lane);
        self.doubt_after(slot, judgement.happened);
        if judgement.happened == Outcome::NotRun && self.setting.stop.get().is_none() {
            self.audit_failed(slot, owner, &judgement.message);
        } else if judgement.outcome.is_red() && attempt.went_wrong_in_teardown() {
            // The test's own teardown was fine before. Now it comes last, and so ends what the tests share.
            self.finish(slot, owner, None, attempt);
        } else if judgement.outcome.is_red() {
            let id = test_id(&owner.name, test.as_deref());
            let what = format!("{}: {}", judgement.outcome, judgement.message);
            self.note(
                "audit",
                format!("{id} keeps its first result, but when run again it gave {what}"),
            );
        } else if attempt.may_have_lacked_a_device(judgement.outcome) {
            self.add_skip(slot, owner, Some(test), judgement.outcome);
        }
        judgement
    }

    /// Leaves the unit `not-run` beside its tests' results, because its audit cannot be finished.
    pub(super) fn audit_failed(&mut self, slot: usize, owner: &Owner, why: &str) {
        let reason =
            format!("a failure that is not red may hide another, which cannot be ruled out: {why}");
        let attempt = Attempt {
            report: Report::with_status(Status::NotRun, reason),
            ..Attempt::default()
        };
        self.finish(slot, owner, None, attempt);
    }
}
