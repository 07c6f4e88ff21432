//! Follows the process that the plugin's `controller/` runs in.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::rc::Rc;

use anyhow::{Context, Result};
use serde::Deserialize;
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Lines, Termination, TreeEvent};

use super::history::History;
use super::relay::{Node, Relay};
use crate::api::{
    Event, MemberId, Position, ProcessFolder, Request, RunEvent, Session, Step, TestEvent,
    UserMessage,
};
use crate::frameworks::pytest::protocol::problems::Sent;
use crate::frameworks::pytest::protocol::run_gates::{self, ExitStatus};
use crate::model::Problem;
use crate::output::faulthandler::{Dump, Greeting};
use crate::support::batch::{self, Decoder};

const SANITIZER_SAW_NO_GPU: i32 = 255;

/// How far the controller has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stage {
    pub is_ready: bool,
    /// Known once it has been told to finish.
    pub lane_is_green: Option<bool>,
}

/// What the controller says. `docs/design/pytest-protocol.md` describes each.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Message {
    Hello(Greeting),
    Note {
        text: String,
    },
    Ready,
    WorkerInput {
        node: Node,
        data: String,
    },
    Progress {
        read: u64,
    },
    Stop {
        reason: String,
    },
    Problem(Sent),
    Refusal {
        reason: String,
    },
    /// The command has started it once for each rank, so it exits.
    Ranks,
    Status(ExitStatus),
}

pub(crate) struct ControllerSession<'a> {
    _folder: ProcessFolder,
    relay: &'a RefCell<Relay>,
    history: &'a RefCell<History>,
    stage: &'a Cell<Stage>,
    /// Otherwise it comes after plain pytest processes, the first of which has shown the header.
    has_workers: bool,
    stacks: Rc<File>,
    dump: Option<Dump>,
    lines: Lines,
    output: Capture,
    problems: Vec<Problem>,
    has_ranks: bool,
    status: Option<ExitStatus>,
}

impl<'a> ControllerSession<'a> {
    pub(crate) fn new(
        folder: ProcessFolder,
        relay: &'a RefCell<Relay>,
        history: &'a RefCell<History>,
        stage: &'a Cell<Stage>,
        has_workers: bool,
    ) -> Result<Self> {
        Ok(Self {
            stacks: Dump::open(&folder.file("stacks")).context("cannot make a file for pytest")?,
            _folder: folder,
            relay,
            history,
            stage,
            has_workers,
            dump: None,
            lines: Lines::default(),
            output: Capture::unwatched(),
            problems: Vec::new(),
            has_ranks: false,
            status: None,
        })
    }

    fn read(&mut self, message: Message, events: &mut Vec<Event>) {
        match message {
            Message::Hello(greeting) => self.dump = Some(Dump::new(greeting, self.stacks.clone())),
            Message::Note { text } => events.push(Event::note(text)),
            Message::Ready => {
                self.stage.set(Stage {
                    is_ready: true,
                    ..self.stage.get()
                });
                events.push(Event::Run(RunEvent::Ready));
                let header = self.output.take();
                if self.has_workers {
                    events.push(Event::Message(UserMessage::Said(header)));
                }
                // It prints nothing more until it has been told that its header is taken.
                self.relay.borrow().let_controller_begin();
            }
            Message::WorkerInput { node, data } => {
                self.relay.borrow_mut().put_worker_input(node, data);
                events.push(Event::Test(TestEvent::Progress));
            }
            Message::Progress { read } => {
                self.relay.borrow_mut().bytes_read = read;
                events.push(Event::Test(TestEvent::Progress));
            }
            Message::Stop { reason } => events.push(Event::Run(RunEvent::Halt {
                reason: format!("a hook stopped the pytest session: {reason}"),
                is_per_unit: false,
            })),
            Message::Problem(sent) => self.problems.extend(sent.into_problems()),
            Message::Refusal { reason } => {
                self.history.borrow_mut().refusal =
                    Some(format!("pytest's controller did not start: {reason}"));
            }
            Message::Ranks => {
                self.has_ranks = true;
                self.history.borrow_mut().has_unchecked_gates = true;
            }
            Message::Status(status) => self.status = Some(status),
        }
    }
}

impl Decoder for ControllerSession<'_> {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.output.push(bytes);
    }

    fn message(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        for line in self.lines.push(bytes)? {
            let message = serde_json::from_slice(&line)
                .map_err(|error| format!("sent an event that cannot be read: {error}"))?;
            self.read(message, events);
        }
        Ok(())
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        // A relay that has failed ends the run with an error of its own.
        if self.has_ranks || self.relay.borrow().is_given_up() {
            return true;
        }
        let stage = self.stage.get();
        let (Some(mut status), Some(code), true) =
            (self.status, termination.code(), stage.is_ready)
        else {
            return false;
        };
        // A wrapper may lose pytest's status. compute-sanitizer replaces it with its own for a
        // process that never used the GPU, and the controller runs no test.
        if status.code == 0 && code != SANITIZER_SAW_NO_GPU {
            status.code = code;
        }
        if stage.lane_is_green.is_none() && self.problems.is_empty() {
            return false;
        }
        let problems = std::mem::take(&mut self.problems);
        let lane_is_green = stage.lane_is_green.unwrap_or(true);
        let summary = self.output.take();
        events.extend(run_gates::events(status, summary, lane_is_green, problems));
        true
    }

    fn position(&mut self) -> Position {
        let stage = self.stage.get();
        let phase = match stage.lane_is_green {
            _ if !stage.is_ready => Phase::StartUp,
            None => Phase::Call,
            Some(_) => Phase::Exit,
        };
        let mut position = Position::new(phase, self.output.take());
        position.report.problems = std::mem::take(&mut self.problems);
        position.dump = self.dump.clone();
        position
    }
}

impl Session for ControllerSession<'_> {
    fn request(&mut self, _request: &Request) -> Result<Step> {
        Ok(Step::answer([]))
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        batch::decode(self, event)
    }

    fn position(&mut self, _member: Option<MemberId>) -> Position {
        Decoder::position(self)
    }
}
