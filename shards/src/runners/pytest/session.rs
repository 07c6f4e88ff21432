//! Our side of the conversation with `worker.py`.
//!
//! The worker does nothing between an answer and the next request. So all output that is in the
//! pipe when an answer arrives belongs to that answer, and a poisoned worker never starts another
//! test.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use super::USAGE_ERROR;
use super::problems::{Problems, Sent};
use crate::os::{self, Pid};
use crate::runners::faulthandler::Dump;
use crate::runners::{
    Absence, Decoder, Event, Events, Need, Position, Problem, Report, Request, Seat, Status,
};
use crate::watchdog::{Capture, Exit, Lines};

const NO_TESTS: i32 = 5;
/// The files in a worker's folder that it opens as it starts.
const START_UP_FILES: [&str; 4] = ["events", "named", "output", "requests"];

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Message {
    Hello {
        pid: Pid,
        signal: i32,
        /// A wrapper leads its output into a pipe or a file.
        piped: bool,
    },
    Note {
        text: String,
    },
    Ready,
    Collected {
        tests: Vec<String>,
        module: String,
        met: Vec<String>,
    },
    LeftOut {
        reason: String,
    },
    Missing {
        reason: String,
    },
    Limit {
        seconds: Option<f64>,
        own: bool,
    },
    Problem(Sent),
    Failing {
        message: String,
    },
    Rerun,
    Finished {
        status: Status,
        reason: String,
        line: Option<u32>,
        partly_skipped: bool,
        #[serde(default)]
        met: Vec<String>,
    },
    Done {
        last: bool,
    },
    /// What pytest is about to exit with.
    Status {
        code: i32,
    },
}

/// What the worker keeps up to date in a file, which costs us no wake-up.
#[derive(Deserialize)]
struct WrittenPosition {
    phase: Phase,
    line: Option<u32>,
    needs: Vec<Need>,
}

pub(super) struct Session {
    folder: tempfile::TempDir,
    requests: File,
    /// These two are kept open, since a test may remove them.
    position_file: Rc<File>,
    stacks: Rc<File>,
    lines: Lines,
    output: Capture,
    problems: Problems,
    /// The failures of the attempt before a rerun plugin's latest.
    retried: Vec<Problem>,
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
    is_piped: bool,
    status: Option<i32>,
    /// How long the file of stacks was when the worker was asked to exit.
    stacks_before_exit: u64,
}

impl Session {
    /// Also returns the folder through which the worker reaches us.
    pub(super) fn new(
        seat: &Seat<'_>,
        start_up_needs: Vec<Need>,
        cannot_start: String,
    ) -> Result<(Self, PathBuf)> {
        let folder = seat.folder()?;
        let path = folder.path().to_owned();
        let session = Self {
            requests: os::named_pipe(&path.join("requests"))
                .context("cannot make a pipe for pytest")?,
            position_file: Dump::open(&path.join("position"))
                .context("cannot make a file for pytest")?,
            stacks: Dump::open(&path.join("stacks")).context("cannot make a file for pytest")?,
            folder,
            lines: Lines::default(),
            output: seat.capture(),
            problems: Problems::default(),
            retried: Vec::new(),
            failing: None,
            dump: None,
            start_up_needs,
            cannot_start,
            ready: false,
            running: false,
            exiting: false,
            may_fail: false,
            ended_early: false,
            is_piped: false,
            status: None,
            stacks_before_exit: 0,
        };
        Ok((session, path))
    }

    fn read(&mut self, message: Message, events: &mut Events) -> Result<(), String> {
        match message {
            Message::Hello { pid, signal, piped } => {
                self.dump = Some(Dump {
                    pid,
                    signal,
                    file: self.stacks.clone(),
                });
                self.is_piped = piped;
                if piped {
                    let text = "tests' output goes straight to the reports, past the pipe or file that `command` sends it to";
                    events.push_back(Event::Note(text.into()));
                }
            }
            Message::Note { text } => events.push_back(Event::Note(text)),
            Message::Status { code } => self.status = Some(code),
            Message::Ready => {
                self.ready = true;
                let met = self
                    .start_up_needs
                    .iter()
                    .map(|need| need.what.clone())
                    .collect();
                events.extend([
                    Event::Ready,
                    Event::Met(met),
                    Event::Log(self.output.take()),
                ]);
            }
            Message::Collected { tests, module, met } => events.extend([
                Event::Met(met),
                Event::Collected {
                    tests,
                    module: Some(module),
                },
            ]),
            Message::LeftOut { reason } => {
                events.push_back(Event::Absent(Absence::LeftOut(reason)))
            }
            Message::Missing { reason } => {
                events.push_back(Event::Absent(Absence::Missing(reason)))
            }
            Message::Limit { seconds, own } => {
                // To pytest-timeout, 0 means no limit.
                let limit = seconds.map(|seconds| {
                    Duration::from_secs_f64(if seconds > 0.0 { seconds.min(1e9) } else { 1e9 })
                });
                events.push_back(Event::Limit { limit, own });
            }
            Message::Problem(sent) => {
                for problem in sent.into_problems() {
                    if let Some(problem) = self.problems.add(problem)?.filter(|_| self.running) {
                        events.push_back(Event::Failing {
                            problem: problem.clone(),
                            output: self.output.peek(),
                        });
                    }
                }
            }
            Message::Failing { message } => self.failing = Some(message),
            Message::Rerun => {
                self.failing = None;
                self.retried = self.problems.take();
                events.push_back(Event::Progress);
            }
            Message::Finished {
                status,
                reason,
                line,
                partly_skipped,
                met,
            } => {
                let report = Report {
                    status,
                    reason,
                    line,
                    partly_skipped,
                    ..self.take_report()
                };
                self.failing = None;
                let test = std::mem::take(&mut self.running).then_some(0);
                events.extend([
                    Event::Met(met),
                    Event::Finished {
                        test,
                        report,
                        output: self.output.take(),
                    },
                ]);
            }
            Message::Done { last } => {
                self.ended_early |= last;
                events.extend([Event::Log(self.output.take()), Event::Done { last }]);
            }
        }
        Ok(())
    }

    /// What the running test has reported so far.
    fn take_report(&mut self) -> Report {
        Report {
            problems: self.problems.take(),
            retried: std::mem::take(&mut self.retried),
            ..Report::default()
        }
    }

    fn position_file(&self) -> Option<WrittenPosition> {
        let mut file = &*self.position_file;
        file.rewind().ok()?;
        serde_json::from_str(&BufReader::new(file).lines().next()?.ok()?).ok()
    }

    /// Says what is wrong if the process ended in a way that shows the command itself to be at
    /// fault.
    fn rejection(&mut self, exit: &Exit) -> Option<String> {
        let reached_plugin = self.dump.is_some();
        if self.ready
            || !self.problems.is_empty()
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
            _ => format!("{}: {exit}\n{said}", self.cannot_start)
                .trim_end()
                .into(),
        })
    }
}

impl Decoder for Session {
    fn send(&mut self, request: &Request<'_>) -> Result<()> {
        let line = match request {
            Request::Collect { unit, needs } => {
                json!({"do": "collect", "unit": unit, "needs": needs})
            }
            Request::Run {
                tests, next, needs, ..
            } => {
                json!({"do": "run", "index": tests[0].index, "next": next, "needs": needs})
            }
            Request::Leave { next } => json!({"do": "leave", "next": next}),
            Request::Exit { red } => json!({"do": "exit", "red": red}),
        };
        self.running = matches!(request, Request::Run { .. });
        self.exiting = matches!(request, Request::Exit { .. });
        self.may_fail = matches!(request, Request::Exit { red: true });
        if let Some(dump) = self.dump.as_ref().filter(|_| self.exiting) {
            self.stacks_before_exit = dump.length();
        }
        self.requests
            .write_all(format!("{line}\n").as_bytes())
            .context("cannot send a request to pytest")
    }

    fn feed(&mut self, output: &[u8], messages: &[u8], events: &mut Events) -> Result<(), String> {
        self.output.push(output);
        for line in self.lines.push(messages)? {
            let message = serde_json::from_slice(&line);
            self.read(
                message.map_err(|error| format!("sent an event that cannot be read: {error}"))?,
                events,
            )?;
        }
        Ok(())
    }

    /// A wrapper such as `pytest | tee log` exits 0 however pytest ends.
    fn true_exit(&self, exit: Exit) -> Exit {
        if !self.exiting || !matches!(exit, Exit::Code(0 | NO_TESTS)) {
            return exit;
        }
        // A child that a fixture forked writes to the same file, so a dump counts only if there is
        // reason to doubt.
        let may_have_crashed = self.is_piped || self.status.is_none();
        let dump = self.dump.as_ref().filter(|_| may_have_crashed);
        match (
            dump.and_then(|dump| dump.fatal_signal(self.stacks_before_exit)),
            self.status,
        ) {
            (Some(signal), _) => Exit::Signal(signal),
            (None, None | Some(NO_TESTS)) => Exit::Code(0),
            (None, Some(code)) => Exit::Code(code),
        }
    }

    fn lost_its_files(&self) -> bool {
        let folder = self.folder.path();
        let has_them = || {
            START_UP_FILES.iter().all(|name| folder.join(name).exists())
                && folder.parent().is_some_and(super::is_installed)
        };
        self.dump.is_none() && !has_them()
    }

    fn exited(&mut self, exit: &Exit, events: &mut Events) {
        events.extend(self.rejection(exit).map(Event::Rejected));
        let explained = match exit.code() {
            Some(0) => true,
            Some(1) if self.may_fail => true,
            other => other.is_some() && self.ended_early,
        };
        let left_in_order = self
            .position_file()
            .is_some_and(|place| place.phase == Phase::Exit);
        if self.exiting && explained && left_in_order {
            events.extend([Event::Log(self.output.take()), Event::Done { last: true }]);
        }
    }

    fn position(&mut self) -> Position {
        let mut position = Position::new(Phase::StartUp, self.output.take());
        position.report = self.take_report();
        position.dump = self.dump.clone();
        if let Some(message) = self
            .failing
            .take()
            .filter(|_| position.report.problems.is_empty())
        {
            position
                .report
                .problems
                .push(Problem::new(Phase::Call, message));
        }
        match self.position_file() {
            Some(place) if self.ready => {
                (position.phase, position.needs, position.report.line) =
                    (place.phase, place.needs, place.line)
            }
            _ => position.needs = self.start_up_needs.clone(),
        }
        position
    }
}
