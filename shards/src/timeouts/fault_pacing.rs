//! Keeps device faults apart where the system would not survive many in a row.
//!
//! Windows resets a GPU that has faulted, and by default stops the machine with a bug check at the
//! sixth reset within a minute. Tests that are already running may use up the rest of that.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

const MOST_FAULTS: usize = 4;
const WITHIN: Duration = Duration::from_secs(61);

#[derive(Default)]
pub(crate) struct FaultPacing {
    latest: VecDeque<Instant>,
}

impl FaultPacing {
    pub(crate) fn take_fault(&mut self, now: Instant) {
        self.latest.push_back(now);
        if self.latest.len() > MOST_FAULTS {
            self.latest.pop_front();
        }
    }

    /// How long no new test is to start.
    pub(crate) fn pause(&self, now: Instant) -> Duration {
        match cfg!(windows) {
            true => self.pause_on_windows(now),
            false => Duration::ZERO,
        }
    }

    fn pause_on_windows(&self, now: Instant) -> Duration {
        if self.latest.len() < MOST_FAULTS {
            return Duration::ZERO;
        }
        WITHIN.saturating_sub(now.since(self.latest[0]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_minute_has_more_than_four_faults() {
        let at = |seconds| Instant::default() + Duration::from_secs(seconds);
        for (faults, pause) in [
            (&[0, 1, 2][..], 0),
            (&[0, 1, 2, 3], 58),
            (&[0, 30, 60, 90], 0),
            (&[0, 50, 60, 61, 62], 49),
        ] {
            let mut pacing = FaultPacing::default();
            faults.iter().for_each(|time| pacing.take_fault(at(*time)));
            let now = at(faults[faults.len() - 1]);
            assert_eq!(pacing.pause_on_windows(now).as_secs(), pause, "{faults:?}");
        }
    }
}
