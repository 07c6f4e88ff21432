//! `relative-timeout`: how long a test may take, given what it usually takes.
//!
//! A test's time includes whatever it is the first to need: a fixture, the device, a compiled
//! kernel. In the run that was measured, some other test may have paid for that. Its cost is then
//! part of that other test's time, which is why the slowest other test is allowed for.

use std::collections::HashMap;
use std::time::Duration;

use shardwatch_reports::timings::TestTimes;
use shardwatch_reports::{Name, Table};
use shardwatch_runners::{Isolation, Subject, TestName, UnitId};

use super::pass::Owner;
use super::state::Schedule;
use crate::protocol::SlotId;
use crate::verdict::TimeLimit;

/// So many times the slowest other test is allowed for work that tests share.
const SHARED_WORK: f64 = 2.0;
/// The first test in a process gets at least so many times `min-timeout`.
const FIRST_IN_PROCESS: f64 = 4.0;
/// A retry gets so many times as long as the attempt before it.
const RETRY: f64 = 2.0;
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

#[derive(Clone, Copy)]
pub(super) struct RelativeLimits {
    pub now: TimeLimit,
    /// Takes its place once the test sets up something that other tests share.
    pub with_shared_set_up: TimeLimit,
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

    fn usual(&self, unit: &UnitId, name: Option<&TestName>) -> Option<f64> {
        self.times.get(unit)?.of(name.map(|name| &**name))
    }

    /// How many times slower this machine has been so far. A faster one shortens no limit.
    fn slowness(&self) -> f64 {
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

impl Schedule<'_> {
    /// `None` unless the lane has `relative-timeout`, and the test has passed before.
    pub(super) fn relative_limits(
        &self,
        slot: SlotId,
        owner: &Owner,
        test: &Subject,
    ) -> Option<RelativeLimits> {
        let factor = self.lane.timeouts.relative?;
        let usual = self.history.usual(&owner.unit, test.name())?;
        let process = self.slots[slot.0].process.as_ref();
        let last_tested = process.and_then(|process| process.last_tested_unit);

        let shares_process = test.name().is_some() && self.lane.suite.isolation != Isolation::Test;
        let longest_in_unit = self.history.longest.get(&*owner.unit).copied();
        let in_unit = longest_in_unit
            .filter(|_| shares_process)
            .map_or(0.0, |longest| longest_other(longest, usual));
        let in_process = if shares_process && self.lane.framework.has_warm_workers() {
            longest_other(self.history.longest_in_lane, usual)
        } else {
            in_unit
        };

        let least = self.lane.timeouts.least.as_secs_f64();
        let floor = match last_tested {
            None if shares_process => FIRST_IN_PROCESS * least,
            _ => least,
        };
        let slowness = self.history.slowness();
        let patience = RETRY.powi(owner.terms.retries_used() as i32);
        let limit_with = |shared_work: f64| {
            let own = least.max(factor * usual * slowness);
            let seconds = floor.max(own + SHARED_WORK * shared_work * slowness) * patience;
            TimeLimit {
                after: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
                name: "relative-timeout",
                usual_seconds: Some(usual),
            }
        };
        let is_first_of_its_unit = last_tested != Some(owner.index);
        Some(RelativeLimits {
            now: limit_with(if is_first_of_its_unit {
                in_process
            } else {
                in_unit
            }),
            with_shared_set_up: limit_with(in_process),
        })
    }
}
