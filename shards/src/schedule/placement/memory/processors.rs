//! Lets more units run than there are cores, for as long as they mostly wait for their devices.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

/// Warm workers go on for so long after the machine last had room, since new ones fill it as they
/// start.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Processors {
    cores: usize,
    had_room_at: Option<Instant>,
    /// Each look that finds room lets one more process start.
    may_start_one: bool,
}

impl Processors {
    pub(super) fn new(cores: usize) -> Self {
        Self {
            cores,
            had_room_at: None,
            may_start_one: false,
        }
    }

    pub(super) fn take_look(&mut self, has_room: bool, now: Instant) {
        self.may_start_one = has_room;
        if has_room {
            self.had_room_at = Some(now);
        }
    }

    /// Whether one more unit may run beside so many `running` ones.
    pub(super) fn admit(&self, running: usize, has_process: bool, now: Instant) -> bool {
        let had_room = self.had_room_at.is_some_and(|at| now.since(at) < GRACE);
        running < self.cores || (had_room && (has_process || self.may_start_one))
    }

    pub(super) fn take_start(&mut self) {
        self.may_start_one = false;
    }
}
