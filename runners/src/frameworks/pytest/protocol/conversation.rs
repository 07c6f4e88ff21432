//! Our side of the conversation with the plugin's `requests.py`.
//!
//! The worker does nothing between an answer and the next request. So all output that is in the
//! pipe when an answer arrives belongs to that answer, and a poisoned worker never starts another
//! test.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};
use std::rc::Rc;

use anyhow::{Context, Result};
use camino::Utf8Path;
use serde::Deserialize;
use serde_json::json;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, RequestPipe, Termination};

use super::messages::{Collected, EncodedRequest, Finished, Message, Prerequisite, Purpose, Start};
use super::problems::Problems;
use super::run_gates::{ExitStatus, NO_TESTS};
use crate::api::{Answer, Event, ListingEvent, Position, RequestEnd, RunEvent, TestEvent};
use crate::frameworks::pytest::collection::census::Entry;
use crate::frameworks::pytest::setup::plugin::USAGE_ERROR;
use crate::model::{Absence, Problem, Report, SetUpStep, SuiteLimit, UnitId};
use crate::output::faulthandler::Dump;

/// What the worker keeps up to date in a file, which costs us no wake-up.
#[derive(Deserialize)]
pub(crate) struct WrittenPosition {
    phase: Phase,
    line: Option<u32>,
    set_up: Vec<WrittenStep>,
}

impl WrittenPosition {
    pub(crate) fn read(mut file: &File) -> Option<Self> {
        file.rewind().ok()?;
        serde_json::from_str(&BufReader::new(file).lines().next()?.ok()?).ok()
    }

    pub(crate) fn apply_to(self, position: &mut Position) {
        position.phase = self.phase;
        position.steps = self
            .set_up
            .into_iter()
            .map(|written| written.step)
            .collect();
        position.report.line = self.line;
    }
}

#[derive(Deserialize)]
struct WrittenStep {
    #[serde(flatten)]
    step: SetUpStep,
    /// Where the whole lane is collected in start-up: what the step is about.
    imported_unit: Option<String>,
    #[serde(default)]
    loads_conftest: bool,
}

/// What the worker has said that no event carries. The session takes it after each batch.
#[derive(Default)]
pub(crate) struct SideData {
    pub start: Option<Start>,
    /// A census's entries, and whether the files' imports change the environment.
    pub census: Option<(Vec<(UnitId, Entry)>, bool)>,
    /// Transcripts that belong to no result.
    pub calls: Vec<String>,
    /// What the test that has just been skipped was waiting for.
    pub prerequisite: Option<Prerequisite>,
    /// What its plugins have left for the controller.
    pub output_for_controller: Option<String>,
}

/// With one pytest process. Its events have no output, since ranks share theirs.
pub(crate) struct Conversation {
    pub side_data: SideData,
    requests: RequestPipe,
    /// For texts that are too long for that pipe.
    mail: File,
    /// These two are kept open, since a test may remove them.
    position_file: Rc<File>,
    stacks: Rc<File>,
    problems: Problems,
    /// The failures of the attempt before a rerun plugin's latest.
    retried: Vec<Problem>,
    /// A failure that has happened, and may not have been reported yet.
    failing: Option<String>,
    unsettled_test: Option<String>,
    pub dump: Option<Dump>,
    start_up_steps: Vec<SetUpStep>,
    /// Those of a census that is still coming.
    entries: Vec<(UnitId, Entry)>,
    pub ready: bool,
    running: bool,
    pub exiting: bool,
    may_fail: bool,
    /// The session was ended early, and we have been told why.
    ended_early: bool,
    pub status: Option<ExitStatus>,
    /// How long the file of stacks was when the worker was asked to exit.
    stacks_before_exit: u64,
}

impl Conversation {
    /// `path` is the folder through which the process reaches us.
    pub(crate) fn new(
        path: &Utf8Path,
        requests: RequestPipe,
        start_up_steps: Vec<SetUpStep>,
    ) -> Result<Self> {
        Ok(Self {
            requests,
            mail: File::create(path.join("mail")).context("cannot make a file for pytest")?,
            side_data: SideData::default(),
            position_file: Dump::open(&path.join("position"))
                .context("cannot make a file for pytest")?,
            stacks: Dump::open(&path.join("stacks")).context("cannot make a file for pytest")?,
            problems: Problems::default(),
            retried: Vec::new(),
            failing: None,
            unsettled_test: None,
            dump: None,
            start_up_steps,
            entries: Vec::new(),
            ready: false,
            running: false,
            exiting: false,
            may_fail: false,
            ended_early: false,
            status: None,
            stacks_before_exit: 0,
        })
    }

    pub(crate) fn send(&mut self, request: &EncodedRequest) -> Result<()> {
        self.running = request.purpose == Purpose::Run;
        self.exiting = matches!(request.purpose, Purpose::Exit { .. });
        self.may_fail = request.purpose == Purpose::Exit { had_red: true };
        if self.exiting
            && let Some(dump) = &self.dump
        {
            self.stacks_before_exit = dump.length();
        }
        self.requests
            .send(&request.line)
            .context("cannot send a request to pytest")
    }

    /// Sends a text that the worker is waiting for.
    pub(crate) fn send_mail(&mut self, text: &str) -> std::io::Result<()> {
        self.mail.rewind()?;
        self.mail.write_all(text.as_bytes())?;
        let request = json!({"do": "read", "bytes": text.len()});
        self.requests.send(&format!("{request}\n"))
    }

    /// What pytest has said that it exits with, if it has left its tests in good order.
    pub(crate) fn status_after_tests(&self) -> Option<ExitStatus> {
        self.status
            .filter(|_| self.exiting && self.has_left_in_order())
    }

    fn has_left_in_order(&self) -> bool {
        self.position_file()
            .is_some_and(|place| place.phase == Phase::Exit)
    }

    /// How pytest itself ended, given how the command did. A wrapper such as `pytest | tee log`
    /// exits 0 whatever happens.
    pub(crate) fn behind_wrapper(&self, termination: Termination) -> Termination {
        let dump = self.dump.as_ref();
        if let Some(abort) = dump.and_then(|dump| dump.abort_behind(&termination)) {
            return abort;
        }
        if !self.exiting || !matches!(termination.code(), Some(0 | NO_TESTS)) {
            return termination;
        }
        if let Some(dump) = &self.dump
            && dump.has_announced_a_crash(self.stacks_before_exit)
            && let Some(crash) = dump.crash_since(self.stacks_before_exit)
        {
            return crash;
        }
        match self.status.map(|status| status.code) {
            None | Some(NO_TESTS) => Termination::SUCCESS,
            Some(code) => Termination::Exited(code),
        }
    }

    pub(crate) fn read(
        &mut self,
        message: Message,
        output: &Capture,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        match message {
            Message::Hello {
                greeting,
                piped,
                ranks,
            } => {
                self.dump = Some(Dump::new(greeting, self.stacks.clone()));
                if piped && ranks.is_none() {
                    let text = "tests' output goes straight to the reports, past the pipe or file that `command` sends it to";
                    events.push(Event::note(text.into()));
                }
            }
            Message::Note { text } => events.push(Event::note(text)),
            // The session knows whether a unit is a session of its own.
            Message::Stop { reason, is_refusal } => events.push(Event::Run(RunEvent::Halt {
                reason,
                is_per_unit: !is_refusal,
            })),
            Message::Invalid { reason } => events.push(Event::Run(RunEvent::Invalid(reason))),
            Message::Status(status) => self.status = Some(status),
            Message::Progress => events.push(Event::Test(TestEvent::Progress)),
            Message::Unsettled { test } => self.unsettled_test = test,
            Message::SharedSetUp => events.push(Event::Test(TestEvent::SharedSetUp)),
            Message::Interrupted => events.push(Event::Test(TestEvent::Interrupted)),
            Message::Output => {
                self.send_mail(&output.peek())
                    .map_err(|error| format!("could not be given its output: {error}"))?;
            }
            Message::WorkerOutput { calls, output } => {
                self.side_data.calls.push(calls);
                self.side_data.output_for_controller = output;
            }
            Message::Ready(start) => {
                self.ready = true;
                self.side_data.start = Some(start);
                let steps = self.start_up_steps.iter();
                let met = steps.map(|step| step.what.clone()).collect();
                events.extend([
                    Event::Run(RunEvent::Ready),
                    Event::Test(TestEvent::WarmedUp),
                    Event::Run(RunEvent::SetUpSucceeded(met)),
                ]);
            }
            Message::Collected(collected) => take_collected(collected, events),
            Message::CensusEntry {
                unit,
                has_failed,
                mut collected,
            } => {
                let (tests, traits) = collected.take_listing();
                let entry = Entry {
                    tests,
                    module: collected.module,
                    traits,
                    has_failed,
                };
                self.entries.push((unit.into(), entry));
            }
            Message::Counted { changes_variables } => {
                self.side_data.census =
                    Some((std::mem::take(&mut self.entries), changes_variables));
            }
            Message::Deselected { digest } => {
                events.push(Event::Listing(ListingEvent::Deselected(digest)))
            }
            Message::PassedOver => events.push(Event::Listing(ListingEvent::Listed {
                tests: Vec::new(),
                module: None,
                traits: Default::default(),
            })),
            Message::UnplannedUnits { units } => events.push(Event::Listing(
                ListingEvent::UnplannedUnits(units.into_iter().map(UnitId::from).collect()),
            )),
            Message::LeftOut { reason } => {
                events.push(Event::Answer(Answer::Absent(Absence::LeftOut(reason))))
            }
            Message::Missing { reason } => {
                events.push(Event::Answer(Answer::Absent(Absence::Missing(reason))))
            }
            Message::Limit { seconds, own } => {
                let limit = |seconds| SuiteLimit::new(seconds, "pytest-timeout", own);
                events.push(Event::Test(TestEvent::Limit(seconds.map(limit))));
            }
            Message::Problem(sent) => {
                for problem in sent.into_problems() {
                    if let Some(problem) = self.problems.add(problem)?
                        && self.running
                    {
                        events.push(Event::Test(TestEvent::Failing {
                            problem: problem.clone(),
                            output: output.peek(),
                        }));
                    }
                }
            }
            Message::Failing { message } => self.failing = Some(message),
            Message::Rerun => {
                self.failing = None;
                self.retried = self.problems.take();
                events.push(Event::Test(TestEvent::Progress));
            }
            Message::Finished(finished) => self.take_finished(finished, events),
            Message::Done {
                last,
                is_spent,
                calls,
            } => {
                self.side_data.calls.push(calls);
                self.ended_early |= last;
                events.push(Event::Ended(RequestEnd::Served {
                    is_spent: last || is_spent,
                }));
            }
        }
        Ok(())
    }

    fn take_finished(&mut self, mut finished: Finished, events: &mut Vec<Event>) {
        let met = std::mem::take(&mut finished.met);
        self.side_data.prerequisite = finished.prerequisite.take();
        let report = finished.into_report(self.take_report());
        self.failing = None;
        let test = std::mem::take(&mut self.running).then_some(0);
        events.extend([
            Event::Run(RunEvent::SetUpSucceeded(met)),
            Event::finished(test, report, String::new()),
        ]);
    }

    /// What the running test has reported so far.
    fn take_report(&mut self) -> Report {
        Report {
            problems: self.problems.take(),
            retried: std::mem::take(&mut self.retried),
            unsettled_test: self.unsettled_test.clone(),
            ..Report::default()
        }
    }

    fn position_file(&self) -> Option<WrittenPosition> {
        WrittenPosition::read(&self.position_file)
    }

    /// Where the whole lane is collected in start-up: the file that has been reached.
    fn file_being_imported(&self) -> Option<UnitId> {
        let written = self.position_file()?.set_up.pop()?;
        written.imported_unit.map(UnitId::from)
    }

    /// Where the whole lane is collected in start-up: the `conftest.py` that is being loaded.
    pub(crate) fn folder_being_loaded(&self) -> Option<String> {
        let written = self.position_file()?.set_up.pop()?;
        (!self.ready && written.loads_conftest).then_some(written.step.what)
    }

    /// Says what is wrong if the process ended in a way that shows the command itself to be at
    /// fault.
    pub(crate) fn rejection(
        &self,
        exit: &Termination,
        output: &Capture,
        cannot_start: &str,
    ) -> Option<String> {
        let reached_plugin = self.dump.is_some();
        if self.ready
            || self.file_being_imported().is_some()
            || self.folder_being_loaded().is_some()
            || !self.problems.is_empty()
            || exit.is_crash()
            || (reached_plugin && !matches!(exit, Termination::Exited(0 | USAGE_ERROR)))
        {
            return None;
        }
        let output = output.peek();
        let said = text::last_lines(&output, 8).join("\n");
        Some(match exit {
            Termination::Exited(USAGE_ERROR) => {
                format!("pytest rejects its arguments or settings:\n{said}")
            }
            _ if reached_plugin || *exit == Termination::SUCCESS => {
                format!("pytest exited without starting a session:\n{said}")
            }
            _ => format!("{cannot_start}: {exit}\n{said}").trim_end().into(),
        })
    }

    /// Whether this is how the process was meant to end.
    pub(crate) fn is_ordinary(&self, exit: &Termination) -> bool {
        let explained = match exit.code() {
            Some(0) => true,
            Some(1) if self.may_fail => true,
            other => other.is_some() && self.ended_early,
        };
        self.exiting && explained && self.has_left_in_order()
    }

    pub(crate) fn position(&mut self) -> Position {
        let mut position = Position::new(Phase::StartUp, String::new());
        position.report = self.take_report();
        position.dump = self.dump.clone();
        if let Some(message) = self.failing.take()
            && position.report.problems.is_empty()
        {
            position.report.problems = vec![Problem::new(Phase::Call, message)];
        }
        position.culprit = self.file_being_imported();
        match self.position_file() {
            _ if position.culprit.is_some() => position.phase = Phase::Collection,
            Some(place) if self.ready => place.apply_to(&mut position),
            _ => position.steps = self.start_up_steps.clone(),
        }
        position
    }
}

fn take_collected(mut collected: Collected, events: &mut Vec<Event>) {
    let (tests, traits) = collected.take_listing();
    events.extend([
        Event::Run(RunEvent::SetUpSucceeded(collected.met)),
        Event::Listing(ListingEvent::Listed {
            tests,
            module: Some(collected.module),
            traits,
        }),
    ]);
}
