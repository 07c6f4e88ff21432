//! Hands what a followed line emits to those who can read it, and passes on the policy's answers.

use anyhow::{Result, bail};
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Branch, Glimpse, ProcessId, Termination, TreeEvent};

use super::python::Pythons;
use super::start::Start;
use crate::api::{
    Action, Directive, Event, JobId, LineEvent, MemberId, Position, Request, RequestEnd, RunEvent,
    Session, Step, WorkerSetting,
};
use crate::command_line::words::program_name;
use crate::model::{Report, Status};
use crate::support::single_process;
use crate::support::watching::{Look, Members, Sightings, Watcher};

/// A longer line is heard in pieces.
const LONGEST_LINE: usize = 1 << 20;
/// Those that are known only by their output.
const HARNESSES: [&str; 3] = ["ctest", "ctest3", "cargo-nextest"];

pub(super) struct LineSession<'a> {
    start: &'a Start,
    pythons: Pythons,
    watchers: Vec<Box<dyn Watcher>>,
    members: Members,
    unfinished_line: Vec<u8>,
    previous_look: Instant,
    has_printed_since_look: bool,
    /// The tests that were running under a harness whose output does not reach us.
    unheard_tests: Vec<ProcessId>,
}

impl<'a> LineSession<'a> {
    pub(super) fn new(start: &'a Start, setting: WorkerSetting, sightings: Sightings) -> Self {
        Self {
            start,
            watchers: start.watchers(&setting),
            pythons: Pythons::new(setting),
            members: Members::new(sightings),
            unfinished_line: Vec::new(),
            previous_look: Instant::now(),
            has_printed_since_look: false,
            unheard_tests: Vec::new(),
        }
    }

    fn take_output(&mut self, bytes: &[u8]) {
        self.has_printed_since_look = true;
        self.pythons.take_output(bytes);
        self.members.events.push(Event::Line(LineEvent::Printed));
        // A harness that a Python test starts is a part of that test.
        if self.pythons.has_member() {
            return;
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished_line.len() > LONGEST_LINE {
                self.finish_line();
            }
        }
        if self.unfinished_line.is_empty() {
            self.pause(false);
        }
    }

    /// While one harness is at work, any other is one of its tests.
    fn finish_line(&mut self) {
        let line = String::from_utf8_lossy(&self.unfinished_line);
        let line = text::plain(line.trim_end_matches(['\r', '\n']));
        let is_any_open = self.watchers.iter().any(|watcher| watcher.is_open());
        for watcher in &mut self.watchers {
            if watcher.is_open() || !is_any_open {
                watcher.hear(&line, &mut self.members);
            }
        }
        self.unfinished_line.clear();
    }

    fn pause(&mut self, is_final: bool) {
        for watcher in &mut self.watchers {
            watcher.pause(is_final, &mut self.members);
        }
    }

    /// A build tool or a pipe may hold a harness's output back. Its next test is progress all the
    /// same.
    fn look_for_unheard_tests(&mut self, processes: &[Glimpse]) {
        let is_harness = |process: &&Glimpse| HARNESSES.contains(&program_name(&process.name));
        let harnesses: Vec<_> = processes.iter().filter(is_harness).collect();
        let is_a_test = |process: &&Glimpse| harnesses.iter().any(|own| own.id == process.parent);
        let tests = processes.iter().filter(is_a_test);
        let tests: Vec<_> = tests.map(|test| test.id).collect();
        if tests != self.unheard_tests {
            self.members.events.push(Event::Line(LineEvent::Printed));
        }
        self.unheard_tests = tests;
    }

    fn take_exit(&mut self, termination: Termination) -> Event {
        match termination {
            Termination::NotStarted(why) => return Event::Run(RunEvent::Rejected(why)),
            Termination::NoRoom(why) => return Event::Ended(RequestEnd::FalseStart(why)),
            _ => {}
        }
        self.finish_line();
        self.pause(true);
        self.pythons.mourn_the_dead(&mut self.members);
        let output = self.pythons.output_outside_tests();
        let report_of = |code| match code {
            0 => Report::with_status(Status::Passed, ""),
            code => Report::failed(single_process::failure(code, &output, &"".into())),
        };
        let blames_tests = |code| {
            self.watchers
                .iter()
                .any(|watcher| watcher.blames_tests(code))
        };
        Event::Line(LineEvent::Exited {
            report: termination.code().map(report_of).map(Box::new),
            blames_tests: termination.code().is_some_and(blames_tests),
            termination,
            output,
        })
    }
}

impl Session for LineSession<'_> {
    fn request(&mut self, request: &Request) -> Result<Step> {
        let Request::Line(treatments) = request else {
            bail!("a followed line has no units to ask for");
        };
        let spec = self.start.spec(treatments, &mut self.pythons)?;
        Ok(Step {
            action: Action::Start(spec.into()),
            events: Vec::new(),
        })
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        match event {
            TreeEvent::Output(bytes) => self.take_output(&bytes),
            TreeEvent::Message(bytes) => {
                if let Err(error) = self.pythons.take_messages(&bytes, &mut self.members) {
                    let how = format!("sent an event that cannot be read: {error}");
                    self.members
                        .events
                        .push(Event::Ended(RequestEnd::Garbled(how)));
                }
            }
            TreeEvent::Exited(termination) => {
                let last = self.take_exit(termination);
                self.members.events.push(last);
            }
        }
        std::mem::take(&mut self.members.events)
    }

    fn direct(&mut self, member: MemberId, directive: Directive) -> Result<bool> {
        self.pythons.direct(member, directive)
    }

    fn look_around(&mut self, tree: &dyn Fn() -> Vec<ProcessId>) -> Vec<Event> {
        self.pythons.look_around(&mut self.members);
        let previous_look = std::mem::replace(&mut self.previous_look, Instant::now());
        let is_quiet = !std::mem::take(&mut self.has_printed_since_look);
        if let Some(watcher) = self.watchers.iter_mut().find(|watcher| watcher.is_open()) {
            let look = Look {
                processes: Glimpse::of_each(&tree()),
                since_previous: previous_look.elapsed(),
                is_quiet,
            };
            watcher.look(&look, &mut self.members);
        } else if is_quiet && !self.watchers.is_empty() && !self.pythons.has_member() {
            self.look_for_unheard_tests(&Glimpse::of_each(&tree()));
        }
        std::mem::take(&mut self.members.events)
    }

    fn processes_of(&self, job: JobId) -> Option<Branch> {
        self.members.processes_of(job)
    }

    fn harness_of(&self, job: JobId) -> Option<ProcessId> {
        self.members.harness_of(job)
    }

    fn position(&mut self, member: Option<MemberId>) -> Position {
        let whole_line = || Position::new(Phase::Call, self.pythons.output_outside_tests());
        match member {
            Some(MemberId::Job(job)) => {
                let known = self
                    .watchers
                    .iter()
                    .find_map(|watcher| watcher.position(job));
                known.unwrap_or_else(|| Position::new(Phase::Call, String::new()))
            }
            Some(MemberId::Process(process)) => {
                self.pythons.position(process).unwrap_or_else(whole_line)
            }
            None => whole_line(),
        }
    }
}
