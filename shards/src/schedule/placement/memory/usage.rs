//! Follows what one slot holds of its device's memory, and what its unit is seen to need.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

use crate::protocol::Holding;
use crate::schedule::queue::UnitIndex;

/// A running unit has shown its need once its memory has not grown for so long.
const STEADY: Duration = Duration::from_millis(500);
/// A unit that takes no memory has shown that after so long.
const PATIENCE: Duration = Duration::from_secs(20);
/// No reading for so long is nothing unusual.
const USUAL_GAP: Duration = Duration::from_millis(250);

#[derive(Clone, Default)]
pub(super) struct Usage {
    /// By its process, at the latest reading.
    held: u64,
    /// What the process may have kept from units that no reading has followed, and when the last of
    /// them ended.
    unread: Option<(u64, Instant)>,
    pub work: Option<Work>,
}

/// A slot's time on one unit.
#[derive(Clone)]
pub(super) struct Work {
    pub unit: UnitIndex,
    pub taken_at: Instant,
    /// When the process turned to the unit, and what it held then.
    began: Option<(Instant, u64)>,
    peak: Option<Holding>,
    lowest: u64,
    grew_at: Instant,
    read_at: Instant,
}

/// The most that a process held while it worked on a unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Peak {
    Exact(u64),
    /// Its memory could not be told from its neighbours'.
    Shared(Holding),
    /// It held as much from earlier units, so this one may need less.
    Inherited(u64),
    /// The readings have stopped well before its end, so it may need more.
    AtLeast(u64),
}

impl Usage {
    pub(super) fn may_hold(&self) -> u64 {
        self.held.max(self.unread.map_or(0, |(bytes, _)| bytes))
    }

    /// The process has ended a unit that needs so many `bytes`.
    pub(super) fn may_have_kept(&mut self, bytes: u64, now: Instant) {
        self.unread = Some((self.may_hold().max(bytes), now));
    }

    pub(super) fn lose_process(&mut self) {
        self.held = 0;
        self.unread = None;
    }

    pub(super) fn take_unit(&mut self, unit: UnitIndex, now: Instant) {
        self.work = Some(Work {
            unit,
            taken_at: now,
            began: None,
            peak: None,
            lowest: u64::MAX,
            grew_at: now,
            read_at: now,
        });
    }

    pub(super) fn begin(&mut self, now: Instant) {
        if let Some(work) = &mut self.work {
            work.began = Some((now, self.held));
        }
    }

    pub(super) fn take_reading(&mut self, holding: Holding, at: Instant) {
        self.held = holding.bytes;
        self.unread.take_if(|(_, since)| *since < at);
        let has_begun = |work: &&mut Work| work.began.is_some_and(|(began, _)| began <= at);
        let Some(work) = self.work.as_mut().filter(has_begun) else {
            return;
        };
        let earlier = work.peak.unwrap_or_default();
        if holding.bytes > earlier.bytes {
            work.grew_at = at;
        }
        work.read_at = at;
        work.peak = Some(earlier.max(holding));
        work.lowest = work.lowest.min(holding.bytes);
    }
}

impl Work {
    /// `None` if no reading has come meanwhile.
    pub(super) fn peak(&self, now: Instant) -> Option<Peak> {
        let peak = self.peak?;
        let (began, inherited) = self.began?;
        let is_unseen = now.since(self.read_at) > USUAL_GAP.max(now.since(began) / 4);
        Some(if is_unseen {
            Peak::AtLeast(peak.bytes)
        } else if peak.bytes != peak.at_most {
            Peak::Shared(peak)
        } else if inherited > 0 && peak.bytes == inherited && self.lowest == inherited {
            Peak::Inherited(inherited)
        } else {
            Peak::Exact(peak.bytes)
        })
    }

    /// What it seems to need, once that can be said.
    pub(super) fn need_so_far(&self, now: Instant) -> Option<u64> {
        let bytes = self.peak?.bytes;
        let wait = if bytes > 0 { STEADY } else { PATIENCE };
        (now.since(self.grew_at) >= wait).then_some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_is_the_units_own_unless_its_process_has_only_kept_what_it_had() {
        let cases: [(u64, &[u64], Option<Peak>); 6] = [
            (0, &[], None),
            (0, &[0, 30, 5], Some(Peak::Exact(30))),
            (5, &[5, 30], Some(Peak::Exact(30))),
            (90, &[90, 90], Some(Peak::Inherited(90))),
            (90, &[5, 5], Some(Peak::Exact(5))),
            (30, &[1, 30], Some(Peak::Exact(30))),
        ];
        let now = Instant::default();
        for (before, readings, expected) in cases {
            let mut usage = Usage::default();
            usage.take_unit(UnitIndex(0), now);
            usage.take_reading(Holding::exactly(before), now);
            usage.begin(now);
            for bytes in readings {
                usage.take_reading(Holding::exactly(*bytes), now);
            }
            let peak = usage.work.and_then(|work| work.peak(now));
            assert_eq!(peak, expected, "{before}, {readings:?}");
        }
    }
}
