//! Says whether a run asks for something that only a scheduler gives.

use shardwatch_runners::Isolation;

use crate::lane::config::{Adjustments, Lane};

/// The first such thing, in words that complete "it needs a scheduler for".
pub(super) fn of(lane: &Lane, adjustments: &Adjustments) -> Option<&'static str> {
    let needs = [
        (adjustments.jobs.is_some(), "--jobs"),
        (lane.devices.is_some(), "the lane's devices"),
        (
            lane.suite.isolation != Isolation::Worker,
            "the lane's isolation",
        ),
        (lane.workers.limits.bytes.is_some(), "the lane's max-memory"),
        (lane.rules.places_tests(), "the lane's overrides"),
    ];
    let of_lane = needs.into_iter().find(|(is_needed, _)| *is_needed);
    adjustments
        .scheduler_option
        .or(of_lane.map(|(_, need)| need))
}
