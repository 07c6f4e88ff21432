//! Turns the lines that GoogleTest prints into events.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Termination};

use super::known::Known;
use super::marks::{Marked, caught_crash, without_colour};
use crate::api::{Event, Position, RequestEnd, RunEvent, TestEvent, UserMessage};
use crate::frameworks::gtest::names::{is_disabled, suite_of, suite_set_up};
use crate::frameworks::gtest::outside::{Heading, Outside};
use crate::frameworks::gtest::report::ReportFile;
use crate::model::{Problem, Report, Status, TestName, UnitId};
use crate::support::batch::Decoder;

/// A line is looked at when it ends, or when it is this long.
const LONGEST_LINE: usize = 1 << 20;

pub(crate) struct Follower {
    unit: UnitId,
    waiting: HashMap<TestName, usize>,
    /// By suite: its tests, in the order in which they are likely to run.
    suites: HashMap<String, Vec<TestName>>,
    /// There is none if a lane's own settings have each process write one.
    pub report: Option<ReportFile>,
    /// After a failure, the process runs no further test and calls them all skipped.
    pub stops_at_failure: bool,
    /// The tests that have failed in this process, in any of their runs.
    failed: HashSet<String>,
    /// The request has been ended while the process goes on. Nothing that follows is believed.
    has_given_up: bool,
    current: Option<Current>,
    /// A test that runs although it was not asked for, or not again. A `main` may set the filter
    /// itself, or run the suite once for each device.
    stranger: Option<String>,
    line: Vec<u8>,
    output: Capture,
    /// Why the current suite's set-up seems to have failed. If it did, GoogleTest calls its tests
    /// skipped.
    broken_set_up: Option<String>,
    outside: Outside,
    any_started: bool,
    any_failed: bool,
    /// Whether any of the default printer's lines has come.
    has_seen_mark: bool,
    known: Rc<Known>,
}

struct Current {
    name: TestName,
    index: usize,
    /// Until its `RUN` line, it stands in for its suite's set-up.
    running: bool,
    /// A test can print what looks like its result, so only the last one before the next test
    /// counts.
    status: Option<Status>,
}

impl Follower {
    /// `waiting` gives each test's position in the request.
    pub(crate) fn new(
        unit: &UnitId,
        waiting: HashMap<TestName, usize>,
        output: Capture,
        known: Rc<Known>,
    ) -> Self {
        let mut suites: HashMap<String, Vec<TestName>> = HashMap::new();
        for name in waiting.keys() {
            let tests = suites.entry(suite_of(name).into()).or_default();
            tests.push(name.clone());
        }
        for tests in suites.values_mut() {
            tests.sort_by_cached_key(|name| (is_disabled(name), waiting[name]));
        }
        Self {
            unit: unit.clone(),
            waiting,
            suites,
            report: None,
            stops_at_failure: false,
            failed: HashSet::new(),
            has_given_up: false,
            current: None,
            line: Vec::new(),
            output,
            broken_set_up: None,
            outside: Outside::default(),
            any_started: false,
            any_failed: false,
            has_seen_mark: false,
            stranger: None,
            known,
        }
    }

    /// Whether a test that is said to have this `status` has in truth not been tried.
    fn is_passed_over(&self, status: Status) -> bool {
        status == Status::Skipped && self.stops_at_failure && !self.failed.is_empty()
    }

    /// Whether tests may have run whose names have not been printed.
    fn may_hide_tests(&self) -> bool {
        !self.has_seen_mark || !self.known.has_usual_printer.get()
    }

    fn read_line(&mut self, line: &[u8], events: &mut Vec<Event>) {
        let line = &*without_colour(line);
        let between_tests = self
            .current
            .as_ref()
            .is_none_or(|current| !current.running || current.status.is_some());
        let Some(marked) = Marked::read(line) else {
            if between_tests && self.stranger.is_none() {
                self.outside.hear(&String::from_utf8_lossy(line));
            }
            return self.output.push(line);
        };
        self.has_seen_mark = true;
        let mark = marked.mark;
        let name = marked.name();
        if mark == b"RUN" {
            self.stranger.take_if(|_| between_tests);
            self.known.trust_printer();
        }
        match (mark, &mut self.current) {
            (b"RUN", Some(current))
                if !current.running
                    && (*current.name == *name || self.waiting.contains_key(name)) =>
            {
                if let Some((name, index)) = self.waiting.remove_entry(name) {
                    self.waiting.insert(
                        std::mem::replace(&mut current.name, name),
                        std::mem::replace(&mut current.index, index),
                    );
                    events.push(Event::Test(TestEvent::Started(index)));
                }
                current.running = true;
                self.broken_set_up = self.outside.take_failure();
            }
            (b"RUN", _) if between_tests && self.waiting.contains_key(name) => {
                self.start(name, true, events)
            }
            (b"RUN", _) if between_tests => self.meet_stranger(name, events),
            (b"OK" | b"FAILED" | b"SKIPPED", _) if self.stranger.as_deref() == Some(name) => {
                self.part_with_stranger(mark == b"FAILED", events);
            }
            (b"OK" | b"FAILED" | b"SKIPPED", Some(current))
                if *current.name == *name && current.running =>
            {
                current.status = Some(match mark {
                    b"OK" => Status::Passed,
                    b"SKIPPED" => Status::Skipped,
                    _ => Status::Failed,
                });
                // What looked like the test's end before this was not, so what followed it was the
                // test's own.
                self.outside.take_failure();
                self.output.push(marked.before);
                if mark == b"FAILED" {
                    let output = self.output.peek();
                    if let Some(crash) = caught_crash(&output) {
                        current.status = None;
                        self.has_given_up = true;
                        return events.push(Event::Ended(RequestEnd::Died(crash)));
                    }
                    let problem = Problem::new(Phase::Call, Heading::Failure.message_in(&output));
                    events.push(Event::Test(TestEvent::Failing { problem, output }));
                }
            }
            // The summary has a line for the tests that passed, and goes on if anything failed.
            (b"PASSED", None) => {
                self.outside.summary_is_clean = Some(true);
                self.skip_disabled(events);
            }
            (b"DISABLED", _) if between_tests => {}
            (b"FAILED", None) if self.outside.summary_is_clean.is_some() => {
                self.outside.summary_is_clean = Some(false);
                self.output.push(line);
            }
            (b"----------", _) if between_tests => {
                self.hold_failure_outside();
                self.finish(events);
                let mut members = marked
                    .opened_suite()
                    .and_then(|suite| self.suites.get(suite))
                    .into_iter()
                    .flatten();
                if let Some(first) = members
                    .find(|name| self.waiting.contains_key(*name))
                    .cloned()
                {
                    self.start(&first, false, events);
                }
            }
            _ => self.output.push(line),
        }
    }

    fn meet_stranger(&mut self, name: &str, events: &mut Vec<Event>) {
        self.finish(events);
        events.push(Event::Message(UserMessage::Log(self.output.take())));
        events.push(Event::Test(TestEvent::Progress));
        self.stranger = Some(name.into());
        // It would only hang or crash once more.
        if self.known.lost_tests.borrow().contains(name) {
            self.give_up_behind(name, events);
            events.push(Event::Ended(RequestEnd::Exited { is_clean: true }));
            self.has_given_up = true;
        }
    }

    fn part_with_stranger(&mut self, has_failed: bool, events: &mut Vec<Event>) {
        if let Some(name) = self.stranger.take().filter(|_| has_failed)
            && self.failed.insert(name.clone())
        {
            let output = self.output.take();
            let assertion = Heading::Failure.message_in(&output);
            let message = format!("`{name}` failed in a further run: {assertion}");
            let report = Report::failed(Problem::new(Phase::Call, message));
            self.any_failed = true;
            events.push(Event::finished(None, report, output));
        }
    }

    /// No process will get past the `stranger` to the tests that are left.
    fn give_up_behind(&mut self, stranger: &str, events: &mut Vec<Event>) {
        let reason =
            format!("the executable's `main` sets the filter, so it cannot get past {stranger}");
        let mut left: Vec<_> = self.waiting.drain().map(|(_, index)| index).collect();
        left.extend(self.current.take().map(|current| current.index));
        left.sort_unstable();
        for index in left {
            let report = Report::with_status(Status::NotRun, &reason);
            events.push(Event::finished(Some(index), report, String::new()));
        }
    }

    /// Only the executable knows whether it runs disabled tests. Those that it has passed over are
    /// skipped.
    fn skip_disabled(&mut self, events: &mut Vec<Event>) {
        for (_, index) in self.waiting.extract_if(|name, _| is_disabled(name)) {
            let report = Report::with_status(Status::Skipped, "disabled");
            events.push(Event::finished(Some(index), report, String::new()));
        }
    }

    /// The process has got to its end unseen, since its printer is quiet or a test has left its
    /// output redirected. Its `reports` have the results that are missing.
    fn finish_from_report(
        &mut self,
        mut reports: HashMap<String, Report>,
        events: &mut Vec<Event>,
    ) {
        let current = self.current.take();
        self.waiting
            .extend(current.map(|current| (current.name, current.index)));
        let mut unfinished: Vec<_> = self.waiting.clone().into_iter().collect();
        unfinished.sort_by_key(|(_, index)| *index);
        let failures = reports
            .iter()
            .filter(|(_, report)| report.status == Status::Failed);
        self.failed.extend(failures.map(|(name, _)| name.clone()));
        for (name, index) in unfinished {
            let report = reports.remove(&*name);
            let Some(report) = report.filter(|report| !self.is_passed_over(report.status)) else {
                continue;
            };
            self.waiting.remove(&name);
            let has_failed = report.status == Status::Failed;
            self.any_failed |= has_failed;
            let output = if has_failed {
                self.output.take()
            } else {
                String::new()
            };
            events.push(Event::finished(Some(index), report, output));
        }
    }

    fn hold_failure_outside(&mut self) {
        if let Some(message) = self.outside.take_failure() {
            let phase = if self.any_started {
                Phase::Teardown
            } else {
                Phase::SetUp
            };
            self.outside.hold(phase, message, self.output.peek());
        }
    }

    fn start(&mut self, name: &str, running: bool, events: &mut Vec<Event>) {
        self.finish(events);
        if let Some((name, index)) = self.waiting.remove_entry(name) {
            let stand_in = self.current.take();
            self.waiting
                .extend(stand_in.map(|current| (current.name, current.index)));
            self.current = Some(Current {
                name,
                index,
                running,
                status: None,
            });
            self.any_started = true;
            events.extend([
                Event::Message(UserMessage::Log(self.output.take())),
                Event::Test(TestEvent::Started(index)),
            ]);
        }
    }

    fn finish(&mut self, events: &mut Vec<Event>) {
        let Some(Current {
            name,
            index,
            status: Some(status),
            ..
        }) = self.current.take_if(|current| current.status.is_some())
        else {
            return;
        };
        if self.is_passed_over(status) {
            self.waiting.insert(name, index);
            return;
        }
        let output = self.output.take();
        let report = match (status, self.broken_set_up.clone()) {
            (Status::Skipped, Some(why)) => Report::failed(Problem::new(Phase::SetUp, why)),
            (Status::Failed, _) => Report::failed(Problem::new(
                Phase::Call,
                Heading::Failure.message_in(&output),
            )),
            _ => Report::with_status(status, Heading::Skipped.message_in(&output)),
        };
        // Before 1.12, GoogleTest runs the tests of a suite whose set-up has failed.
        if let Some(why) = self.broken_set_up.take_if(|_| status != Status::Skipped) {
            self.outside.hold(Phase::SetUp, why, output.clone());
        }
        events.push(Event::Run(RunEvent::SetUpSucceeded(vec![
            suite_set_up(&self.unit, &name).what,
        ])));
        if report.status == Status::Failed {
            self.any_failed = true;
            self.failed.insert(name.to_string());
        }
        events.push(Event::finished(Some(index), report, output));
    }
}

impl Decoder for Follower {
    fn output(&mut self, output: &[u8], events: &mut Vec<Event>) {
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            if self.has_given_up {
                return;
            }
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.read_line(&line, events);
            } else if self.line.len() > LONGEST_LINE {
                self.output
                    .push(self.line.drain(..LONGEST_LINE / 2).as_slice());
            }
        }
    }

    fn exited(&mut self, exit: &Termination, events: &mut Vec<Event>) -> bool {
        if self.has_given_up {
            return false;
        }
        let is_unseen =
            self.may_hide_tests() || (self.any_started && self.outside.summary_is_clean.is_none());
        let reports = exit
            .code()
            .filter(|_| is_unseen)
            .and_then(|_| self.report.as_ref()?.read());
        let reports = reports.filter(|reports| {
            reports
                .values()
                .any(|report| report.status != Status::NotRun)
        });
        let has_summary = self.outside.summary_is_clean.is_some() && !self.any_started;
        if let Some(reports) = reports {
            if self.may_hide_tests() {
                // What seemed to be outside the tests was theirs.
                self.outside = Outside::default();
            }
            self.finish_from_report(reports, events);
        } else if self.may_hide_tests()
            && !has_summary
            && !matches!(exit, Termination::NotStarted(_))
        {
            self.known.give_up_on_printer();
            events.push(Event::Ended(RequestEnd::Unfollowed {
                termination: exit.clone(),
                output: self.position().output,
            }));
            return false;
        }
        if let Some(stranger) = self.stranger.clone() {
            self.give_up_behind(&stranger, events);
            return false;
        }
        if self.current.is_none() {
            self.hold_failure_outside();
        }
        let failures = self
            .outside
            .conclude(self.any_failed, || self.output.peek());
        // When a global environment fails or skips in its set-up, GoogleTest runs nothing.
        let gave_up =
            (!self.any_started && !failures.is_empty()) || self.is_passed_over(Status::Skipped);
        self.any_failed |= !failures.is_empty();
        events.extend(failures);
        if let Some(reason) = &self.outside.skip_reason
            && !self.any_started
            && self.outside.summary_is_clean == Some(true)
        {
            for (_, index) in self.waiting.drain() {
                let report = Report::with_status(Status::Skipped, reason);
                events.push(Event::finished(Some(index), report, String::new()));
            }
        }
        let is_expected_exit =
            *exit == Termination::SUCCESS || (*exit == Termination::Exited(1) && self.any_failed);
        let is_ordinary =
            self.current.is_none() && (self.waiting.is_empty() || gave_up) && is_expected_exit;
        if is_ordinary {
            self.output.push(&std::mem::take(&mut self.line));
            events.push(Event::Message(UserMessage::Log(self.output.take())));
        }
        is_ordinary
    }

    fn position(&mut self) -> Position {
        self.output.push(&std::mem::take(&mut self.line));
        let phase = match &self.current {
            Some(Current { running: false, .. }) => Phase::SetUp,
            Some(Current { status: None, .. }) => Phase::Call,
            Some(_) => Phase::Teardown,
            None if self.waiting.is_empty()
                || (self.any_started && self.waiting.keys().all(|name| is_disabled(name))) =>
            {
                Phase::Exit
            }
            None => Phase::StartUp,
        };
        let mut position = Position::new(phase, self.output.take());
        // A quiet printer makes a long suite look stuck, and does not say where.
        if !self.known.has_usual_printer.get() {
            self.known.give_up_on_printer();
            position.is_beyond_request = true;
        }
        position.report.inner_test.clone_from(&self.stranger);
        let running = self.current.as_ref().filter(|_| phase == Phase::Call);
        let lost = self
            .stranger
            .clone()
            .or(running.map(|current| current.name.to_string()));
        self.known.lost_tests.borrow_mut().extend(lost);
        if self
            .current
            .as_ref()
            .is_some_and(|current| current.status == Some(Status::Failed))
        {
            position.report = Report::failed(Problem::new(
                Phase::Call,
                Heading::Failure.message_in(&position.output),
            ));
        }
        if let Some(current) = self.current.as_ref().filter(|current| !current.running) {
            position.steps.push(suite_set_up(&self.unit, &current.name));
        }
        position
    }
}
