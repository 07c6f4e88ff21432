//! Turns the lines that GoogleTest prints into events.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::bytes::Regex;
use shardwatch_reports::record::Phase;

use super::suite_need;
use crate::runners::{Decoder, Event, Events, Position, Problem, Report, Status};
use crate::watchdog::{Capture, Exit};

const FAILURE: &str = ": Failure";
const SKIPPED: &str = ": Skipped";
/// A line is looked at when it ends, or when it is this long.
const LONGEST_LINE: usize = 1 << 20;

pub(super) struct Follower {
    unit: String,
    waiting: HashMap<Rc<str>, usize>,
    current: Option<Current>,
    line: Vec<u8>,
    output: Capture,
    /// Why the current suite's set-up failed, after which GoogleTest calls its tests skipped.
    broken_set_up: Option<String>,
    /// The first lines of a failure or a skip that belongs to no test.
    stray: Vec<String>,
    any_started: bool,
    gave_up: bool,
    any_failed: bool,
    _folder: tempfile::TempDir,
}

struct Current {
    name: Rc<str>,
    index: usize,
    /// Until its `RUN` line, it stands in for its suite's set-up.
    running: bool,
    /// A test can print what looks like its result, so only the last one before the next test counts.
    status: Option<Status>,
}

static MARK: LazyLock<Regex> = LazyLock::new(|| {
    let marks = r"\[(?<mark> RUN      |       OK |  FAILED  |  SKIPPED |----------)\] (?<rest>(?-u:.)*)";
    Regex::new(marks).expect("a fixed pattern")
});

impl Follower {
    /// `waiting` gives each test's position in the request. `folder` holds the process's flag file.
    pub(super) fn new(
        unit: &str,
        waiting: HashMap<Rc<str>, usize>,
        output: Capture,
        folder: tempfile::TempDir,
    ) -> Self {
        Self {
            unit: unit.into(),
            waiting,
            current: None,
            line: Vec::new(),
            output,
            broken_set_up: None,
            stray: Vec::new(),
            any_started: false,
            gave_up: false,
            any_failed: false,
            _folder: folder,
        }
    }

    fn read_line(&mut self, line: &[u8], events: &mut Events) {
        let Some(found) = MARK.captures(line) else {
            self.look_for_strays(line);
            return self.output.push(line);
        };
        let (before, rest) = (&line[..found.get_match().start()], String::from_utf8_lossy(&found["rest"]));
        let (mark, name) = (found["mark"].trim_ascii(), rest.split([' ', ',']).next().unwrap_or_default().trim());
        let between_tests = self.current.as_ref().is_none_or(|current| !current.running || current.status.is_some());
        match (mark, &mut self.current) {
            (b"RUN", Some(current))
                if !current.running && (*current.name == *name || self.waiting.contains_key(name)) =>
            {
                if let Some((name, index)) = self.waiting.remove_entry(name) {
                    self.waiting.insert(
                        std::mem::replace(&mut current.name, name),
                        std::mem::replace(&mut current.index, index),
                    );
                    events.push_back(Event::Started(index));
                }
                current.running = true;
                let output = self.output.take();
                self.broken_set_up = Some(after(&output, FAILURE)).filter(|_| output.contains(FAILURE));
                self.output.push(output.as_bytes());
            }
            (b"RUN", _) if between_tests && self.waiting.contains_key(name) => self.start(name, true, events),
            (b"OK" | b"FAILED" | b"SKIPPED", Some(current)) if *current.name == *name && current.running => {
                current.status = Some(match mark {
                    b"OK" => Status::Passed,
                    b"SKIPPED" => Status::Skipped,
                    _ => Status::Failed,
                });
                self.stray.clear();
                self.output.push(before);
            }
            (b"----------", _) if between_tests => {
                self.finish(events);
                self.report_stray(events);
                let opened = rest.split_once(" from ").filter(|_| !rest.trim_end().ends_with(" total)"));
                let suite = opened.map(|(_, suite)| format!("{}.", suite.split(',').next().unwrap_or(suite).trim()));
                let members =
                    self.waiting.iter().filter(|(name, _)| suite.as_ref().is_some_and(|suite| name.starts_with(suite)));
                if let Some(first) = members.min_by_key(|(_, index)| **index).map(|(name, _)| name.clone()) {
                    self.start(&first, false, events);
                }
            }
            _ => self.output.push(line),
        }
    }

    /// Global environments and `TearDownTestSuite` report between tests, and a leak checker after them all.
    fn look_for_strays(&mut self, line: &[u8]) {
        if self.current.as_ref().is_none_or(|current| current.status.is_some()) && self.stray.len() < 8 {
            let line = String::from_utf8_lossy(line).trim_end().to_owned();
            let is_heading = line.ends_with(FAILURE)
                || line.contains("ERROR: LeakSanitizer")
                || (line.ends_with(SKIPPED) && !self.any_started);
            if is_heading || !self.stray.is_empty() {
                self.stray.push(line);
            }
        }
    }

    fn report_stray(&mut self, events: &mut Events) {
        let text = std::mem::take(&mut self.stray).join("\n");
        let Some(heading) = text.lines().next() else { return };
        if heading.ends_with(SKIPPED) {
            let skip = |index| Event::Finished {
                test: Some(index),
                report: Report::with_status(Status::Skipped, after(&text, SKIPPED)),
                output: String::new(),
            };
            return events.extend(self.waiting.drain().map(|(_, index)| skip(index)));
        }
        let message = if heading.ends_with(FAILURE) { after(&text, FAILURE) } else { heading.into() };
        let report =
            Report::failed(Problem::new(if self.any_started { Phase::Teardown } else { Phase::SetUp }, message));
        // After a failed set-up, GoogleTest runs nothing.
        (self.any_failed, self.gave_up) = (true, !self.any_started);
        events.push_back(Event::Finished { test: None, report, output: self.output.take() });
    }

    fn start(&mut self, name: &str, running: bool, events: &mut Events) {
        self.finish(events);
        if let Some((name, index)) = self.waiting.remove_entry(name) {
            self.current = Some(Current { name, index, running, status: None });
            self.any_started = true;
            events.extend([Event::Log(self.output.take()), Event::Started(index)]);
        }
    }

    fn finish(&mut self, events: &mut Events) {
        let Some(Current { name, index, status: Some(status), .. }) =
            self.current.take_if(|current| current.status.is_some())
        else {
            return;
        };
        let output = self.output.take();
        let report = match (status, &self.broken_set_up) {
            (_, Some(why)) => Report::failed(Problem::new(Phase::SetUp, why)),
            (Status::Failed, _) => Report::failed(Problem::new(Phase::Call, after(&output, FAILURE))),
            _ => Report::with_status(status, after(&output, SKIPPED)),
        };
        events.push_back(Event::Met(vec![suite_need(&self.unit, &name).what]));
        self.any_failed |= report.status == Status::Failed;
        events.push_back(Event::Finished { test: Some(index), report, output });
    }
}

/// The message below the first line that ends in `heading`.
fn after(output: &str, heading: &str) -> String {
    let lines = output.lines().skip_while(|line| !line.ends_with(heading)).skip(1);
    lines
        .take_while(|line| !line.trim().is_empty() && !line.ends_with(heading))
        .take(8)
        .map(str::trim)
        .collect::<Vec<_>>()
        .join(" ")
}

impl Decoder for Follower {
    fn feed(&mut self, output: &[u8], _messages: &[u8], events: &mut Events) -> Result<(), String> {
        for piece in output.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.read_line(&line, events);
            } else if self.line.len() > LONGEST_LINE {
                self.output.push(self.line.drain(..LONGEST_LINE / 2).as_slice());
            }
        }
        Ok(())
    }

    fn exited(&mut self, exit: &Exit, events: &mut Events) {
        if self.current.is_none() {
            self.report_stray(events);
        }
        if self.current.is_none()
            && (self.waiting.is_empty() || self.gave_up)
            && (*exit == Exit::Code(0) || (*exit == Exit::Code(1) && self.any_failed))
        {
            events.push_back(Event::Done { last: true });
        }
    }

    fn position(&mut self) -> Position {
        self.output.push(&std::mem::take(&mut self.line));
        let phase = match &self.current {
            Some(Current { running: false, .. }) => Phase::SetUp,
            Some(Current { status: None, .. }) => Phase::Call,
            Some(_) => Phase::Teardown,
            None if self.waiting.is_empty() => Phase::Exit,
            None => Phase::StartUp,
        };
        let mut position = Position::new(phase, self.output.take());
        if let Some(current) = self.current.as_ref().filter(|current| !current.running) {
            position.needs.push(suite_need(&self.unit, &current.name));
        }
        position
    }
}
