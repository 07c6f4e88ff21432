//! Follows an executable whose `main` has replaced the printer with one that names no test, as
//! ROCm's libraries do. GoogleTest's stream and its JSON report take the printer's place.

use std::collections::HashMap;
use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Termination};

use super::known::{Known, Source};
use super::stream::{Stream, Streamed};
use crate::api::{Event, Position, RequestEnd, RunEvent, TestEvent, UserMessage};
use crate::frameworks::gtest::names::{suite_of, suite_set_up};
use crate::frameworks::gtest::report::ReportFile;
use crate::model::{Problem, Report, Status, TestName, UnitId};
use crate::output::gtest_lines;
use crate::support::batch::Decoder;

pub(crate) struct StreamFollower {
    stream: Stream,
    report: ReportFile,
    known: Rc<Known>,
    has_heard: bool,
    unit: UnitId,
    waiting: HashMap<TestName, usize>,
    /// By suite: its first test, which stands in for the suite's set-up.
    first_tests: HashMap<String, TestName>,
    suite: String,
    current: Option<Current>,
    /// The output of each test that has either failed or skipped. Only the report tells which.
    undecided: HashMap<TestName, String>,
    output: Capture,
    any_failed: bool,
}

struct Current {
    name: TestName,
    is_running: bool,
    /// The place and the message of its first failure or skip.
    part: Option<(String, String)>,
}

impl StreamFollower {
    /// `waiting` gives each test's position in the request.
    pub(crate) fn new(
        unit: &UnitId,
        waiting: HashMap<TestName, usize>,
        output: Capture,
        known: Rc<Known>,
        stream: Stream,
        report: ReportFile,
    ) -> Self {
        let mut latest_first = Vec::from_iter(&waiting);
        latest_first.sort_by_key(|(_, index)| std::cmp::Reverse(**index));
        let by_suite = |(name, _): (&TestName, _)| (suite_of(name).into(), name.clone());
        Self {
            stream,
            report,
            known,
            has_heard: false,
            unit: unit.clone(),
            first_tests: latest_first.into_iter().map(by_suite).collect(),
            waiting,
            suite: String::new(),
            current: None,
            undecided: HashMap::new(),
            output,
            any_failed: false,
        }
    }

    fn receive(&mut self, events: &mut Vec<Event>) {
        for streamed in self.stream.receive() {
            self.has_heard = true;
            self.take(streamed, events);
        }
    }

    fn take(&mut self, streamed: Streamed, events: &mut Vec<Event>) {
        match streamed {
            Streamed::SuiteStart(suite) => {
                if let Some(first) = self.first_tests.get(&suite).cloned() {
                    self.start(&first, false, events);
                }
                self.suite = suite;
            }
            Streamed::TestStart(name) => {
                self.start(&format!("{}.{name}", self.suite), true, events)
            }
            Streamed::Part { place, message } => {
                if let Some(current) = &mut self.current {
                    current.part.get_or_insert((place, message));
                }
            }
            Streamed::TestEnd { has_passed } => self.finish(has_passed, events),
        }
    }

    fn start(&mut self, name: &str, is_running: bool, events: &mut Vec<Event>) {
        let asked_for = self.waiting.get_key_value(name);
        let event = asked_for.map_or(TestEvent::Progress, |(_, index)| TestEvent::Started(*index));
        events.push(Event::Test(event));
        self.current = asked_for.map(|(name, _)| Current {
            name: name.clone(),
            is_running,
            part: None,
        });
    }

    /// The output is not in step with the stream, so all of it goes to the next test that needs any.
    fn finish(&mut self, has_passed: bool, events: &mut Vec<Event>) {
        let Some(Current { name, part, .. }) = self.current.take() else {
            return;
        };
        let step = suite_set_up(&self.unit, &name).what;
        events.push(Event::Run(RunEvent::SetUpSucceeded(vec![step])));
        if has_passed {
            let report = Report::with_status(Status::Passed, "");
            return events.push(Event::finished(
                self.waiting.remove(&name),
                report,
                String::new(),
            ));
        }
        let output = self.output.take();
        match &part {
            Some((place, message)) if output.contains(&format!("{place}: Failure")) => {
                let report =
                    Report::failed(Problem::new(Phase::Call, text::single_spaced(message)));
                self.any_failed = true;
                events.push(Event::finished(self.waiting.remove(&name), report, output));
            }
            _ => drop(self.undecided.insert(name, output)),
        }
    }

    fn finish_from_report(
        &mut self,
        mut reports: HashMap<String, Report>,
        events: &mut Vec<Event>,
    ) {
        let mut left = Vec::from_iter(
            self.waiting
                .extract_if(|name, _| reports.contains_key(&**name)),
        );
        left.sort_by_key(|(_, index)| *index);
        for (name, index) in left {
            let report = reports.remove(&*name).unwrap_or_default();
            self.any_failed |= report.status == Status::Failed;
            let output = self.undecided.remove(&name).unwrap_or_default();
            events.push(Event::finished(Some(index), report, output));
        }
        self.current = None;
    }
}

impl Decoder for StreamFollower {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        if gtest_lines::has_start(bytes) {
            self.known.trust_printer();
        }
        self.output.push(bytes);
        self.receive(events);
    }

    fn look_around(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.receive(&mut events);
        events
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        self.receive(events);
        let reports = termination.code().and_then(|_| self.report.read());
        let Some(reports) = reports else {
            if !self.has_heard {
                self.known.source.set(Source::ProcessForEach);
                events.push(Event::Ended(RequestEnd::Unfollowed {
                    termination: termination.clone(),
                    output: self.output.take(),
                }));
            }
            return false;
        };
        self.finish_from_report(reports, events);
        let is_explained = *termination == Termination::SUCCESS
            || (*termination == Termination::Exited(1) && self.any_failed);
        let is_ordinary = is_explained && self.waiting.is_empty();
        if is_ordinary {
            events.push(Event::Message(UserMessage::Log(self.output.take())));
        }
        is_ordinary
    }

    fn position(&mut self) -> Position {
        let phase = match &self.current {
            Some(Current {
                is_running: true, ..
            }) => Phase::Call,
            Some(_) => Phase::SetUp,
            None if !self.has_heard => Phase::StartUp,
            None if self.waiting.len() == self.undecided.len() => Phase::Exit,
            None => Phase::Teardown,
        };
        let mut position = Position::new(phase, self.output.take());
        if let Some(current) = self.current.as_ref().filter(|current| !current.is_running) {
            position.steps.push(suite_set_up(&self.unit, &current.name));
        }
        position
    }
}
