//! What tests usually take, and how much slower this run is.

use std::collections::HashMap;

use shardwatch_reports::timings::TestTimes;
use shardwatch_reports::{Name, Table};
use shardwatch_runners::{TestName, UnitId};

/// Seconds added to both sides of the comparison of speeds, so that a few short tests prove nothing.
const PRIOR_SECONDS: f64 = 1.0;

/// What tests have taken before, and how this run compares.
#[derive(Default)]
pub(super) struct History {
    times: Table<TestTimes>,
    /// The two longest times in each unit that has a list of tests, the longer first.
    longest: HashMap<Name, [f64; 2]>,
    longest_in_lane: [f64; 2],
    /// What the tests that have passed in this run took now, and what they usually take.
    seconds_now: f64,
    seconds_usually: f64,
}

impl History {
    pub(super) fn new(times: Table<TestTimes>) -> Self {
        let mut history = Self::default();
        for (unit, tests) in times.iter() {
            for (_, seconds) in tests.named() {
                keep_longest(history.longest.entry(unit.clone()).or_default(), seconds);
                keep_longest(&mut history.longest_in_lane, seconds);
            }
        }
        Self { times, ..history }
    }

    pub(super) fn take_pass(&mut self, unit: &UnitId, name: Option<&TestName>, seconds: f64) {
        if let Some(usual) = self.usual(unit, name) {
            self.seconds_now += seconds;
            self.seconds_usually += usual;
        }
    }

    pub(super) fn usual(&self, unit: &UnitId, name: Option<&TestName>) -> Option<f64> {
        self.times.get(unit)?.of(name.map(|name| &**name))
    }

    /// The longest time in the unit that is not a test's `own`.
    pub(super) fn longest_other_in_unit(&self, unit: &UnitId, own: f64) -> f64 {
        let longest = self.longest.get(&**unit);
        longest.map_or(0.0, |longest| longest_other(*longest, own))
    }

    pub(super) fn longest_other_in_lane(&self, own: f64) -> f64 {
        longest_other(self.longest_in_lane, own)
    }

    /// How many times slower this machine has been so far. A faster one shortens no limit.
    pub(super) fn slowness(&self) -> f64 {
        let ratio = (self.seconds_now + PRIOR_SECONDS) / (self.seconds_usually + PRIOR_SECONDS);
        ratio.max(1.0)
    }
}

fn keep_longest([longest, second]: &mut [f64; 2], seconds: f64) {
    *second = second.max(seconds.min(*longest));
    *longest = longest.max(seconds);
}

/// The longest time that is not the test's `own`.
fn longest_other([longest, second]: [f64; 2], own: f64) -> f64 {
    if own >= longest { second } else { longest }
}
