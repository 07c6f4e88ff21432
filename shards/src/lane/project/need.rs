//! Says whether a run asks for something that only a scheduler gives.

use shardwatch_runners::{Isolation, LineKind};

use crate::lane::config::{Adjustments, Lane};

/// The first such thing, in words that complete "it needs a scheduler for".
pub(super) fn of(lane: &Lane, kind: LineKind, adjustments: &Adjustments) -> Option<&'static str> {
    // ctest and nextest do not tell a test's exit status.
    let hides_statuses = matches!(kind, LineKind::CTest | LineKind::Nextest);
    let needs = [
        (adjustments.jobs.is_some(), "--jobs"),
        (lane.devices.is_some(), "the lane's devices"),
        (
            lane.suite.isolation != Isolation::Worker,
            "the lane's isolation",
        ),
        (lane.workers.limits.bytes.is_some(), "the lane's max-memory"),
        (lane.rules.places_tests(), "the lane's overrides"),
        (
            hides_statuses && lane.rules.asks_for_a_status(),
            "the lane's `exit-code` rules",
        ),
    ];
    let of_lane = needs.into_iter().find(|(is_needed, _)| *is_needed);
    adjustments
        .scheduler_option
        .or(of_lane.map(|(_, need)| need))
}
