//! The clock of every deadline and duration. It stands still while this process is paused.
//!
//! Nothing tells a process that it was frozen, as by `docker pause` or `scontrol suspend`. So the
//! event loop reads the clock ten times a second, and a longer gap between two readings is taken
//! for a pause.

use std::ops::{Add, AddAssign, Sub};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

/// How often the event loop reads the clock.
pub const TICK: Duration = Duration::from_millis(100);
/// The most that the clock moves between two readings, and so the most that one pause can cost.
const LONGEST_STEP: Duration = Duration::from_millis(250);

/// A moment, as the time that this process has been running for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

/// Turns readings of the system's clock into ours.
#[derive(Default)]
pub struct Clock {
    /// The latest reading, by the system's clock and by ours.
    system_time: Duration,
    time: Duration,
}

impl Clock {
    /// The time now, given how long ago the system says that the clock was started.
    pub fn read(&mut self, system_time: Duration) -> Instant {
        self.time += system_time
            .saturating_sub(self.system_time)
            .min(LONGEST_STEP);
        self.system_time = system_time;
        Instant(self.time)
    }
}

impl Instant {
    pub fn now() -> Self {
        static STARTED: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        static CLOCK: LazyLock<Mutex<Clock>> = LazyLock::new(Mutex::default);
        let mut clock = CLOCK.lock().unwrap_or_else(|poison| poison.into_inner());
        clock.read(STARTED.elapsed())
    }

    /// How long after `earlier` this moment is. Zero if it is not.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }

    pub fn elapsed(self) -> Duration {
        Self::now().since(self)
    }

    /// How long it is until this moment. Zero if it has passed.
    pub fn remaining(self) -> Duration {
        self.since(Self::now())
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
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

pub async fn sleep_until(deadline: Instant) {
    // The system's timers count a pause, so one may fire early.
    while let remaining = deadline.remaining()
        && !remaining.is_zero()
    {
        tokio::time::sleep(remaining).await;
    }
}

pub async fn sleep(duration: Duration) {
    sleep_until(Instant::now() + duration).await;
}
