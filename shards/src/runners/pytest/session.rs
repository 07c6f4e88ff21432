//! Our side of the conversation with `worker.py`.
//!
//! The worker does nothing between an answer and the next request. So all output that is in the pipe when an answer
//! arrives belongs to that answer, and a poisoned worker never starts another test.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use super::USAGE_ERROR;
use crate::os::{self, Pid};
use crate::runners::faulthandler::Dump;
use crate::runners::{Decoder, Event, Events, Need, Position, Problem, Report, Request, Seat, Status};
use crate::watchdog::{Capture, Exit, Lines};

const NO_TESTS: i32 = 5;
/// A test with thousands of failing subtests shows the first ones.
const MOST_PROBLEMS: usize = 200;

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Message {
    Hello {
        pid: Pid,
        signal: i32,
    },
    Ready,
    Collected {
        tests: Vec<String>,
        module: String,
        met: Vec<String>,
    },
    Ignored,
    Limit {
        seconds: Option<f64>,
        own: bool,
    },
    Problem(Problem),
    Failing {
        message: String,
    },
    Rerun,
    Finished {
        status: Status,
        reason: String,
        line: Option<u32>,
        #[serde(default)]
        met: Vec<String>,
    },
    Done {
        last: bool,
    },
}

/// What the worker keeps up to date in a file, which costs us no wake-up.
#[derive(Deserialize)]
struct Whereabouts {
    phase: Phase,
    line: Option<u32>,
    needs: Vec<Need>,
}

pub(super) struct Session {
    folder: tempfile::TempDir,
    requests: File,
    lines: Lines,
    output: Capture,
    report: Report,
    /// A failure that has happened, and may not have been reported yet.
    failing: Option<String>,
    dump: Option<Dump>,
    start_up_needs: Vec<Need>,
    cannot_start: String,
    ready: bool,
    running: bool,
    exiting: bool,
    may_fail: bool,
    /// The session was ended early, and we have been told why.
    ended_early: bool,
}

impl Session {
    /// Also returns the folder through which the worker reaches us.
    pub(super) fn new(seat: &Seat<'_>, start_up_needs: Vec<Need>, cannot_start: String) -> Result<(Self, PathBuf)> {
        let folder = seat.folder()?;
        let path = folder.path().to_owned();
        let session = Self {
            requests: os::named_pipe(&path.join("requests")).context("cannot make a pipe for pytest")?,
            folder,
            lines: Lines::default(),
            output: seat.capture(),
            report: Report::default(),
            failing: None,
            dump: None,
            start_up_needs,
            cannot_start,
            ready: false,
            running: false,
            exiting: false,
            may_fail: false,
            ended_early: false,
        };
        Ok((session, path))
    }

    fn read(&mut self, message: Message, events: &mut Events) {
        match message {
            Message::Hello { pid, signal } => {
                self.dump = Some(Dump { pid, signal, file: self.folder.path().join("stacks") })
            }
            Message::Ready => {
                self.ready = true;
                let met = self.start_up_needs.iter().map(|need| need.what.clone()).collect();
                events.extend([Event::Ready, Event::Met(met), Event::Log(self.output.take())]);
            }
            Message::Collected { tests, module, met } => {
                events.extend([Event::Met(met), Event::Collected { tests, module: Some(module) }])
            }
            Message::Ignored => events.push_back(Event::Ignored),
            Message::Limit { seconds, own } => {
                // To pytest-timeout, 0 means no limit.
                let limit =
                    seconds.map(|seconds| Duration::from_secs_f64(if seconds > 0.0 { seconds.min(1e9) } else { 1e9 }));
                events.push_back(Event::Limit { limit, own });
            }
            Message::Problem(problem) => {
                if self.report.problems.len() < MOST_PROBLEMS || problem.phase != Phase::Call {
                    self.report.problems.push(problem);
                }
            }
            Message::Failing { message } => self.failing = Some(message),
            Message::Rerun => {
                self.failing = None;
                self.report.retried = std::mem::take(&mut self.report.problems);
                events.push_back(Event::Progress);
            }
            Message::Finished { status, reason, line, met } => {
                let report = Report { status, reason, line, ..std::mem::take(&mut self.report) };
                self.failing = None;
                let test = std::mem::take(&mut self.running).then_some(0);
                events.extend([Event::Met(met), Event::Finished { test, report, output: self.output.take() }]);
            }
            Message::Done { last } => {
                self.ended_early |= last;
                events.extend([Event::Log(self.output.take()), Event::Done { last }]);
            }
        }
    }

    fn whereabouts(&self) -> Option<Whereabouts> {
        let text = std::fs::read(self.folder.path().join("whereabouts")).ok()?;
        serde_json::from_slice(text.split(|&byte| byte == b'\n').next()?).ok()
    }

    /// Says what is wrong if the process ended in a way that shows the command itself to be at fault.
    fn rejection(&mut self, exit: &Exit) -> Option<String> {
        let reached_plugin = self.dump.is_some();
        if self.ready
            || !self.report.problems.is_empty()
            || exit.is_crash()
            || (reached_plugin && !matches!(exit, Exit::Code(0 | USAGE_ERROR)))
        {
            return None;
        }
        let output = self.output.take();
        self.output.push(output.as_bytes());
        let said = text::last_lines(&output, 8).join("\n");
        Some(match exit {
            Exit::Code(USAGE_ERROR) => format!("pytest rejects its arguments or settings:\n{said}"),
            _ if reached_plugin || *exit == Exit::Code(0) => {
                format!("pytest exited without starting a session:\n{said}")
            }
            _ => format!("{}: {exit}\n{said}", self.cannot_start).trim_end().into(),
        })
    }
}

impl Decoder for Session {
    fn send(&mut self, request: &Request<'_>) -> Result<()> {
        let line = match request {
            Request::Collect { unit, needs } => json!({"do": "collect", "unit": unit, "needs": needs}),
            Request::Run { tests, next, needs, .. } => {
                json!({"do": "run", "index": tests[0].index, "next": next, "needs": needs})
            }
            Request::Leave { next } => json!({"do": "leave", "next": next}),
            Request::Exit { red } => json!({"do": "exit", "red": red}),
        };
        (self.running, self.exiting) =
            (matches!(request, Request::Run { .. }), matches!(request, Request::Exit { .. }));
        self.may_fail = matches!(request, Request::Exit { red: true });
        self.requests.write_all(format!("{line}\n").as_bytes()).context("cannot send a request to pytest")
    }

    fn feed(&mut self, output: &[u8], messages: &[u8], events: &mut Events) -> Result<(), String> {
        self.output.push(output);
        for line in self.lines.push(messages)? {
            self.read(
                serde_json::from_slice(&line).map_err(|error| format!("sent an event that cannot be read: {error}"))?,
                events,
            );
        }
        Ok(())
    }

    fn exited(&mut self, exit: &Exit, events: &mut Events) {
        events.extend(self.rejection(exit).map(Event::Rejected));
        let explained = match exit.code() {
            Some(0 | NO_TESTS) => true,
            Some(1) if self.may_fail => true,
            other => other.is_some() && self.ended_early,
        };
        let left_in_order = self.whereabouts().is_some_and(|place| place.phase == Phase::Exit);
        if self.exiting && explained && left_in_order {
            events.extend([Event::Log(self.output.take()), Event::Done { last: true }]);
        }
    }

    fn position(&mut self) -> Position {
        let mut position = Position::new(Phase::StartUp, self.output.take());
        (position.report, position.dump) = (std::mem::take(&mut self.report), self.dump.clone());
        if let Some(message) = self.failing.take().filter(|_| position.report.problems.is_empty()) {
            position.report.problems.push(Problem::new(Phase::Call, message));
        }
        match self.whereabouts() {
            Some(place) if self.ready => {
                (position.phase, position.needs, position.report.line) = (place.phase, place.needs, place.line)
            }
            _ => position.needs = self.start_up_needs.clone(),
        }
        position
    }
}
