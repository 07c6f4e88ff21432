//! Counts the time that a unit has had, for `file-timeout`.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

#[derive(Default)]
pub(in crate::follow) struct TimeInUnit {
    /// Up to `since`, when the number of members in the unit last changed.
    spent: Duration,
    since: Instant,
    members: usize,
    pub is_used_up: bool,
}

impl TimeInUnit {
    /// Returns the time that the unit has had. Members that are in it together count once.
    pub(in crate::follow) fn enter(&mut self, now: Instant) -> Duration {
        self.advance(now);
        self.members += 1;
        self.spent
    }

    pub(in crate::follow) fn leave(&mut self, now: Instant) {
        self.advance(now);
        self.members -= 1;
    }

    fn advance(&mut self, now: Instant) {
        if self.members > 0 {
            self.spent += now.since(self.since);
        }
        self.since = now;
    }
}
