//! Follows an executable whose `main` may have replaced the printer with one that names no test, as
//! ROCm's libraries do. If it has, GoogleTest's stream and its JSON report take the printer's place.

use std::collections::HashMap;

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Termination};

use super::follower::{Follower, suite_of, suite_set_up};
use super::judge;
use super::stream::{Stream, Streamed};
use crate::api::{Event, Position, RunEvent, TestEvent, UserMessage};
use crate::model::{Problem, Report, Status, TestName, UnitId};
use crate::support::batch::Decoder;

/// Believes the printer until the stream has told of a test that the printer has not.
pub(super) struct WithStream {
    printed: Follower,
    streamed: StreamFollower,
    stream: Stream,
    /// What the stream has told while it is not known who is to be believed.
    held: Vec<Streamed>,
    is_quiet: bool,
}

struct StreamFollower {
    unit: UnitId,
    waiting: HashMap<TestName, usize>,
    /// By suite: its first test, which stands in for the suite's set-up.
    first_tests: HashMap<String, (usize, TestName)>,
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

impl WithStream {
    /// `waiting` gives each test's position in the request.
    pub(super) fn new(
        printed: Follower,
        stream: Stream,
        unit: &UnitId,
        waiting: HashMap<TestName, usize>,
        output: Capture,
    ) -> Self {
        let mut first_tests: HashMap<String, (usize, TestName)> = HashMap::new();
        for (name, index) in &waiting {
            let own = (*index, name.clone());
            let first = first_tests
                .entry(suite_of(name).into())
                .or_insert(own.clone());
            *first = own.min(first.clone());
        }
        Self {
            printed,
            streamed: StreamFollower {
                unit: unit.clone(),
                waiting,
                first_tests,
                suite: String::new(),
                current: None,
                undecided: HashMap::new(),
                output,
                any_failed: false,
            },
            stream,
            held: Vec::new(),
            is_quiet: false,
        }
    }

    fn receive(&mut self, events: &mut Vec<Event>) {
        self.held.extend(self.stream.receive());
        if self.is_quiet {
            for streamed in std::mem::take(&mut self.held) {
                self.streamed.take(streamed, events);
            }
        } else if self.printed.names_tests() {
            self.held.clear();
        }
    }

    /// The printer names a test before the stream does, so its line has had time to come.
    fn decide(&mut self) {
        let has_start = self
            .held
            .iter()
            .any(|streamed| matches!(streamed, Streamed::TestStart(_)));
        if has_start && !self.is_quiet && !self.printed.names_tests() {
            self.is_quiet = true;
            let so_far = self.printed.position().output;
            self.streamed.output.push(so_far.as_bytes());
        }
    }
}

impl StreamFollower {
    fn take(&mut self, streamed: Streamed, events: &mut Vec<Event>) {
        match streamed {
            Streamed::SuiteStart(suite) => {
                if let Some((_, first)) = self.first_tests.get(&suite).cloned() {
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

    fn position(&mut self) -> Position {
        let phase = match &self.current {
            Some(Current {
                is_running: true, ..
            }) => Phase::Call,
            Some(_) => Phase::SetUp,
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

impl Decoder for WithStream {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        match self.is_quiet {
            true => self.streamed.output.push(bytes),
            false => self.printed.output(bytes, events),
        }
        self.receive(events);
    }

    fn look_around(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        self.decide();
        self.receive(&mut events);
        events
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        self.receive(events);
        self.decide();
        self.receive(events);
        if !self.is_quiet {
            // It has got no further than the stream says, and so hides nothing.
            if !self.held.is_empty() {
                self.printed.trust();
            }
            return self.printed.exited(termination, events);
        }
        let report = self
            .printed
            .report_file()
            .filter(|_| termination.code().is_some());
        let Some(reports) = report.and_then(|file| judge::read_reports(&file)) else {
            return false;
        };
        let streamed = &mut self.streamed;
        streamed.finish_from_report(reports, events);
        let is_explained = *termination == Termination::SUCCESS
            || (*termination == Termination::Exited(1) && streamed.any_failed);
        let is_ordinary = is_explained && streamed.waiting.is_empty();
        if is_ordinary {
            events.push(Event::Message(UserMessage::Log(streamed.output.take())));
        }
        is_ordinary
    }

    fn position(&mut self) -> Position {
        match self.is_quiet {
            true => self.streamed.position(),
            false => self.printed.position(),
        }
    }
}
