//! Hands what a followed line emits to those who can read it, and passes on the policy's answers.

use anyhow::{Result, bail};
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::stand_in::Envelope;
use shardwatch_watchdog::{Branch, Glimpse, Lines, ProcessId, Spec, Termination, TreeEvent};

use super::python::Pythons;
use super::stand_ins::StandIns;
use super::start::{AsTyped, Start};
use crate::api::{
    Action, Directive, Event, JobId, LineEvent, MemberId, Position, Request, RequestEnd, RunEvent,
    Session, Step, WorkerSetting,
};
use crate::model::{Report, Status};
use crate::support::single_process;
use crate::support::watching::{Look, Members, Sightings, Watcher, is_a_harness, plain_line};

/// A longer line is heard in pieces.
const LONGEST_LINE: usize = 1 << 20;

pub(super) struct LineSession<'a> {
    start: &'a Start,
    messages: Lines,
    pythons: Pythons,
    /// Only a script has them.
    stand_ins: Option<StandIns<'a>>,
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
            messages: Lines::default(),
            pythons: Pythons::new(setting),
            stand_ins: None,
            members: Members::new(sightings),
            unfinished_line: Vec::new(),
            previous_look: Instant::now(),
            has_printed_since_look: false,
            unheard_tests: Vec::new(),
        }
    }

    fn spec_as_typed(&mut self, line: &'a AsTyped) -> Result<Spec> {
        let setting = self.pythons.setting();
        let folder = setting.folder()?;
        let mut spec = line.spec(setting);
        if let Some(script) = &line.script {
            let stand_ins = StandIns::new(script, setting.clone(), &folder.path);
            spec = self.stand_ins.insert(stand_ins).offer(spec)?;
        }
        self.pythons.invite(spec, folder, &line.settings)
    }

    fn take_messages(&mut self, bytes: &[u8]) -> Result<()> {
        for message in self.messages.push(bytes).map_err(anyhow::Error::msg)? {
            match &mut self.stand_ins {
                Some(stand_ins) if Envelope::is_one(&message) => {
                    let envelope = serde_json::from_slice(&message)?;
                    let is_in_a_test = self.pythons.has_member();
                    stand_ins.take_report(envelope, is_in_a_test, &mut self.members)?;
                }
                _ => self.pythons.take_message(&message, &mut self.members)?,
            }
        }
        Ok(())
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
        let line = plain_line(&line);
        let stand_ins = self.stand_ins.as_mut();
        let is_an_echo = stand_ins.is_some_and(|own| own.take_echo(&line));
        let is_any_open = self.watchers.iter().any(|watcher| watcher.is_open());
        for watcher in self.watchers.iter_mut().filter(|_| !is_an_echo) {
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
        let harnesses: Vec<_> = processes.iter().filter(|own| is_a_harness(own)).collect();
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
        let spec = match self.start {
            // A Python that it starts is a part of a test, and so gets no observer.
            Start::Steered(line) => line.spec(treatments, self.pythons.setting())?,
            Start::AsTyped(line) => self.spec_as_typed(line)?,
        };
        Ok(Step {
            action: Action::Start(spec.into()),
            events: Vec::new(),
        })
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        match event {
            TreeEvent::Output(bytes) => self.take_output(&bytes),
            TreeEvent::Message(bytes) => {
                if let Err(error) = self.take_messages(&bytes) {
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
        if let (Some(stand_ins), MemberId::Process(id)) = (&mut self.stand_ins, member)
            && stand_ins.direct(id, &directive)?
        {
            return Ok(true);
        }
        self.pythons.direct(member, directive)
    }

    fn look_around(&mut self, tree: &dyn Fn() -> Vec<ProcessId>) -> Vec<Event> {
        self.pythons.look_around(&mut self.members);
        let previous_look = std::mem::replace(&mut self.previous_look, Instant::now());
        let is_quiet = !std::mem::take(&mut self.has_printed_since_look);
        let open = self.watchers.iter().position(|watcher| watcher.is_open());
        let at_work = self.stand_ins.as_mut().filter(|own| own.is_any_at_work());
        let may_be_unheard = is_quiet && !self.watchers.is_empty() && !self.pythons.has_member();
        if open.is_some() || at_work.is_some() || may_be_unheard {
            let mut look = Look {
                processes: Glimpse::of_each(&tree()),
                since_previous: previous_look.elapsed(),
                is_quiet,
            };
            if let Some(stand_ins) = at_work {
                look = stand_ins.look(&look, &mut self.members);
            }
            match open {
                Some(position) => self.watchers[position].look(&look, &mut self.members),
                None if may_be_unheard => self.look_for_unheard_tests(&look.processes),
                None => {}
            }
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
                let known = known.or_else(|| self.stand_ins.as_mut()?.position(job));
                known.unwrap_or_else(|| Position::new(Phase::Call, String::new()))
            }
            Some(MemberId::Process(process)) => {
                self.pythons.position(process).unwrap_or_else(whole_line)
            }
            None => whole_line(),
        }
    }
}
