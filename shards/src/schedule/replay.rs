//! Starts units as an earlier run did: in the same processes, in the same order, and as far apart
//! as they were.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

use super::pass::UnitIndex;
use super::queue::Queue;
use crate::protocol::SlotId;

/// Where and when a unit ran, in seconds of the earlier run. Placements, like their units, are in
/// the order of `from`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Placement {
    pub slot: usize,
    pub process: u64,
    pub from: f64,
    pub to: f64,
}

pub(super) struct Replay {
    placements: Vec<Placement>,
    /// A time of the earlier run, and the instant that stands for it. These jump ahead whenever
    /// nothing is running.
    recorded_time: f64,
    instant: Instant,
}

/// When a slot's next unit may start.
pub(super) enum Turn {
    Now(UnitIndex),
    /// At an instant, or once another unit has ended.
    Later(Option<Instant>),
    Never,
}

impl Replay {
    pub(super) fn new(mut placements: Vec<Placement>) -> Self {
        // A unit that the earlier run has no place for starts after those before it.
        let mut latest = 0.0;
        for placement in &mut placements {
            latest = placement.from.max(latest);
            placement.from = latest;
        }
        Self {
            placements,
            recorded_time: 0.0,
            instant: Instant::default(),
        }
    }

    pub(super) fn process_of(&self, unit: UnitIndex) -> u64 {
        self.placements[unit.0].process
    }

    pub(super) fn turn(&mut self, slot: SlotId, queue: &Queue<'_>, now: Instant) -> Turn {
        let placement = |unit: &UnitIndex| self.placements[unit.0];
        let Some(&unit) = queue
            .ready
            .iter()
            .filter(|unit| placement(unit).slot == slot.0)
            .min()
        else {
            return Turn::Never;
        };
        let from = placement(&unit).from;
        let had_ended_before = |other: &UnitIndex| *other < unit && placement(other).to <= from;
        if queue.ready.iter().chain(&queue.held).any(had_ended_before) {
            return Turn::Later(None);
        }
        if queue.held.is_empty() {
            self.recorded_time = queue
                .ready
                .iter()
                .map(|other| placement(other).from)
                .fold(from, f64::min);
            self.instant = now;
        }
        let due = self.instant + Duration::from_secs_f64((from - self.recorded_time).max(0.0));
        if now >= due {
            Turn::Now(unit)
        } else {
            Turn::Later(Some(due))
        }
    }
}
