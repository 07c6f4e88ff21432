//! Our side of the conversation with the plugin's `requests.py`.
//!
//! The worker does nothing between an answer and the next request. So all output that is in the
//! pipe when an answer arrives belongs to that answer, and a poisoned worker never starts another
//! test.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Lines, ProcessId, Termination, named_pipe};

use super::plugin::{self, USAGE_ERROR};
use super::problems::{Problems, Sent};
use crate::batch::Decoder;
use crate::faulthandler::Dump;
use crate::ids::{TestName, UnitId};
use crate::report::{Problem, Report, Status};
use crate::session::{
    Absence, Event, Need, Needs, Position, ProcessFolder, SuiteLimit, WorkerSetting,
};

/// A request must fit a pipe, so it names only the latest bans.
const MOST_BANS_SENT: usize = 50;
/// The longest limit, in seconds, and what stands for none.
const NO_LIMIT: f64 = 1e9;
/// pytest's exit status if it found no test.
const NO_TESTS: i32 = 5;
/// The files in a worker's folder that it opens as it starts.
const START_UP_FILES: [&str; 4] = ["events", "named", "output", "requests"];

/// What the worker is told to do. Tests are given by their position in what it collected.
pub(super) enum Order<'a> {
    Collect {
        unit: &'a UnitId,
        needs: &'a Needs,
    },
    Run {
        index: usize,
        next: Option<usize>,
        needs: &'a Needs,
    },
    Leave {
        next: &'a UnitId,
    },
    Exit {
        had_red: bool,
    },
}

/// What the worker says. `docs/architecture.md` describes each.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Message {
    Hello {
        pid: ProcessId,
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

pub(super) struct Conversation {
    folder: ProcessFolder,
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

impl Conversation {
    pub(super) fn new(
        setting: &WorkerSetting,
        start_up_needs: Vec<Need>,
        cannot_start: String,
    ) -> Result<Self> {
        let folder = setting.folder()?;
        let path = &folder.path;
        Ok(Self {
            requests: named_pipe(&path.join("requests"))
                .context("cannot make a pipe for pytest")?,
            position_file: Dump::open(&path.join("position"))
                .context("cannot make a file for pytest")?,
            stacks: Dump::open(&path.join("stacks")).context("cannot make a file for pytest")?,
            folder,
            lines: Lines::default(),
            output: setting.capture(),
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
        })
    }

    /// The folder through which the worker reaches us.
    pub(super) fn folder(&self) -> &ProcessFolder {
        &self.folder
    }

    pub(super) fn send(&mut self, order: Order<'_>) -> Result<()> {
        let needs_json = |needs: &Needs| {
            let latest = &needs.banned[needs.banned.len().saturating_sub(MOST_BANS_SENT)..];
            json!({"banned": latest, "watch": needs.watch})
        };
        let line = match order {
            Order::Collect { unit, needs } => {
                json!({"do": "collect", "unit": unit, "needs": needs_json(needs)})
            }
            Order::Run { index, next, needs } => {
                json!({"do": "run", "index": index, "next": next, "needs": needs_json(needs)})
            }
            Order::Leave { next } => json!({"do": "leave", "next": next}),
            Order::Exit { had_red } => json!({"do": "exit", "red": had_red}),
        };
        self.running = matches!(order, Order::Run { .. });
        self.exiting = matches!(order, Order::Exit { .. });
        self.may_fail = matches!(order, Order::Exit { had_red: true });
        if self.exiting
            && let Some(dump) = &self.dump
        {
            self.stacks_before_exit = dump.length();
        }
        self.requests
            .write_all(format!("{line}\n").as_bytes())
            .context("cannot send a request to pytest")
    }

    /// How pytest itself ended, given how the command did. A wrapper such as `pytest | tee log`
    /// exits 0 whatever happens.
    pub(super) fn behind_wrapper(&self, termination: Termination) -> Termination {
        if !self.exiting || !matches!(termination.code(), Some(0 | NO_TESTS)) {
            return termination;
        }
        // A child that a fixture forked writes to the same file, so a dump counts only if there is
        // reason to doubt.
        let may_have_crashed = self.is_piped || self.status.is_none();
        if may_have_crashed
            && let Some(dump) = &self.dump
            && let Some(signal) = dump.fatal_signal(self.stacks_before_exit)
        {
            return Termination::killed_by(signal);
        }
        match self.status {
            None | Some(NO_TESTS) => Termination::SUCCESS,
            Some(code) => Termination::Exited(code),
        }
    }

    fn read(&mut self, message: Message, events: &mut Vec<Event>) -> Result<(), String> {
        match message {
            Message::Hello { pid, signal, piped } => {
                self.dump = Some(Dump {
                    process: pid,
                    signal,
                    file: self.stacks.clone(),
                });
                self.is_piped = piped;
                if piped {
                    let text = "tests' output goes straight to the reports, past the pipe or file that `command` sends it to";
                    events.push(Event::Note(text.into()));
                }
            }
            Message::Note { text } => events.push(Event::Note(text)),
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
                    Event::WarmedUp,
                    Event::Met(met),
                    Event::Log(self.output.take()),
                ]);
            }
            Message::Collected { tests, module, met } => events.extend([
                Event::Met(met),
                Event::Listed {
                    tests: TestName::distinct(tests),
                    module: Some(module),
                },
            ]),
            Message::LeftOut { reason } => events.push(Event::Absent(Absence::LeftOut(reason))),
            Message::Missing { reason } => events.push(Event::Absent(Absence::Missing(reason))),
            Message::Limit { seconds, own } => {
                let limit = |seconds: f64| SuiteLimit {
                    // To pytest-timeout, 0 means no limit.
                    after: Duration::from_secs_f64(if seconds > 0.0 {
                        seconds.min(NO_LIMIT)
                    } else {
                        NO_LIMIT
                    }),
                    name: "pytest-timeout",
                    is_own: own,
                };
                events.push(Event::Limit(seconds.map(limit)));
            }
            Message::Problem(sent) => {
                for problem in sent.into_problems() {
                    if let Some(problem) = self.problems.add(problem)?
                        && self.running
                    {
                        events.push(Event::Failing {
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
                events.push(Event::Restarted);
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
                events.extend([
                    Event::Log(self.output.take()),
                    Event::Served { is_spent: last },
                ]);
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
    fn rejection(&mut self, exit: &Termination) -> Option<String> {
        let reached_plugin = self.dump.is_some();
        if self.ready
            || !self.problems.is_empty()
            || exit.is_crash()
            || (reached_plugin && !matches!(exit, Termination::Exited(0 | USAGE_ERROR)))
        {
            return None;
        }
        let output = self.output.peek();
        let said = text::last_lines(&output, 8).join("\n");
        Some(match exit {
            Termination::Exited(USAGE_ERROR) => {
                format!("pytest rejects its arguments or settings:\n{said}")
            }
            _ if reached_plugin || *exit == Termination::SUCCESS => {
                format!("pytest exited without starting a session:\n{said}")
            }
            _ => format!("{}: {exit}\n{said}", self.cannot_start)
                .trim_end()
                .into(),
        })
    }
}

impl Decoder for Conversation {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.output.push(bytes);
    }

    fn message(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        for line in self.lines.push(bytes)? {
            let message = serde_json::from_slice(&line);
            self.read(
                message.map_err(|error| format!("sent an event that cannot be read: {error}"))?,
                events,
            )?;
        }
        Ok(())
    }

    fn lost_its_files(&self) -> bool {
        let folder = &self.folder.path;
        let has_them = || {
            START_UP_FILES.iter().all(|name| folder.join(name).exists())
                && folder.parent().is_some_and(plugin::is_installed)
        };
        self.dump.is_none() && !has_them()
    }

    fn exited(&mut self, exit: &Termination, events: &mut Vec<Event>) -> bool {
        events.extend(self.rejection(exit).map(Event::Rejected));
        let explained = match exit.code() {
            Some(0) => true,
            Some(1) if self.may_fail => true,
            other => other.is_some() && self.ended_early,
        };
        let left_in_order = self
            .position_file()
            .is_some_and(|place| place.phase == Phase::Exit);
        let is_ordinary = self.exiting && explained && left_in_order;
        if is_ordinary {
            events.push(Event::Log(self.output.take()));
        }
        is_ordinary
    }

    fn position(&mut self) -> Position {
        let mut position = Position::new(Phase::StartUp, self.output.take());
        position.report = self.take_report();
        position.dump = self.dump.clone();
        if let Some(message) = self.failing.take()
            && position.report.problems.is_empty()
        {
            position
                .report
                .problems
                .push(Problem::new(Phase::Call, message));
        }
        match self.position_file() {
            Some(place) if self.ready => {
                position.phase = place.phase;
                position.needs = place.needs;
                position.report.line = place.line;
            }
            _ => position.needs = self.start_up_needs.clone(),
        }
        position
    }
}
