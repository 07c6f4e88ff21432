//! The deadlines of one request.

use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

use super::durations::RelativeLimits;
use crate::verdict::{TimeLimit, TroubleKind};

pub(crate) struct RequestClock {
    /// When the running test, or the time outside any test, began.
    began: Instant,
    /// When there was last progress, and how long there may be none.
    progress: Instant,
    limit: TimeLimit,
    /// These limits hold where they are shorter.
    relative_limits: Option<RelativeLimits>,
    file_deadline: Option<FileDeadline>,
    /// The running test has had a failure that poisons the process, and must have torn down by
    /// then.
    teardown_deadline: Option<Instant>,
    crash_wait: Option<CrashWait>,
}

/// A deadline that has been put off for a crash's stacks.
#[derive(Clone, Copy)]
struct CrashWait {
    put_off: Instant,
    until: Instant,
}

/// When a unit will have used up its `file-timeout`.
#[derive(Clone, Copy)]
pub(crate) struct FileDeadline {
    pub at: Instant,
    pub limit: Duration,
}

impl RequestClock {
    pub(crate) fn new(now: Instant, limit: TimeLimit, file_deadline: Option<FileDeadline>) -> Self {
        Self {
            began: now,
            progress: now,
            limit,
            relative_limits: None,
            file_deadline,
            teardown_deadline: None,
            crash_wait: None,
        }
    }

    /// Starts afresh, for a test or for whatever the process does between tests.
    pub(crate) fn restart(
        &mut self,
        now: Instant,
        limit: TimeLimit,
        relative_limits: Option<RelativeLimits>,
    ) {
        *self = Self {
            relative_limits,
            ..Self::new(now, limit, self.file_deadline)
        };
    }

    pub(crate) fn time_since_start(&self, now: Instant) -> Duration {
        now.since(self.began)
    }

    pub(crate) fn take_progress(&mut self, now: Instant) {
        self.progress = now;
        self.teardown_deadline = None;
    }

    /// Replaces the fixed limit. A limit that `is_the_tests_own` replaces the relative ones too.
    pub(crate) fn set_limit(&mut self, now: Instant, limit: TimeLimit, is_the_tests_own: bool) {
        self.progress = now;
        self.limit = limit;
        self.relative_limits.take_if(|_| is_the_tests_own);
    }

    /// The running test sets up something that other tests share.
    pub(crate) fn allow_shared_set_up(&mut self) {
        if let Some(limits) = &mut self.relative_limits {
            limits.now = limits.with_shared_set_up;
        }
    }

    pub(crate) fn demand_teardown_by(&mut self, deadline: Instant) {
        self.teardown_deadline.get_or_insert(deadline);
    }

    pub(crate) fn lift_file_deadline(&mut self) {
        self.file_deadline = None;
    }

    pub(crate) fn put_off_file_deadline(&mut self, waited: Duration) {
        if let Some(deadline) = &mut self.file_deadline {
            deadline.at += waited;
        }
    }

    fn shortest_limit(&self) -> TimeLimit {
        let relative = self.relative_limits.map(|limits| limits.now);
        relative
            .filter(|relative| relative.after < self.limit.after)
            .unwrap_or(self.limit)
    }

    /// When the process has gone too long without progress.
    fn progress_deadline(&self) -> Instant {
        self.progress + self.shortest_limit().after
    }

    /// A crash whose stacks are being taken at the deadline is no hang. Says whether the deadline
    /// has been put off, which each is only once.
    pub(crate) fn wait_for_crash(&mut self, until: Instant) -> bool {
        let put_off = self.earliest_deadline();
        let is_first = self.crash_wait.is_none_or(|wait| wait.put_off != put_off);
        if is_first {
            self.crash_wait = Some(CrashWait { put_off, until });
        }
        is_first
    }

    pub(crate) fn deadline(&self) -> Instant {
        let earliest = self.earliest_deadline();
        let wait = self.crash_wait.filter(|wait| wait.put_off == earliest);
        wait.map_or(earliest, |wait| wait.until.max(earliest))
    }

    fn earliest_deadline(&self) -> Instant {
        let file_deadline = self.file_deadline.map(|deadline| deadline.at);
        let others = [file_deadline, self.teardown_deadline]
            .into_iter()
            .flatten();
        others.fold(self.progress_deadline(), Instant::min)
    }

    /// What it means that the earliest deadline has passed.
    pub(crate) fn trouble_at_deadline(&self, now: Instant) -> TroubleKind {
        match self.file_deadline {
            _ if self.teardown_deadline.is_some() => TroubleKind::Poisoned,
            Some(deadline) if deadline.at < self.progress_deadline() => TroubleKind::FileTimeout {
                after: deadline.limit,
                own_time: now.since(self.progress),
            },
            _ => TroubleKind::Hang(self.shortest_limit()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_earliest_deadline_holds_and_names_the_trouble() {
        let start = Instant::default();
        for (file_seconds, teardown_seconds, due, trouble) in [
            (None, None, 10, "Hang"),
            (Some(20), None, 10, "Hang"),
            (Some(4), None, 4, "FileTimeout"),
            (Some(4), Some(2), 2, "Poisoned"),
        ] {
            let file_deadline = file_seconds.map(|seconds| FileDeadline {
                at: start + SECOND * seconds,
                limit: SECOND * seconds,
            });
            let limit = TimeLimit::fixed(SECOND * 10, "test-timeout");
            let mut clock = RequestClock::new(start, limit, file_deadline);
            if let Some(seconds) = teardown_seconds {
                clock.demand_teardown_by(start + SECOND * seconds);
            }
            assert_eq!(clock.deadline().since(start), SECOND * due);
            let named = format!("{:?}", clock.trouble_at_deadline(clock.deadline()));
            assert!(named.starts_with(trouble), "{named}");
            assert!(clock.wait_for_crash(start + SECOND * 30));
            assert!(!clock.wait_for_crash(start + SECOND * 60));
            assert_eq!(clock.deadline().since(start), SECOND * 30);
        }
    }
}
