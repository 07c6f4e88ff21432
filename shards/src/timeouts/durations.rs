//! `relative-timeout`: how long a test may take, given what it usually takes.
//!
//! A test's time includes whatever it is the first to need: a fixture, the device, a compiled
//! kernel. In the run that was measured, some other test may have paid for that. Its cost is then
//! part of that other test's time, which is why the slowest other test is allowed for.

use std::collections::HashMap;
use std::time::Duration;

use shardwatch_reports::Table;
use shardwatch_reports::timings::TestTimes;
use shardwatch_runners::{Isolation, TestName, UnitId};

use crate::lane::config::Lane;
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
pub(crate) struct ExpectedDurations<'a> {
    lane: &'a Lane,
    times: &'a Table<TestTimes>,
    /// The two longest times in each unit that has a list of tests, the longer first.
    longest: HashMap<&'a str, [f64; 2]>,
    longest_in_lane: [f64; 2],
    /// What the tests that have passed in this run took now, and what they usually take.
    seconds_now: f64,
    seconds_usually: f64,
}

/// What has come before a test.
pub(crate) struct Precedents {
    pub has_test_in_process: bool,
    pub has_test_of_its_unit: bool,
    pub retries: usize,
}

/// What `relative-timeout` allows a running test.
#[derive(Clone, Copy)]
pub(crate) struct RelativeLimits {
    pub now: TimeLimit,
    /// Takes the place of `now` once the test sets up something that other tests share.
    pub with_shared_set_up: TimeLimit,
}

impl<'a> ExpectedDurations<'a> {
    pub(crate) fn new(lane: &'a Lane, times: &'a Table<TestTimes>) -> Self {
        let mut longest: HashMap<&str, [f64; 2]> = HashMap::new();
        let mut longest_in_lane = [0.0; 2];
        for (unit, tests) in times.iter().filter(|_| lane.timeouts.relative.is_some()) {
            for (_, seconds) in tests.named() {
                keep_longest(longest.entry(unit).or_default(), seconds);
                keep_longest(&mut longest_in_lane, seconds);
            }
        }
        Self {
            lane,
            times,
            longest,
            longest_in_lane,
            seconds_now: 0.0,
            seconds_usually: 0.0,
        }
    }

    pub(crate) fn add_passed_test(&mut self, unit: &UnitId, name: Option<&TestName>, seconds: f64) {
        if let Some(usual) = self.usual(unit, name) {
            self.seconds_now += seconds;
            self.seconds_usually += usual;
        }
    }

    fn usual(&self, unit: &UnitId, name: Option<&TestName>) -> Option<f64> {
        self.lane.timeouts.relative?;
        self.times.get(unit)?.of(name.map(|name| &**name))
    }

    /// `None` unless the lane has `relative-timeout`, and the test has passed before.
    pub(crate) fn limits(
        &self,
        unit: &UnitId,
        name: Option<&TestName>,
        precedents: &Precedents,
    ) -> Option<RelativeLimits> {
        let lane = self.lane;
        let factor = lane.timeouts.relative?;
        let usual = self.usual(unit, name)?;
        let shares_process = name.is_some() && lane.suite.isolation != Isolation::Test;
        let in_unit = match self.longest.get(&**unit) {
            Some(longest) if shares_process => longest_other(*longest, usual),
            _ => 0.0,
        };
        let in_process = if shares_process && lane.framework.has_warm_workers() {
            longest_other(self.longest_in_lane, usual)
        } else {
            in_unit
        };
        let least = lane.timeouts.least.as_secs_f64();
        let floor = if shares_process && !precedents.has_test_in_process {
            FIRST_IN_PROCESS * least
        } else {
            least
        };
        let slowness = self.slowness();
        let growth = RETRY.powi(precedents.retries as i32);
        let limit_with = |shared_work: f64| {
            let own = least.max(factor * usual * slowness);
            let seconds = floor.max(own + SHARED_WORK * shared_work * slowness) * growth;
            TimeLimit {
                after: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
                name: "relative-timeout",
                usual_seconds: Some(usual),
            }
        };
        let shared_work = if precedents.has_test_of_its_unit {
            in_unit
        } else {
            in_process
        };
        Some(RelativeLimits {
            now: limit_with(shared_work),
            with_shared_set_up: limit_with(in_process),
        })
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
