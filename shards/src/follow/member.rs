//! One process of a harness: what it is doing, how long that may take, and what it has run.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_reports::record::{Phase, Record};
use shardwatch_runners::{HarnessId, Report, Status, SuiteLimit, TestName, UnitId};
use shardwatch_watchdog::clock::Instant;

use super::book::{Book, Entry};
use super::harness::Harness;
use crate::lane::config::Lane;
use crate::outbox::rounded_seconds;
use crate::timeouts::{ExpectedDurations, FileDeadline, Precedents, RequestClock, TEARDOWN_GRACE};
use crate::verdict::{Attempt, EarlierWork, TimeLimit, Trouble, TroubleKind};

const MOST_RECENT_TESTS: usize = 20;
/// The least and the most by which evidence comes before a suite's own timer.
const LEAST_LEAD: Duration = Duration::from_millis(500);
const MOST_LEAD: Duration = Duration::from_secs(3);
/// A suite starts its timer a moment before we hear of it.
const TIMER_SLACK: Duration = Duration::from_millis(100);

pub(super) struct Member {
    pub harness: HarnessId,
    /// What its leader calls it, if anything.
    pub worker: Option<String>,
    /// Its numbers in the journal.
    pub slot: usize,
    process: u64,
    pub activity: Activity,
    /// The unit whose tests it is running, and since when.
    span: Option<(UnitId, Instant)>,
    /// What it has run, the latest last.
    units: Vec<UnitId>,
    test_count: usize,
    recent_tests: VecDeque<TestName>,
}

pub(super) enum Activity {
    /// At work outside every unit: starting, collecting or closing.
    Other,
    /// Between two tests.
    Idle,
    InUnit(UnitId, Box<RequestClock>),
    InTest(Box<RunningTest>),
    /// Its word no longer counts. It may tear down until then, and is then killed.
    Leaving {
        until: Instant,
    },
}

pub(super) struct RunningTest {
    pub number: usize,
    pub entry: Entry,
    pub clock: RequestClock,
    has_override: bool,
    suite_timer: Option<SuiteTimer>,
    /// Evidence that was taken while it ran on.
    pub trouble: Option<Trouble>,
    /// It has passed a limit of ours, so it is a hang however it ends.
    pub is_overdue: bool,
}

/// A limit that the suite enforces itself, if the test can be reached.
#[derive(Clone, Copy)]
struct SuiteTimer {
    limit: TimeLimit,
    fires_at: Instant,
    is_evidence_taken: bool,
}

impl Member {
    pub(super) fn new(
        harness: HarnessId,
        worker: Option<String>,
        slot: usize,
        process: u64,
    ) -> Self {
        Self {
            harness,
            worker,
            slot,
            process,
            activity: Activity::Other,
            span: None,
            units: Vec::new(),
            test_count: 0,
            recent_tests: VecDeque::new(),
        }
    }

    pub(super) fn test(&mut self) -> Option<&mut RunningTest> {
        match &mut self.activity {
            Activity::InTest(test) => Some(test),
            _ => None,
        }
    }

    /// Ends its running test, if it has one.
    pub(super) fn take_test(&mut self) -> Option<Box<RunningTest>> {
        match std::mem::replace(&mut self.activity, Activity::Idle) {
            Activity::InTest(test) => Some(test),
            other => {
                self.activity = other;
                None
            }
        }
    }

    pub(super) fn clock(&mut self) -> Option<&mut RequestClock> {
        match &mut self.activity {
            Activity::InUnit(_, clock) => Some(clock),
            Activity::InTest(test) => Some(&mut test.clock),
            Activity::Other | Activity::Idle | Activity::Leaving { .. } => None,
        }
    }

    /// When it must next be looked at. With none, its harness's deadline holds.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match &self.activity {
            Activity::Other | Activity::Idle => None,
            Activity::InUnit(_, clock) => Some(clock.deadline()),
            Activity::InTest(test) => Some(
                test.evidence_due()
                    .map_or(test.clock.deadline(), |due| due.min(test.clock.deadline())),
            ),
            Activity::Leaving { until } => Some(*until),
        }
    }

    pub(super) fn enter_unit(&mut self, unit: UnitId, book: &Book<'_>) {
        let own_limit = book
            .rules_for(&Entry::of_unit(unit.clone(), 0))
            .test_timeout;
        let limit = TimeLimit::fixed(
            own_limit.unwrap_or(book.lane.timeouts.test.after),
            "test-timeout",
        );
        let clock = RequestClock::new(book.outbox.now(), limit, None);
        self.activity = Activity::InUnit(unit, clock.into());
    }

    pub(super) fn start_test(
        &mut self,
        number: usize,
        harness: &mut Harness,
        durations: &ExpectedDurations<'_>,
        book: &mut Book<'_>,
    ) {
        let now = book.outbox.now();
        let (entry, retries) = harness.start(number, self.slot, book);
        let precedents = Precedents {
            has_test_in_process: self.test_count > 0,
            has_test_of_its_unit: self.test_count > 0 && self.units.last() == Some(&entry.unit),
            retries,
        };
        self.begin_span(&entry.unit, harness, book);
        book.outbox.record(Record::Started {
            at: book.outbox.journal_time(),
            slot: self.slot,
            name: entry.name.as_ref().map(ToString::to_string),
        });
        let time = harness.time_in_units.entry(entry.unit.clone()).or_default();
        let spent = time.enter(now);
        time.leave(now);
        let file_limit = book.lane.file_timeout_of(&entry.unit, &entry.markers);
        let file_deadline = file_limit
            .filter(|_| !time.is_used_up)
            .map(|limit| FileDeadline {
                at: now + limit.after.saturating_sub(spent),
                limit: limit.after,
            });
        let own_limit = book.rules_for(&entry).test_timeout;
        let limit = TimeLimit::fixed(
            own_limit.unwrap_or(book.lane.timeouts.test.after),
            "test-timeout",
        );
        let relative = durations.limits(&entry.unit, entry.name.as_ref(), &precedents);
        let mut clock = RequestClock::new(now, limit, file_deadline);
        clock.restart(now, limit, relative.filter(|_| own_limit.is_none()));
        self.activity = Activity::InTest(Box::new(RunningTest {
            number,
            entry,
            clock,
            has_override: own_limit.is_some(),
            suite_timer: None,
            trouble: None,
            is_overdue: false,
        }));
    }

    /// Tells the journal that it has taken up `unit`, unless that is known.
    pub(super) fn begin_span(&mut self, unit: &UnitId, harness: &mut Harness, book: &mut Book<'_>) {
        if self.span.as_ref().is_some_and(|(open, _)| open == unit) {
            return;
        }
        self.end_span(harness, book);
        let now = book.outbox.now();
        harness
            .time_in_units
            .entry(unit.clone())
            .or_default()
            .enter(now);
        self.span = Some((unit.clone(), now));
        self.units.push(unit.clone());
        book.outbox.record(Record::Began {
            at: book.outbox.journal_time(),
            slot: self.slot,
            process: self.process,
            unit: unit.to_string(),
            device: None,
        });
    }

    pub(super) fn end_span(&mut self, harness: &mut Harness, book: &mut Book<'_>) {
        let Some((unit, since)) = self.span.take() else {
            return;
        };
        let now = book.outbox.now();
        harness.time_in_units.entry(unit).or_default().leave(now);
        book.outbox.record(Record::Left {
            at: book.outbox.journal_time(),
            slot: self.slot,
            seconds: rounded_seconds(now.since(since)),
        });
    }

    /// What the process ran before its latest unit or test.
    pub(super) fn earlier_work(&self) -> EarlierWork {
        let mut units = self.units.clone();
        units.retain(|unit| Some(unit) != self.units.last());
        EarlierWork {
            units,
            test_count: self.test_count,
            recent_tests: self.recent_tests.iter().cloned().collect(),
        }
    }

    pub(super) fn count_test(&mut self, entry: &Entry) {
        self.test_count += 1;
        self.recent_tests.extend(entry.name.clone());
        if self.recent_tests.len() > MOST_RECENT_TESTS {
            self.recent_tests.pop_front();
        }
    }
}

impl RunningTest {
    /// An override outranks the suite's own limits, and `--test-timeout` outranks its default.
    pub(super) fn take_limit(
        &mut self,
        limit: Option<SuiteLimit>,
        is_enforced: bool,
        now: Instant,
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
                fires_at: now + ours.after,
                is_evidence_taken: false,
            });
            ours.after += time_to_tear_down(lane);
        } else {
            self.suite_timer.take_if(|timer| !timer.is_evidence_taken);
        }
        if !self.has_override && (is_own || !lane.timeouts.test_is_forced) {
            self.clock.set_limit(now, ours, is_own);
            if limit.is_some() && lane.timeouts.file.would_undercut(ours.after) {
                self.clock.lift_file_deadline();
            }
        }
    }

    /// We may have been too busy with other evidence to take this test's in time.
    pub(super) fn take_time_out(&mut self, now: Instant) {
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
        Some(Instant::default() + (timer.fires_at.since(Instant::default()) - lead))
    }

    /// The suite's limit, if it is time for the evidence on that. It says so once.
    pub(super) fn take_evidence_due(&mut self, now: Instant) -> Option<TimeLimit> {
        self.evidence_due()
            .filter(|due| *due <= now && now < self.clock.deadline())?;
        let timer = self.suite_timer.as_mut()?;
        timer.is_evidence_taken = true;
        Some(timer.limit)
    }

    /// The suite's limit, if its timer has fired or should have.
    pub(super) fn passed_limit(&self, now: Instant) -> Option<TimeLimit> {
        let timer = self
            .suite_timer
            .filter(|timer| now + TIMER_SLACK >= timer.fires_at)?;
        Some(timer.limit)
    }

    /// Whether a `report` that the test gives now is that of a hang. One that the suite expects
    /// of its own timer is not.
    pub(super) fn has_hung(&self, report: &Report, now: Instant) -> bool {
        let has_timed_out = report.status == Status::Failed && self.passed_limit(now).is_some();
        self.trouble.is_some() && (self.is_overdue || has_timed_out)
    }
}

/// The attempt of a test that has ended by itself after its `trouble`, which its failures follow from.
pub(super) fn after_a_hang(mut attempt: Attempt, trouble: Option<Trouble>) -> Attempt {
    for problem in &mut attempt.report.problems {
        problem.expected = true;
    }
    Attempt { trouble, ..attempt }
}

pub(super) fn time_to_tear_down(lane: &Lane) -> Duration {
    lane.timeouts.kill_grace.max(TEARDOWN_GRACE)
}
