//! Counts red results against the suite's own limit on them.

use std::collections::HashMap;

use shardwatch_reports::text;

use super::pass::UnitIndex;

#[derive(Default)]
pub(super) struct Failures {
    pub most: Option<usize>,
    pub are_counted_per_unit: bool,
    in_run: usize,
    in_unit: HashMap<UnitIndex, usize>,
    /// The units that the suite has ended outright, and why.
    pub ended_units: HashMap<UnitIndex, String>,
}

impl Failures {
    /// Counts one. Returns why no further test of the run is to start, if that is now so.
    pub(super) fn add(&mut self, unit: UnitIndex) -> Option<String> {
        if self.are_counted_per_unit {
            *self.in_unit.entry(unit).or_default() += 1;
            return None;
        }
        self.in_run += 1;
        (self.in_run >= self.most?).then(|| reason("the run", self.in_run))
    }

    /// Why no more of the unit's tests are to run, if that is so.
    pub(super) fn end_unit(&self, unit: UnitIndex) -> Option<String> {
        if let Some(reason) = self.ended_units.get(&unit) {
            return Some(reason.clone());
        }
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
