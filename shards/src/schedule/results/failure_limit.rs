//! Counts red results against the suite's own limit on them.

use std::collections::HashMap;

use shardwatch_reports::text;

use crate::schedule::queue::UnitIndex;

#[derive(Default)]
pub(crate) struct FailureLimit {
    most: Option<usize>,
    is_per_unit: bool,
    in_run: usize,
    in_unit: HashMap<UnitIndex, usize>,
    /// The units that the suite has ended outright, and why.
    ended_units: HashMap<UnitIndex, String>,
}

impl FailureLimit {
    pub(crate) fn set(&mut self, most: usize, is_per_unit: bool) {
        self.most = Some(most);
        self.is_per_unit = is_per_unit;
    }

    pub(crate) fn end_unit(&mut self, unit: UnitIndex, reason: String) {
        self.ended_units.insert(unit, reason);
    }

    /// Counts one. Returns why no further test of the run is to start, if that is now so.
    pub(super) fn add(&mut self, unit: UnitIndex) -> Option<String> {
        if self.is_per_unit {
            *self.in_unit.entry(unit).or_default() += 1;
            return None;
        }
        self.in_run += 1;
        (self.in_run >= self.most?).then(|| reason("the run", self.in_run))
    }

    /// Why no more of the unit's tests are to run, if that is so.
    pub(crate) fn why_unit_ends(&self, unit: UnitIndex) -> Option<String> {
        if let Some(reason) = self.ended_units.get(&unit) {
            return Some(reason.clone());
        }
        let count = *self.in_unit.get(&unit)?;
        (count >= self.most?).then(|| reason("its file", count))
    }
}

fn reason(what: &str, count: usize) -> String {
    let failures = text::counted(count, "failure");
    format!("{what} was stopped after {failures}, by the suite's own limit (--maxfail or the like)")
}
