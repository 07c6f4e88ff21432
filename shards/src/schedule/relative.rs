//! `relative-timeout`: how long a test may take, given what it usually takes.
//!
//! A test's time includes whatever it is the first to need: a fixture, the device, a compiled
//! kernel. In the run that was measured, some other test may have paid for that. Its cost is then
//! part of that other test's time, which is why the slowest other test is allowed for.

use std::time::Duration;

use shardwatch_runners::{Isolation, Subject};

use super::pass::Owner;
use super::slot::RelativeLimits;
use super::state::Schedule;
use crate::protocol::SlotId;
use crate::verdict::TimeLimit;

/// So many times the slowest other test is allowed for work that tests share.
const SHARED_WORK: f64 = 2.0;
/// The first test in a process gets at least so many times `min-timeout`.
const FIRST_IN_PROCESS: f64 = 4.0;
/// A retry gets so many times as long as the attempt before it.
const RETRY: f64 = 2.0;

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
        let in_unit = if shares_process {
            self.history.longest_other_in_unit(&owner.unit, usual)
        } else {
            0.0
        };
        let in_process = if shares_process && self.lane.framework.has_warm_workers() {
            self.history.longest_other_in_lane(usual)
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
