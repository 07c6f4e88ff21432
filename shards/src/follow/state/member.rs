//! One process or job of a harness: what it is doing, and what it has run.

use std::time::Duration;

use shardwatch_reports::record::Record;
use shardwatch_runners::{HarnessId, UnitId};
use shardwatch_watchdog::clock::Instant;

use super::book::{Book, Entry};
use super::harness::Harness;
use super::running_test::RunningTest;
use crate::outbox::rounded_seconds;
use crate::timeouts::{ExpectedDurations, FileDeadline, Precedents, RequestClock};
use crate::verdict::{EarlierWork, RecentTests, TimeLimit};

pub(in crate::follow) struct Member {
    pub harness: HarnessId,
    /// What its leader calls it, if anything.
    pub worker: Option<String>,
    /// Its numbers in the journal.
    pub slot: usize,
    process: u64,
    pub activity: Activity,
    /// The unit whose tests it is running, and since when.
    span: Option<(UnitId, Instant)>,
    /// The least that the span has taken. A short job is heard of only once it has ended.
    least_span: Duration,
    /// What it has run, the latest last.
    units: Vec<UnitId>,
    test_count: usize,
    recent_tests: RecentTests,
}

pub(in crate::follow) enum Activity {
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

impl Member {
    pub(in crate::follow) fn new(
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
            least_span: Duration::ZERO,
            units: Vec::new(),
            test_count: 0,
            recent_tests: RecentTests::default(),
        }
    }

    pub(in crate::follow) fn test(&mut self) -> Option<&mut RunningTest> {
        match &mut self.activity {
            Activity::InTest(test) => Some(test),
            _ => None,
        }
    }

    /// Ends its running test, if it has one.
    pub(in crate::follow) fn take_test(&mut self) -> Option<Box<RunningTest>> {
        match std::mem::replace(&mut self.activity, Activity::Idle) {
            Activity::InTest(test) => Some(test),
            other => {
                self.activity = other;
                None
            }
        }
    }

    /// Its running test, if it has one, will get no result from it.
    pub(in crate::follow) fn give_back_test(&mut self, harness: &mut Harness) {
        if let Some(unfinished) = self.take_test() {
            harness.put_back(unfinished.number, &unfinished.entry);
        }
    }

    pub(in crate::follow) fn clock(&mut self) -> Option<&mut RequestClock> {
        match &mut self.activity {
            Activity::InUnit(_, clock) => Some(clock),
            Activity::InTest(test) => Some(&mut test.clock),
            Activity::Other | Activity::Idle | Activity::Leaving { .. } => None,
        }
    }

    /// When it must next be looked at. With none, its harness's deadline holds.
    pub(in crate::follow) fn deadline(&self) -> Option<Instant> {
        match &self.activity {
            Activity::Other | Activity::Idle => None,
            Activity::InUnit(_, clock) => Some(clock.deadline()),
            Activity::InTest(test) => Some(test.deadline()),
            Activity::Leaving { until } => Some(*until),
        }
    }

    pub(in crate::follow) fn enter_unit(&mut self, unit: UnitId, book: &Book<'_>) {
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

    pub(in crate::follow) fn start_test(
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
        let test = RunningTest::new(number, entry, file_deadline, &precedents, durations, book);
        self.activity = Activity::InTest(test.into());
    }

    /// Watches a test that is not this run's to report. The journal hears nothing of that.
    pub(in crate::follow) fn borrow_test(
        &mut self,
        number: usize,
        harness: &Harness,
        durations: &ExpectedDurations<'_>,
        book: &Book<'_>,
    ) {
        let precedents = Precedents {
            has_test_in_process: false,
            has_test_of_its_unit: false,
            retries: 0,
        };
        let entry = harness.borrowed_entry(number, self.slot);
        let test = RunningTest::new(number, entry, None, &precedents, durations, book);
        self.activity = Activity::InTest(test.into());
    }

    pub(in crate::follow) fn extend_span(&mut self, least: Duration) {
        self.least_span = least;
    }

    /// Tells the journal that it has taken up `unit`, unless that is known.
    pub(in crate::follow) fn begin_span(
        &mut self,
        unit: &UnitId,
        harness: &mut Harness,
        book: &mut Book<'_>,
    ) {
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

    pub(in crate::follow) fn end_span(&mut self, harness: &mut Harness, book: &mut Book<'_>) {
        let Some((unit, since)) = self.span.take() else {
            return;
        };
        let now = book.outbox.now();
        harness.time_in_units.entry(unit).or_default().leave(now);
        book.outbox.record(Record::Left {
            device_bytes: None,
            at: book.outbox.journal_time(),
            slot: self.slot,
            seconds: rounded_seconds(now.since(since).max(self.least_span)),
        });
    }

    /// What the process ran before its latest unit or test.
    pub(in crate::follow) fn earlier_work(&self) -> EarlierWork {
        let mut units = self.units.clone();
        units.retain(|unit| Some(unit) != self.units.last());
        EarlierWork {
            units,
            test_count: self.test_count,
            recent_tests: self.recent_tests.clone(),
        }
    }

    pub(in crate::follow) fn count_test(&mut self, entry: &Entry) {
        self.test_count += 1;
        if let Some(name) = &entry.name {
            self.recent_tests.add(&entry.unit, name);
        }
    }
}
