//! Remembers which tests have yet to be seen to leave their process a clean exit.
//!
//! A sanitizer or a leak check speaks through the exit status. But a process that had a failing
//! test exits 1 anyway, and one that hung or crashed never gets there. If that failure is red, so
//! is the lane. If it was expected, refused or cleared by a retry, the process's other tests are
//! run once more without it. That is an exit check.

use std::collections::{HashMap, HashSet};

use shardwatch_reports::record::Phase;
use shardwatch_runners::sanitizers::Checker;
use shardwatch_runners::{Problem, Report, Status, Subject};
use shardwatch_watchdog::Termination;

use crate::schedule::queue::{BatchId, UnitIndex};
use crate::schedule::results::Judged;
use crate::verdict::Attempt;

/// An exit check in which a test fails needs one of its own. After this many, the unit is
/// `not-run`.
pub(crate) const MOST_EXIT_CHECKS: usize = 4;

/// What the run's exits have shown, and have not.
#[derive(Default)]
pub(crate) struct Exits {
    /// The tests of processes that did not exit cleanly, by the batch that they ran in.
    unverified: Vec<(BatchId, Vec<Subject>)>,
    /// By unit: the failing end of a process whose tests could not be followed, until a failure of
    /// one of them explains it.
    unexplained_ends: HashMap<UnitIndex, (BatchId, Attempt)>,
    /// Hangs and crashes that could not be laid on any one test, until one of their tests goes
    /// wrong in a process of its own.
    unattributed: Vec<Unattributed>,
    /// The checkers whose findings have been seen to let a process succeed.
    harmless_checkers: HashSet<Checker>,
}

pub(crate) struct Unattributed {
    pub batch: BatchId,
    pub attempt: Attempt,
    /// The tests that had no result yet.
    pub suspects: HashSet<Subject>,
}

impl Exits {
    pub(crate) fn add_unattributed(&mut self, trouble: Unattributed) {
        self.unattributed.push(trouble);
    }

    /// The `test` has hung, crashed or given no result.
    pub(crate) fn attribute_to(&mut self, unit: UnitIndex, test: &Subject) {
        self.unattributed
            .retain(|trouble| trouble.batch.index != unit || !trouble.suspects.contains(test));
    }

    pub(crate) fn take_unattributed(&mut self, unit: UnitIndex) -> Vec<Unattributed> {
        let is_its = |trouble: &mut Unattributed| trouble.batch.index == unit;
        self.unattributed.extract_if(.., is_its).collect()
    }

    pub(crate) fn add_unverified(&mut self, process: UnverifiedExit) {
        let batches = process.batches.into_iter();
        self.unverified
            .extend(batches.filter(|(batch, _)| !process.blamed.contains(&batch.index)));
    }

    pub(crate) fn take_unverified(&mut self) -> Vec<(BatchId, Vec<Subject>)> {
        std::mem::take(&mut self.unverified)
    }

    /// Keeps the end of a process whose tests are about to run again one by one, if it has failed.
    pub(crate) fn add_unfollowed_end(
        &mut self,
        batch: &BatchId,
        termination: &Termination,
        output: String,
    ) {
        if *termination == Termination::SUCCESS {
            return;
        }
        let message = format!("its tests pass one by one, but together it {termination}");
        let attempt = Attempt::of(
            Report::failed(Problem::new(Phase::Exit, message)),
            output,
            0.0,
        );
        self.unexplained_ends
            .insert(batch.index, (batch.clone(), attempt));
    }

    pub(crate) fn take_unexplained_end(&mut self, unit: UnitIndex) -> Option<(BatchId, Attempt)> {
        self.unexplained_ends.remove(&unit)
    }

    pub(crate) fn add_harmless(&mut self, checker: Checker) {
        self.harmless_checkers.insert(checker);
    }

    /// Whether a process may yet fail for a finding of this checker's.
    pub(crate) fn may_fail_for(&self, checker: Checker) -> bool {
        !self.harmless_checkers.contains(&checker)
    }
}

/// The tests that one process has run without spoiling its exit status.
#[derive(Default)]
pub(crate) struct UnverifiedExit {
    /// Tests that ran one after another in one batch.
    batches: Vec<(BatchId, Vec<Subject>)>,
    /// Units with trouble outside their tests. That has a result of its own, and an exit check
    /// would only repeat it.
    blamed: Vec<UnitIndex>,
    /// A test went wrong in its teardown. That may have been a check on all the tests that share a
    /// fixture with it, so a clean exit proves nothing about them.
    had_teardown_trouble: bool,
}

impl UnverifiedExit {
    /// Takes note of an attempt. `failure_sets_status` is what the runner says of itself.
    pub(crate) fn add(&mut self, judged: &Judged, failure_sets_status: bool) {
        let Judged {
            batch,
            subject,
            attempt,
            judgement,
        } = judged;
        let status = attempt.report.status;
        let was_lost = attempt.trouble.is_some()
            || status == Status::NotRun
            || judgement.happened.poisons_process();
        let has_failed = !status.lets_process_succeed();
        let has_spoiled_status =
            was_lost || attempt.has_failed_its_process || (has_failed && failure_sets_status);
        match subject {
            // The result of a whole unit is its process's exit.
            Subject::WholeUnit => {}
            Subject::Outside if was_lost || has_failed => self.blamed.push(batch.index),
            Subject::Outside => {}
            Subject::Test(_) if attempt.went_wrong_in_teardown() => {
                self.had_teardown_trouble = true
            }
            Subject::Test(_) if has_spoiled_status => {}
            Subject::Test(_) => match self.batches.last_mut() {
                Some((last, tests)) if last == batch => tests.push(subject.clone()),
                _ => self.batches.push((batch.clone(), vec![subject.clone()])),
            },
        }
    }

    /// The process has exited with status 0.
    pub(crate) fn take_clean_exit(&mut self) {
        if !self.had_teardown_trouble {
            self.batches.clear();
        }
    }
}
