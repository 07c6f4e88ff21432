//! A batch: some of a unit's tests, and the options on which they run.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use shardwatch_runners::{Subject, UnitId};
use shardwatch_watchdog::clock::Instant;

use crate::protocol::DeviceIndex;

/// A position in the run's list of units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UnitIndex(pub usize);

/// Which other workers may run at the same time, from the most to the fewest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Neighbours {
    Any,
    /// It has so many devices to itself.
    NoneOnItsDevices(usize),
    /// It runs alone and sees every device, of which it needs so many.
    None(usize),
}

impl Neighbours {
    pub(crate) fn devices_needed(self) -> usize {
        match self {
            Self::Any => 1,
            Self::NoneOnItsDevices(count) | Self::None(count) => count,
        }
    }
}

/// One of the sets of variables that overrides give, as the queue has numbered them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EnvIndex(pub usize);

/// Why a batch runs, and beside whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchOptions {
    /// Which of the repeats it belongs to.
    pub sample: usize,
    pub neighbours: Neighbours,
    pub env: EnvIndex,
    pub purpose: Purpose,
    /// Its test was red on this device, so another is better.
    pub avoided: Option<DeviceIndex>,
    /// Its test may have killed that device. If the device is dead, the test is not to meet another.
    pub is_suspect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    First,
    /// It follows a red attempt. So many of the test's `retries` have been `used`, this included.
    Retry {
        used: usize,
    },
    /// Its tests have their results, and run again to show that their process exits cleanly.
    ExitCheck {
        round: usize,
    },
    /// Its one test has had a checker's finding, and now gets a process to itself. It counts as a
    /// retry too if it has `retries_used`.
    IsolateFinding {
        retries_used: Option<usize>,
    },
}

impl BatchOptions {
    /// For the first attempt at a sample.
    pub(crate) fn first(sample: usize, neighbours: Neighbours, env: EnvIndex) -> Self {
        Self {
            sample,
            neighbours,
            env,
            purpose: Purpose::First,
            avoided: None,
            is_suspect: false,
        }
    }

    /// Whether the batch cannot share a process with any other.
    pub(crate) fn need_own_process(self) -> bool {
        self.is_retry() || self.isolates_a_finding() || self.neighbours != Neighbours::Any
    }

    fn retry_number(self) -> Option<usize> {
        match self.purpose {
            Purpose::Retry { used } => Some(used),
            Purpose::IsolateFinding { retries_used } => retries_used,
            Purpose::First | Purpose::ExitCheck { .. } => None,
        }
    }

    pub(crate) fn is_retry(self) -> bool {
        self.retry_number().is_some()
    }

    pub(crate) fn retries_used(self) -> usize {
        self.retry_number().unwrap_or(0)
    }

    pub(crate) fn is_exit_check(self) -> bool {
        matches!(self.purpose, Purpose::ExitCheck { .. })
    }

    pub(crate) fn isolates_a_finding(self) -> bool {
        matches!(self.purpose, Purpose::IsolateFinding { .. })
    }

    fn for_retry(self, used: usize) -> Self {
        let purpose = match self.purpose {
            Purpose::IsolateFinding { .. } => Purpose::IsolateFinding {
                retries_used: Some(used),
            },
            Purpose::ExitCheck { .. } => self.purpose,
            Purpose::First | Purpose::Retry { .. } => Purpose::Retry { used },
        };
        Self { purpose, ..self }
    }

    pub(crate) fn for_counted_retry(self) -> Self {
        self.for_retry(self.retries_used() + 1)
    }

    /// For a retry that the test's device or its neighbours made necessary.
    pub(crate) fn for_free_retry(self, neighbours: Neighbours) -> Self {
        Self {
            neighbours,
            ..self.for_retry(self.retries_used())
        }
    }

    pub(crate) fn to_isolate_a_finding(self) -> Self {
        let retries_used = self.retry_number();
        Self {
            purpose: Purpose::IsolateFinding { retries_used },
            ..self
        }
    }

    pub(crate) fn for_exit_check(self) -> Self {
        let round = match self.purpose {
            Purpose::ExitCheck { round } => round + 1,
            _ => 1,
        };
        Self {
            purpose: Purpose::ExitCheck { round },
            ..self
        }
    }
}

/// The unit that results belong to, and the options of the batch that they come from.
#[derive(Clone, PartialEq)]
pub(crate) struct BatchId {
    pub index: UnitIndex,
    pub unit: UnitId,
    pub options: BatchOptions,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Batch {
    pub options: BatchOptions,
    /// Those that no slot has claimed.
    pub tests: VecDeque<Subject>,
    /// Those of its tests that have their results, and run again only for what they leave behind.
    pub preludes: HashSet<Subject>,
    /// The unit's tests are not known yet.
    pub is_unlisted: bool,
    /// A second process could not run its tests, so no further one is to join in.
    pub is_closed_to_helpers: bool,
    /// The time that it has used, and since when it has been using more.
    spent: Duration,
    running_since: Option<Instant>,
}

impl Batch {
    pub(crate) fn new(options: BatchOptions, tests: impl Into<VecDeque<Subject>>) -> Self {
        Self {
            options,
            tests: tests.into(),
            preludes: HashSet::new(),
            is_unlisted: false,
            is_closed_to_helpers: false,
            spent: Duration::ZERO,
            running_since: None,
        }
    }

    /// Whether it has nothing left to hand out.
    pub(crate) fn is_spent(&self) -> bool {
        self.tests.is_empty() && !self.is_unlisted
    }

    /// When it will have used up `limit`. This starts its clock, if that is not running.
    pub(crate) fn deadline(&mut self, limit: Duration, now: Instant) -> Instant {
        *self.running_since.get_or_insert(now) + limit.saturating_sub(self.spent)
    }

    /// Leaves `waited` out of the time that it has used.
    pub(crate) fn put_off_deadline(&mut self, waited: Duration) {
        if let Some(since) = &mut self.running_since {
            *since += waited;
        }
    }

    pub(crate) fn stop_clock(&mut self, now: Instant) {
        if let Some(since) = self.running_since.take() {
            self.spent += now.since(since);
        }
    }
}
