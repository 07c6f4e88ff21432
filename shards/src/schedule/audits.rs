//! Remembers which tests a process's exit has yet to prove.
//!
//! A sanitizer or a leak check speaks through the exit status. But a process that had a failing
//! test exits 1 anyway, and one that hung or crashed never gets there. If that failure is red, so
//! is the lane. If it was expected, refused or cleared by a retry, the process's other tests are
//! run once more without it. That is an audit.

use shardwatch_reports::Outcome;
use shardwatch_runners::{Status, Subject};

use super::pass::{Owner, UnitIndex};
use crate::verdict::Attempt;

/// An audit in which a test fails needs an audit of its own. After this many, the unit is
/// `not-run`.
pub(super) const MOST_AUDITS: usize = 4;

/// The tests that one process ran without spoiling its exit status.
#[derive(Default)]
pub(super) struct Unproved {
    /// Tests that ran one after another in one pass.
    batches: Vec<(Owner, Vec<Subject>)>,
    /// Units with trouble outside their tests. It has a result of its own, and an audit would only
    /// repeat it.
    blamed: Vec<UnitIndex>,
    /// A test went wrong in its teardown. That may have been a check on all the tests that share a
    /// fixture with it, so a clean exit proves nothing about them.
    had_teardown_trouble: bool,
}

impl Unproved {
    /// Takes note of an attempt. `failure_sets_status` is what the runner says of itself.
    pub(super) fn add(
        &mut self,
        owner: &Owner,
        subject: &Subject,
        attempt: &Attempt,
        happened: Outcome,
        failure_sets_status: bool,
    ) {
        let status = attempt.report.status;
        let was_lost =
            attempt.trouble.is_some() || status == Status::NotRun || happened.poisons_process();
        let has_failed = !status.lets_process_succeed();
        if *subject == Subject::WholeUnit {
            // Its result is its process's exit.
        } else if !subject.is_test() {
            if was_lost || has_failed {
                self.blamed.push(owner.index);
            }
        } else if attempt.went_wrong_in_teardown() {
            self.had_teardown_trouble = true;
        } else if !(was_lost
            || attempt.has_failed_its_process
            || (has_failed && failure_sets_status))
        {
            match self.batches.last_mut() {
                Some((last, tests)) if last == owner => tests.push(subject.clone()),
                _ => self.batches.push((owner.clone(), vec![subject.clone()])),
            }
        }
    }

    /// The process has exited with status 0.
    pub(super) fn take_clean_exit(&mut self) {
        if !self.had_teardown_trouble {
            self.batches.clear();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The tests to audit, by the pass that they ran in.
    pub(super) fn into_batches(mut self) -> Vec<(Owner, Vec<Subject>)> {
        self.batches
            .retain(|(owner, _)| !self.blamed.contains(&owner.index));
        self.batches
    }
}
