//! What each unit needs of a device's memory: as measured, or else by a guess.

use std::collections::HashMap;
use std::time::Duration;

use shardwatch_reports::timings::Timings;

use super::usage::Peak;
use crate::schedule::queue::{Queue, UnitIndex};

/// A unit gets an inherited peak as its first figure only if that is at most one part in this many
/// of the device. A large one would keep it among the large units, and so never be corrected.
pub(super) const SMALL_PART: u64 = 8;

pub(super) struct Needs<'a> {
    earlier: &'a Timings,
    /// What this run has found.
    found: HashMap<UnitIndex, u64>,
    /// The sum and the number of the figures that a guess goes by.
    sum: u128,
    count: u32,
}

impl<'a> Needs<'a> {
    pub(super) fn new(earlier: &'a Timings) -> Self {
        let figures = earlier.device_bytes.iter();
        Self {
            earlier,
            found: HashMap::new(),
            sum: figures.map(|(_, bytes)| u128::from(*bytes)).sum(),
            count: earlier.device_bytes.len() as u32,
        }
    }

    pub(super) fn figure(&self, unit: UnitIndex, queue: &Queue<'_>) -> Option<u64> {
        let earlier = self.earlier.device_bytes.get(&queue.unit(unit).id);
        earlier.max(self.found.get(&unit)).copied()
    }

    pub(super) fn duration(&self, unit: UnitIndex, queue: &Queue<'_>) -> Option<Duration> {
        let seconds = self.earlier.units.get(&queue.unit(unit).id)?;
        Some(Duration::from_secs_f64(*seconds))
    }

    /// For a unit without a figure: a quarter above the mean of all figures, and of what the
    /// `running` units without one have shown. The first figures count for little: with none the
    /// guess is the whole `budget`, and each halves that.
    pub(super) fn guess(&self, running: &[u64], budget: u64) -> u64 {
        let count = self.count + running.len() as u32;
        let sum = self.sum + running.iter().copied().map(u128::from).sum::<u128>();
        let mean = sum.checked_div(count.into()).unwrap_or(0);
        let careful = budget.checked_shr(count).unwrap_or(0);
        u64::try_from(mean + mean / 4)
            .unwrap_or(u64::MAX)
            .max(careful)
    }

    /// Takes in a unit's `peak` on a device that has `total`. Returns the figure to keep, if any.
    pub(super) fn take_peak(
        &mut self,
        unit: UnitIndex,
        peak: Option<Peak>,
        total: u64,
        queue: &Queue<'_>,
    ) -> Option<u64> {
        let known = self.figure(unit, queue);
        if known.is_none() {
            self.count += 1;
            self.sum += u128::from(match peak {
                Some(Peak::Exact(bytes) | Peak::Inherited(bytes) | Peak::AtLeast(bytes)) => bytes,
                Some(Peak::Shared(holding)) => holding.bytes,
                None => 0,
            });
        }
        let earlier = self.earlier.device_bytes.get(&queue.unit(unit).id);
        let within = |bound: u64| earlier.map_or(bound, |earlier| bound.min(*earlier));
        let figure = match peak? {
            Peak::Exact(bytes) => bytes,
            Peak::AtLeast(bytes) => earlier.copied().max((bytes > 0).then_some(bytes))?,
            Peak::Shared(holding) => within(holding.at_most),
            Peak::Inherited(bytes) if earlier.is_none() && bytes > total / SMALL_PART => {
                return None;
            }
            Peak::Inherited(bytes) => within(bytes),
        };
        let found = self.found.entry(unit).or_default();
        *found = figure.max(*found);
        Some(figure)
    }
}
