//! Folds a rerun into the shard that it goes on from, as a merged journal has them.
//!
//! Its results are retries, so only a pass clears a red one. What it sets out to run loses any
//! earlier result that was not red, so the shard is never greener than its last run.

use super::run::Run;
use crate::Outcome;
use crate::stored::record::{Start, is_session};

impl Run {
    /// Whether `start` opens a rerun of the last shard.
    pub(super) fn is_rerun_of_last_shard(&self, start: &Start) -> bool {
        let first_id = self.shards.last().and_then(|shard| shard.start.id());
        start.goes_on_from_a_run() && first_id == Some(start.rerun_of[0].as_str())
    }

    pub(super) fn open_rerun(&mut self, start: Start) {
        let index = self.shards.len() - 1;
        self.shards[index].reopen();
        for unit in self.units.values_mut() {
            let part = unit.last_part();
            if part.shard() == index {
                part.carry_over();
            }
        }
        for name in &start.units {
            let part = self.unit(name);
            part.collected = false;
            part.bare.keep_only_trouble();
        }
    }

    /// Trouble outside a unit's tests has no pass that could clear it. It is cleared once a rerun,
    /// which takes such a unit whole, has run a test of it and has ended without that trouble.
    pub(super) fn close_rerun(&mut self) {
        let index = self.shards.len() - 1;
        for (name, unit) in &mut self.units {
            let part = unit.last_part();
            let has_run_a_test = || {
                let mut outcomes = part.tests().flat_map(|(_, test)| test.samples.outcomes());
                part.collected && outcomes.any(Outcome::ran)
            };
            if part.shard() == index && (is_session(name) || has_run_a_test()) {
                part.bare.clear_what_has_not_come_again();
            }
        }
    }
}
