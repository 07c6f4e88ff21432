//! The clock of every deadline and duration. It stands still while this process is paused.
//!
//! Nothing tells a process that it was frozen, as by `docker pause` or `scontrol suspend`. So the
//! event loop reads the clock ten times a second, and a longer gap between two readings is taken
//! for a pause.

use std::ops::{Add, AddAssign};
use std::sync::Mutex;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(100);
/// The most that the clock moves between two readings, and so the most that one pause can cost.
const LONGEST_STEP: Duration = Duration::from_millis(250);

/// A moment, as the time that this process has been running for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(Duration);

/// The latest reading, by the system's clock and by ours.
static LATEST: Mutex<Option<(std::time::Instant, Instant)>> = Mutex::new(None);

impl Instant {
    pub(crate) fn now() -> Self {
        let mut latest = LATEST.lock().unwrap_or_else(|poison| poison.into_inner());
        let system_now = std::time::Instant::now();
        let now = match *latest {
            Some((system_then, then)) => then + (system_now - system_then).min(LONGEST_STEP),
            None => Self(Duration::ZERO),
        };
        *latest = Some((system_now, now));
        now
    }

    pub(crate) fn elapsed(self) -> Duration {
        Self::now().0.saturating_sub(self.0)
    }

    /// How long it is until this moment. Zero if it has passed.
    pub(crate) fn remaining(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl AddAssign<Duration> for Instant {
    fn add_assign(&mut self, duration: Duration) {
        *self = *self + duration;
    }
}

/// Reads the clock often enough for it to keep time. It never returns.
pub(crate) async fn keep_time<T>() -> T {
    loop {
        Instant::now();
        tokio::time::sleep(TICK).await;
    }
}

pub(crate) async fn sleep_until(deadline: Instant) {
    // The system's timers count a pause, so one may fire early.
    while let remaining = deadline.remaining()
        && !remaining.is_zero()
    {
        tokio::time::sleep(remaining).await;
    }
}

pub(crate) async fn sleep(duration: Duration) {
    sleep_until(Instant::now() + duration).await;
}
