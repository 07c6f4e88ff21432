//! Starts units as an earlier run did: in the same processes, in the same order, and as far apart
//! as they were.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

use crate::protocol::SlotId;
use crate::schedule::queue::Queue;
use crate::schedule::queue::UnitIndex;

/// Where and when a unit ran, in seconds of the earlier run. These, like their units, are in
/// the order of `from`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RecordedRun {
    pub slot: usize,
    pub process: u64,
    pub from: f64,
    pub to: f64,
}

pub(crate) struct Replay {
    recorded: Vec<RecordedRun>,
    /// A time of the earlier run, and the instant that stands for it. These jump ahead whenever
    /// nothing is running.
    recorded_time: f64,
    instant: Instant,
}

/// When a slot's next unit may start.
pub(crate) enum Turn {
    Now(UnitIndex),
    /// At an instant, or once another unit has ended.
    Later(Option<Instant>),
    Never,
}

impl Replay {
    pub(crate) fn new(mut recorded: Vec<RecordedRun>) -> Self {
        // A unit that the earlier run has no place for starts after those before it.
        let mut latest = 0.0;
        for run in &mut recorded {
            latest = run.from.max(latest);
            run.from = latest;
        }
        Self {
            recorded,
            recorded_time: 0.0,
            instant: Instant::default(),
        }
    }

    pub(crate) fn process_of(&self, unit: UnitIndex) -> u64 {
        self.recorded[unit.0].process
    }

    pub(crate) fn turn(&mut self, slot: SlotId, queue: &Queue<'_>, now: Instant) -> Turn {
        let run_of = |unit: UnitIndex| self.recorded[unit.0];
        let of_this_slot = queue.ready().filter(|unit| run_of(*unit).slot == slot.0);
        let Some(unit) = of_this_slot.min() else {
            return Turn::Never;
        };
        let from = run_of(unit).from;
        let had_ended_before = |other: UnitIndex| other < unit && run_of(other).to <= from;
        if queue
            .ready()
            .chain(queue.in_progress())
            .any(had_ended_before)
        {
            return Turn::Later(None);
        }
        if queue.in_progress().next().is_none() {
            let starts = queue.ready().map(|other| run_of(other).from);
            self.recorded_time = starts.fold(from, f64::min);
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
