//! A pass: some of a unit's tests, and the terms on which they run.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_runners::{Subject, UnitId};
use shardwatch_watchdog::clock::Instant;

/// A position in the run's list of units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct UnitIndex(pub usize);

/// Which other workers may run at the same time, from the most to the fewest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Neighbours {
    Any,
    /// It has so many devices to itself.
    NoneOnItsDevices(usize),
    /// It runs alone and sees every device, of which it needs so many.
    None(usize),
}

impl Neighbours {
    pub(super) fn devices_needed(self) -> usize {
        match self {
            Self::Any => 1,
            Self::NoneOnItsDevices(count) | Self::None(count) => count,
        }
    }
}

/// One of the sets of variables that overrides give, as the queue has numbered them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EnvIndex(pub usize);

/// Why a pass runs, and beside whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Terms {
    /// Which of the repeats it belongs to.
    pub sample: usize,
    pub neighbours: Neighbours,
    pub env: EnvIndex,
    /// If it follows a red attempt: how many of the test's `retries` have been used, this included.
    pub retry: Option<usize>,
    /// 0 if its results count. Otherwise it is that audit of its tests: the first, the second and
    /// so on.
    pub audit: usize,
    /// Its one test has had a checker's finding, and now gets a process to itself.
    pub is_second_look: bool,
}

impl Terms {
    /// Whether the pass cannot share a process with any other.
    pub(super) fn need_own_process(self) -> bool {
        self.retry.is_some() || self.neighbours != Neighbours::Any || self.is_second_look
    }

    /// For the first attempt at a sample.
    pub(super) fn first(sample: usize, neighbours: Neighbours, env: EnvIndex) -> Self {
        Self {
            sample,
            neighbours,
            env,
            retry: None,
            audit: 0,
            is_second_look: false,
        }
    }

    pub(super) fn retries_used(self) -> usize {
        self.retry.unwrap_or(0)
    }

    pub(super) fn is_audit(self) -> bool {
        self.audit > 0
    }

    pub(super) fn for_counted_retry(self) -> Self {
        Self {
            retry: Some(self.retries_used() + 1),
            ..self
        }
    }

    /// For a retry that the test's device or its neighbours made necessary.
    pub(super) fn for_free_retry(self, neighbours: Neighbours) -> Self {
        Self {
            neighbours,
            retry: Some(self.retries_used()),
            ..self
        }
    }

    pub(super) fn for_second_look(self) -> Self {
        Self {
            is_second_look: true,
            ..self
        }
    }

    pub(super) fn for_audit(self) -> Self {
        Self {
            retry: None,
            audit: self.audit + 1,
            ..self
        }
    }
}

/// The unit that results belong to, and the terms of the pass that they come from.
#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub index: UnitIndex,
    pub unit: UnitId,
    pub terms: Terms,
}

#[derive(Clone, PartialEq)]
pub(super) struct Pass {
    pub terms: Terms,
    /// Those that no slot has claimed.
    pub tests: VecDeque<Subject>,
    /// The unit's tests are not known yet.
    pub is_unlisted: bool,
    /// A second process could not run its tests, so no further one is to join in.
    pub is_closed_to_helpers: bool,
    /// The time that it has used, and since when it has been using more.
    spent: Duration,
    running_since: Option<Instant>,
}

impl Pass {
    pub(super) fn new(terms: Terms, tests: impl Into<VecDeque<Subject>>) -> Self {
        Self {
            terms,
            tests: tests.into(),
            is_unlisted: false,
            is_closed_to_helpers: false,
            spent: Duration::ZERO,
            running_since: None,
        }
    }

    /// Whether it has nothing left to hand out.
    pub(super) fn is_spent(&self) -> bool {
        self.tests.is_empty() && !self.is_unlisted
    }

    /// When it will have used up `limit`. This starts its clock, if that is not running.
    pub(super) fn deadline(&mut self, limit: Duration, now: Instant) -> Instant {
        *self.running_since.get_or_insert(now) + limit.saturating_sub(self.spent)
    }

    /// Leaves `waited` out of the time that it has used.
    pub(super) fn excuse(&mut self, waited: Duration) {
        if let Some(since) = &mut self.running_since {
            *since += waited;
        }
    }

    pub(super) fn stop_clock(&mut self, now: Instant) {
        if let Some(since) = self.running_since.take() {
            self.spent += now.since(since);
        }
    }
}
