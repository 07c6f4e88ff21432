//! Winds a run down because the suite asks for that, as after too many failures.
//!
//! Unlike a stop, it cuts nothing short: running tests finish, and processes exit in good order.

use std::collections::HashMap;

use shardwatch_reports::record::Record;
use shardwatch_reports::text;

use super::pass::UnitIndex;
use super::state::Schedule;

/// The suite's limit on red results, and how near the run is to it.
#[derive(Default)]
pub(super) struct Failures {
    pub most: Option<usize>,
    pub are_counted_per_unit: bool,
    in_run: usize,
    in_unit: HashMap<UnitIndex, usize>,
}

impl Failures {
    /// Why no more of the unit's tests are to run, if that is so.
    pub(super) fn end_unit(&self, unit: UnitIndex) -> Option<String> {
        let count = *self.in_unit.get(&unit)?;
        (count >= self.most?).then(|| reason("its file", count))
    }
}

fn reason(what: &str, count: usize) -> String {
    format!(
        "{what} was stopped after {} (--maxfail)",
        text::counted(count, "failure")
    )
}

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
        let failures = &mut self.failures;
        if !self.settings.proves_green {
            return;
        }
        if failures.are_counted_per_unit {
            *failures.in_unit.entry(unit).or_default() += 1;
            return;
        }
        failures.in_run += 1;
        let count = failures.in_run;
        if failures.most.is_some_and(|most| count >= most) {
            self.halt(reason("the run", count));
        }
    }

    /// Whether no further test may start.
    pub(super) fn is_winding_up(&self) -> bool {
        self.is_stopping || self.is_halted
    }
}
