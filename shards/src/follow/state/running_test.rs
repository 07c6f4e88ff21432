//! A test that is running: its limits, the suite's own, and the evidence that has been taken on it.

use std::time::Duration;

use shardwatch_reports::record::Phase;
use shardwatch_runners::{Position, Report, Status, SuiteLimit};
use shardwatch_watchdog::clock::Instant;

use super::book::{Book, Entry};
use crate::lane::config::Lane;
use crate::timeouts::{ExpectedDurations, FileDeadline, Precedents, RequestClock, TEARDOWN_GRACE};
use crate::verdict::{Attempt, TimeLimit, Trouble, TroubleKind};

/// The least and the most by which evidence comes before a suite's own timer.
const LEAST_LEAD: Duration = Duration::from_millis(500);
const MOST_LEAD: Duration = Duration::from_secs(3);
/// A suite starts its timer a moment before we hear of it.
const TIMER_SLACK: Duration = Duration::from_millis(100);

pub(in crate::follow) struct RunningTest {
    pub number: usize,
    pub entry: Entry,
    pub clock: RequestClock,
    has_override: bool,
    suite_timer: Option<SuiteTimer>,
    /// Evidence that was taken while it ran on.
    pub trouble: Option<Trouble>,
    /// It has passed a limit of ours, so it is a hang however it ends.
    pub is_overdue: bool,
    pub killing: Option<Killing>,
}

/// An overdue job's processes are killed again and again, `until` its harness is given up on.
pub(in crate::follow) struct Killing {
    pub again_at: Instant,
    pub until: Instant,
    pub position: Position,
}

/// A limit that the suite enforces itself, if the test can be reached.
#[derive(Clone, Copy)]
struct SuiteTimer {
    limit: TimeLimit,
    fires_at: Instant,
    is_evidence_taken: bool,
}

impl RunningTest {
    pub(super) fn new(
        number: usize,
        entry: Entry,
        file_deadline: Option<FileDeadline>,
        precedents: &Precedents,
        durations: &ExpectedDurations<'_>,
        book: &Book<'_>,
    ) -> Self {
        let now = book.outbox.now();
        let own_limit = book.rules_for(&entry).test_timeout;
        let limit = TimeLimit::fixed(
            own_limit.unwrap_or(book.lane.timeouts.test.after),
            "test-timeout",
        );
        let relative = durations.limits(&entry.unit, entry.name.as_ref(), precedents);
        let mut clock = RequestClock::new(now, limit, file_deadline);
        clock.restart(now, limit, relative.filter(|_| own_limit.is_none()));
        Self {
            number,
            entry,
            clock,
            has_override: own_limit.is_some(),
            suite_timer: None,
            trouble: None,
            is_overdue: false,
            killing: None,
        }
    }

    /// When it must next be looked at.
    pub(super) fn deadline(&self) -> Instant {
        if let Some(killing) = &self.killing {
            return killing.again_at.min(killing.until);
        }
        let own = self.clock.deadline();
        self.evidence_due().map_or(own, |due| due.min(own))
    }

    /// An override outranks the suite's own limits, and `--test-timeout` outranks its default. The
    /// limit counts from `since`.
    pub(in crate::follow) fn take_limit(
        &mut self,
        limit: Option<SuiteLimit>,
        is_enforced: bool,
        since: Instant,
        lane: &Lane,
    ) {
        let is_own = limit.is_some_and(|limit| limit.is_own);
        let mut ours = match limit {
            None => TimeLimit::fixed(lane.timeouts.test.after, "test-timeout"),
            // Every wait has a deadline, also where the suite wants none.
            Some(SuiteLimit { after: None, .. }) => {
                TimeLimit::fixed(lane.unbounded_wait(), "lane-timeout")
            }
            Some(SuiteLimit {
                after: Some(after),
                name,
                ..
            }) => TimeLimit::fixed(after, name),
        };
        if is_enforced {
            self.suite_timer = Some(SuiteTimer {
                limit: ours,
                fires_at: since + ours.after,
                is_evidence_taken: false,
            });
            ours.after += time_to_tear_down(lane);
        } else {
            self.suite_timer.take_if(|timer| !timer.is_evidence_taken);
        }
        if !self.has_override && (is_own || !lane.timeouts.test_is_forced) {
            self.clock.set_limit(since, ours, is_own);
            if limit.is_some() && lane.timeouts.file.would_undercut(ours.after) {
                self.clock.lift_file_deadline();
            }
        }
    }

    /// We may have been too busy with other evidence to take this test's in time.
    pub(in crate::follow) fn take_time_out(&mut self, now: Instant) {
        let Some(timer) = &mut self.suite_timer else {
            return;
        };
        timer.fires_at = timer.fires_at.min(now);
        timer.is_evidence_taken = true;
        self.trouble.get_or_insert(Trouble {
            in_test: true,
            ..Trouble::new(TroubleKind::Hang(timer.limit), Phase::Call)
        });
    }

    fn evidence_due(&self) -> Option<Instant> {
        let timer = self.suite_timer.filter(|timer| !timer.is_evidence_taken)?;
        let after = timer.limit.after;
        let lead = (after / 20).clamp(LEAST_LEAD, MOST_LEAD).min(after / 2);
        Some(timer.fires_at - lead)
    }

    /// The suite's limit, if it is time for the evidence on that. It says so once.
    pub(in crate::follow) fn take_evidence_due(&mut self, now: Instant) -> Option<TimeLimit> {
        self.evidence_due()
            .filter(|due| *due <= now && now < self.clock.deadline())?;
        let timer = self.suite_timer.as_mut()?;
        timer.is_evidence_taken = true;
        Some(timer.limit)
    }

    /// The suite's limit, if its timer has fired or should have.
    pub(in crate::follow) fn passed_limit(&self, now: Instant) -> Option<TimeLimit> {
        let timer = self
            .suite_timer
            .filter(|timer| now + TIMER_SLACK >= timer.fires_at)?;
        Some(timer.limit)
    }

    /// Whether a `report` that the test gives now is that of a hang. One that the suite expects
    /// of its own timer is not.
    pub(in crate::follow) fn has_hung(&self, report: &Report, now: Instant) -> bool {
        let has_timed_out = report.status == Status::Failed && self.passed_limit(now).is_some();
        self.trouble.is_some() && (self.is_overdue || has_timed_out)
    }
}

/// The attempt of a test that has ended by itself after its `trouble`, which its failures follow from.
pub(in crate::follow) fn after_a_hang(mut attempt: Attempt, trouble: Option<Trouble>) -> Attempt {
    for problem in &mut attempt.report.problems {
        problem.expected = true;
    }
    Attempt { trouble, ..attempt }
}

pub(in crate::follow) fn time_to_tear_down(lane: &Lane) -> Duration {
    lane.timeouts.kill_grace.max(TEARDOWN_GRACE)
}
