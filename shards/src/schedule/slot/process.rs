//! What is known of one worker process: what it has run, and the results that wait for its exit.

use shardwatch_reports::text;
use shardwatch_runners::sanitizers::Finding;
use shardwatch_runners::{Subject, TestName};

use crate::schedule::queue::{BatchId, UnitIndex};
use crate::schedule::results::Judged;
use crate::schedule::verify::UnverifiedExit;
use crate::verdict::{EarlierWork, RecentTests};

#[derive(Default)]
pub(super) struct Process {
    /// A batch for each unit that the process has been handed, the latest last.
    batches: Vec<BatchId>,
    /// How many tests it has run, and the latest of them.
    test_count: usize,
    recent_tests: RecentTests,
    /// The tests that it has run in its current lease.
    pub tests_of_batch: Vec<Subject>,
    pub last_tested_unit: Option<UnitIndex>,
    /// The process has given a red result that no retry will follow.
    pub had_red: bool,
    /// The process can take no request but `Exit`.
    pub is_spent: bool,
    pub unverified: UnverifiedExit,
    pub deferred: Vec<DeferredResult>,
}

/// A good result that its process's exit may yet turn into a failure.
///
/// A checker such as valgrind prints a finding in the test that caused it, lets the test pass, and
/// makes the process fail at its exit. Under `isolation = "test"`, all trouble at the exit is the
/// test's.
pub(super) struct DeferredResult {
    pub judged: Judged,
    pub finding: Option<Finding>,
}

impl Process {
    pub(super) fn take_batch(&mut self, batch: &BatchId) {
        if self
            .last_batch()
            .is_none_or(|last| last.index != batch.index)
        {
            self.batches.push(batch.clone());
        }
    }

    pub(super) fn last_batch(&self) -> Option<&BatchId> {
        self.batches.last()
    }

    pub(super) fn has_had_other_units(&self) -> bool {
        self.batches.len() > 1
    }

    pub(super) fn count_test(&mut self, batch: &BatchId, name: &TestName) {
        self.test_count += 1;
        self.last_tested_unit = Some(batch.index);
        self.recent_tests.add(&batch.unit, name);
    }

    /// What the process ran before its latest unit or test.
    pub(super) fn earlier_work(&self) -> EarlierWork {
        let earlier = &self.batches[..self.batches.len().saturating_sub(1)];
        EarlierWork {
            units: earlier.iter().map(|batch| batch.unit.clone()).collect(),
            test_count: self.test_count,
            recent_tests: self.recent_tests.clone(),
        }
    }

    /// The names of its latest units, for a note.
    pub(super) fn latest_units(&self, most: usize) -> String {
        let latest_first: Vec<_> = self.batches.iter().rev().map(|batch| &batch.unit).collect();
        text::some_of(&latest_first, most)
    }
}
