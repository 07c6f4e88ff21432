//! Starts units as an earlier run did: in the same processes, in the same order, and as far apart
//! as they were.

use std::time::Duration;

use super::queue::Queue;
use crate::clock::Instant;

/// Where and when a unit ran. Placements, like their units, are in the order of `from`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub slot: usize,
    pub process: u64,
    pub from: f64,
    pub to: f64,
}

pub(super) struct Replay {
    pub placements: Vec<Placement>,
    /// The earlier run's time at an instant. It jumps ahead whenever nothing is running.
    clock: (f64, Instant),
}

pub(super) enum Turn {
    Now(usize),
    /// At an instant, or once another unit has ended.
    Later(Option<Instant>),
    Never,
}

impl Replay {
    pub(super) fn new(placements: Vec<Placement>) -> Self {
        Self {
            placements,
            clock: (0.0, Instant::now()),
        }
    }

    pub(super) fn turn(&mut self, slot: usize, queue: &Queue<'_>) -> Turn {
        let Some(unit) = queue
            .ready
            .iter()
            .copied()
            .filter(|&unit| self.placements[unit].slot == slot)
            .min()
        else {
            return Turn::Never;
        };
        let from = self.placements[unit].from;
        let mut unfinished = queue.ready.iter().chain(&queue.held).copied();
        if unfinished.any(|other| other < unit && self.placements[other].to <= from) {
            return Turn::Later(None);
        }
        let mut now = self.clock.0 + self.clock.1.elapsed().as_secs_f64();
        if queue.held.is_empty() {
            now = queue
                .ready
                .iter()
                .map(|&other| self.placements[other].from)
                .fold(from, f64::min);
            self.clock = (now, Instant::now());
        }
        if now >= from {
            Turn::Now(unit)
        } else {
            Turn::Later(Some(Instant::now() + Duration::from_secs_f64(from - now)))
        }
    }
}
