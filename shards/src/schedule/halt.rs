//! Winds a run down because the suite asks for that, as after too many failures.
//!
//! Unlike a stop, it cuts nothing short: running tests finish, and processes exit in good order.

use shardwatch_reports::record::Record;

use super::pass::UnitIndex;
use super::state::Schedule;

impl Schedule<'_> {
    pub(super) fn halt(&mut self, reason: String) {
        if !self.is_halted {
            self.is_halted = true;
            self.has_changed = true;
            self.record(Record::Stopped { reason });
        }
    }

    /// Counts a red result that no retry will follow. A trial has to go on to what it seeks.
    pub(super) fn count_failure(&mut self, unit: UnitIndex) {
        if self.settings.proves_green
            && let Some(reason) = self.failures.add(unit)
        {
            self.halt(reason);
        }
    }

    /// Whether no further test may start.
    pub(super) fn is_winding_up(&self) -> bool {
        self.is_stopping || self.is_halted
    }
}
