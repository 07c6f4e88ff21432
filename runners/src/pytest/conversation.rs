//! Our side of the conversation with the plugin's `requests.py`.
//!
//! The worker does nothing between an answer and the next request. So all output that is in the
//! pipe when an answer arrives belongs to that answer, and a poisoned worker never starts another
//! test.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::json;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Lines, Termination, named_pipe};

use super::last_word::{ExitStatus, NO_TESTS};
use super::messages::{self, Collected, Finished, Message, Order, Prerequisite, Start};
use super::plugin::{self, USAGE_ERROR};
use super::problems::Problems;
use crate::batch::Decoder;
use crate::faulthandler::Dump;
use crate::ids::{TestName, UnitId};
use crate::report::{Problem, Report};
use crate::session::{Absence, Event, Need, Position, ProcessFolder, SuiteLimit, WorkerSetting};

/// The files in a worker's folder that it opens as it starts.
const START_UP_FILES: [&str; 5] = ["events", "mail", "output", "requests", "settings"];

/// What the worker keeps up to date in a file, which costs us no wake-up.
#[derive(Deserialize)]
struct WrittenPosition {
    phase: Phase,
    line: Option<u32>,
    needs: Vec<Need>,
}

/// What the worker has said that no event carries. The session takes it after each batch.
#[derive(Default)]
pub(super) struct Asides {
    pub start: Option<Start>,
    /// Transcripts that belong to no result.
    pub calls: Vec<String>,
    /// What the test that has just been skipped was waiting for.
    pub prerequisite: Option<Prerequisite>,
    /// What its plugins have left for the controller.
    pub output_for_controller: Option<String>,
}

pub(super) struct Conversation {
    pub asides: Asides,
    folder: ProcessFolder,
    requests: File,
    /// For texts that are too long for that pipe.
    mail: File,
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
    status: Option<ExitStatus>,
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
            mail: File::create(path.join("mail")).context("cannot make a file for pytest")?,
            asides: Asides::default(),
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
            status: None,
            stacks_before_exit: 0,
        })
    }

    /// The folder through which the worker reaches us.
    pub(super) fn folder(&self) -> &ProcessFolder {
        &self.folder
    }

    pub(super) fn send(&mut self, order: Order<'_>) -> Result<()> {
        self.running = matches!(order, Order::Run { .. });
        self.exiting = matches!(order, Order::Exit { .. });
        self.may_fail = matches!(order, Order::Exit { had_red: true, .. });
        if self.exiting
            && let Some(dump) = &self.dump
        {
            self.stacks_before_exit = dump.length();
        }
        self.requests
            .write_all(format!("{}\n", order.to_json()).as_bytes())
            .context("cannot send a request to pytest")
    }

    /// Sends a text that the worker is waiting for.
    pub(super) fn send_mail(&mut self, text: &str) -> std::io::Result<()> {
        self.mail.rewind()?;
        self.mail.write_all(text.as_bytes())?;
        let request = json!({"do": "read", "bytes": text.len()});
        self.requests.write_all(format!("{request}\n").as_bytes())
    }

    /// What pytest has said that it exits with, if it has left its tests in good order.
    pub(super) fn status_after_tests(&self) -> Option<ExitStatus> {
        self.status
            .filter(|_| self.exiting && self.has_left_in_order())
    }

    fn has_left_in_order(&self) -> bool {
        self.position_file()
            .is_some_and(|place| place.phase == Phase::Exit)
    }

    /// How pytest itself ended, given how the command did. A wrapper such as `pytest | tee log`
    /// exits 0 whatever happens.
    pub(super) fn behind_wrapper(&self, termination: Termination) -> Termination {
        if !self.exiting || !matches!(termination.code(), Some(0 | NO_TESTS)) {
            return termination;
        }
        if let Some(dump) = &self.dump
            && let Some(crash) = dump.crash_since(self.stacks_before_exit)
        {
            return crash;
        }
        match self.status.map(|status| status.code) {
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
                if piped {
                    let text = "tests' output goes straight to the reports, past the pipe or file that `command` sends it to";
                    events.push(Event::Note(text.into()));
                }
            }
            Message::Note { text } => events.push(Event::Note(text)),
            Message::Status(status) => self.status = Some(status),
            Message::Progress => events.push(Event::Progress),
            Message::Interrupted => events.push(Event::Interrupted),
            Message::Output => {
                let output = self.output.peek();
                self.send_mail(&output)
                    .map_err(|error| format!("could not be given its output: {error}"))?;
            }
            Message::Leavings { calls, output } => {
                self.asides.calls.push(calls);
                self.asides.output_for_controller = output;
            }
            Message::Ready(start) => {
                self.ready = true;
                self.asides.start = Some(start);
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
            Message::Collected(collected) => take_collected(collected, events),
            Message::PassedOver => events.push(Event::Listed {
                tests: Vec::new(),
                module: None,
                traits: Default::default(),
            }),
            Message::Strays { units } => {
                events.push(Event::Strays(units.into_iter().map(UnitId::from).collect()))
            }
            Message::Order { units } => events.push(Event::Reordered(
                units.into_iter().map(UnitId::from).collect(),
            )),
            Message::LeftOut { reason } => events.push(Event::Absent(Absence::LeftOut(reason))),
            Message::Missing { reason } => events.push(Event::Absent(Absence::Missing(reason))),
            Message::Limit { seconds, own } => {
                let limit = |seconds| SuiteLimit::new(seconds, "pytest-timeout", own);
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
                events.push(Event::Progress);
            }
            Message::Finished(finished) => self.take_finished(finished, events),
            Message::Done { last, calls } => {
                self.asides.calls.push(calls);
                self.ended_early |= last;
                events.extend([
                    Event::Log(self.output.take()),
                    Event::Served { is_spent: last },
                ]);
            }
        }
        Ok(())
    }

    fn take_finished(&mut self, finished: Finished, events: &mut Vec<Event>) {
        let report = Report {
            status: finished.status,
            reason: finished.reason,
            line: finished.line,
            partly_skipped: finished.partly_skipped,
            properties: finished.properties,
            transcript: finished.calls,
            ..self.take_report()
        };
        self.failing = None;
        self.asides.prerequisite = finished.prerequisite;
        let test = std::mem::take(&mut self.running).then_some(0);
        events.extend([
            Event::Met(finished.met),
            Event::Finished {
                test,
                report,
                output: self.output.take(),
            },
        ]);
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

    /// Where the whole lane is collected in start-up: the file that has been reached.
    fn file_being_imported(&self) -> Option<UnitId> {
        let need = self.position_file()?.needs.pop()?;
        need.what.strip_prefix("importing ").map(UnitId::from)
    }

    /// Says what is wrong if the process ended in a way that shows the command itself to be at
    /// fault.
    fn rejection(&mut self, exit: &Termination) -> Option<String> {
        let reached_plugin = self.dump.is_some();
        if self.ready
            || self.file_being_imported().is_some()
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

fn take_collected(collected: Collected, events: &mut Vec<Event>) {
    let tests = TestName::distinct(collected.tests);
    let traits = messages::traits_of(&tests, collected.traits, collected.has_prerequisites);
    events.extend([
        Event::Met(collected.met),
        Event::Listed {
            tests,
            module: Some(collected.module),
            traits,
        },
    ]);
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
        self.dump.is_none() && !plugin::has_its_files(&self.folder.path, &START_UP_FILES)
    }

    fn exited(&mut self, exit: &Termination, events: &mut Vec<Event>) -> bool {
        events.extend(self.rejection(exit).map(Event::Rejected));
        let explained = match exit.code() {
            Some(0) => true,
            Some(1) if self.may_fail => true,
            other => other.is_some() && self.ended_early,
        };
        let is_ordinary = self.exiting && explained && self.has_left_in_order();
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
        position.culprit = self.file_being_imported();
        match self.position_file() {
            _ if position.culprit.is_some() => position.phase = Phase::Collection,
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
