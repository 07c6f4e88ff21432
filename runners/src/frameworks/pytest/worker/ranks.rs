//! Keeps the pytest processes of one command in step: one for each rank under a launcher, and
//! otherwise just one.
//!
//! They share the pipes for events and for output. Rank 0 has the command's folder for its other
//! files, and each other rank makes one of its own in there.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Lines, RequestPipe, Termination, is_alive};

use super::answers::Answers;
use crate::api::{
    Event, Position, ProcessFolder, RequestEnd, RunEvent, TestEvent, UserMessage, WorkerSetting,
};
use crate::frameworks::pytest::protocol::conversation::{Conversation, SideData};
use crate::frameworks::pytest::protocol::messages::{EncodedRequest, Message, Order, RankCount};
use crate::frameworks::pytest::protocol::run_gates::{ExitStatus, NO_TESTS};
use crate::model::{SetUpStep, Status};
use crate::support::batch::Decoder;
use crate::support::ranks;

const STARTED_TWICE: &str =
    "was started more than once; a launcher must give each its own RANK, and WORLD_SIZE";

pub(crate) struct Ranks {
    folder: ProcessFolder,
    lines: Lines,
    output: Capture,
    start_up_steps: Vec<SetUpStep>,
    cannot_start: String,
    count: usize,
    /// Rank 0 is there from the start, and each other once it has said hello.
    conversations: BTreeMap<usize, Conversation>,
    /// For a rank that says hello after it was sent.
    latest_request: Option<EncodedRequest>,
    answers: Answers,
    /// The rank whose death has ended the launch.
    dead: Option<usize>,
}

impl Ranks {
    pub(crate) fn new(
        setting: &WorkerSetting,
        start_up_steps: Vec<SetUpStep>,
        cannot_start: String,
    ) -> Result<Self> {
        let folder = setting.folder()?;
        let requests = RequestPipe::create(&folder.file("requests"))
            .context("cannot make a pipe for pytest")?;
        let first = Conversation::new(&folder.path, requests, start_up_steps.clone())?;
        Ok(Self {
            folder,
            lines: Lines::default(),
            output: setting.capture(),
            start_up_steps,
            cannot_start,
            count: 1,
            conversations: [(0, first)].into(),
            latest_request: None,
            answers: Answers::default(),
            dead: None,
        })
    }

    /// The folder through which the processes reach us.
    pub(crate) fn folder(&self) -> &ProcessFolder {
        &self.folder
    }

    pub(crate) fn are_several(&self) -> bool {
        self.count > 1
    }

    /// The one that speaks to the controller.
    pub(crate) fn first(&mut self) -> &mut Conversation {
        self.conversations
            .get_mut(&0)
            .expect("it is there from the start")
    }

    pub(crate) fn send(&mut self, order: Order<'_>) -> Result<()> {
        for (&rank, conversation) in &mut self.conversations {
            let own = |position| self.answers.position_on(rank, position);
            let own_order = match order {
                Order::Run {
                    index,
                    next,
                    next_unit,
                    set_up,
                } => Order::Run {
                    next_unit,
                    index: own(index),
                    next: next.map(own),
                    set_up,
                },
                other => other,
            };
            conversation.send(&own_order.encode())?;
        }
        if !matches!(order, Order::Run { .. }) {
            self.latest_request = Some(order.encode());
        }
        Ok(())
    }

    /// What the ranks have said that they exit with, if all have left their tests in good order.
    pub(crate) fn status_after_tests(&self) -> Option<ExitStatus> {
        let statuses = self
            .conversations
            .values()
            .map(Conversation::status_after_tests);
        let statuses: Vec<_> = statuses.collect::<Option<_>>()?;
        statuses.into_iter().max_by_key(ExitStatus::gravity)
    }

    /// How pytest itself ended, given how the command did.
    pub(crate) fn behind_wrapper(&mut self, termination: Termination) -> Termination {
        if !self.are_several() {
            return self.first().behind_wrapper(termination);
        }
        if let Some((rank, death)) = self.first_to_die() {
            self.dead = Some(rank);
            return death;
        }
        // A launcher takes pytest's status for having found no test as a failure.
        let found_no_test = self
            .status_after_tests()
            .is_some_and(|status| status.code == NO_TESTS);
        if found_no_test && termination.code().is_some() {
            return Termination::SUCCESS;
        }
        let mut own = self
            .conversations
            .values()
            .map(|conversation| conversation.behind_wrapper(termination.clone()));
        own.find(|own| *own != Termination::SUCCESS)
            .unwrap_or(Termination::SUCCESS)
    }

    /// For a launcher that has exited: the rank that crashed, or else the one that it did not have
    /// to end. Those that it ends with SIGTERM write their stacks.
    fn first_to_die(&self) -> Option<(usize, Termination)> {
        let dumps = || {
            self.conversations
                .iter()
                .filter_map(|(rank, conversation)| Some((*rank, conversation.dump.as_ref()?)))
        };
        let crashed = dumps().find_map(|(rank, dump)| Some((rank, dump.crash_since(0)?)));
        let silent: Vec<_> = dumps().filter(|(_, dump)| dump.length() == 0).collect();
        let is_serving = self
            .conversations
            .values()
            .all(|conversation| conversation.ready && !conversation.exiting);
        match silent[..] {
            [(rank, _)] if is_serving => crashed.or(Some((rank, Termination::Lost))),
            _ => crashed,
        }
    }

    /// A rank's line starts with its number.
    fn read(&mut self, line: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        let (digits, text) =
            line.split_at(line.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let rank = String::from_utf8_lossy(digits).parse().unwrap_or(0);
        let message = serde_json::from_slice(text)
            .map_err(|error| format!("sent an event that cannot be read: {error}"))?;
        if let Message::Hello { ranks, .. } = message {
            self.add_rank(rank, ranks, events)?;
        }
        let conversation = self
            .conversations
            .get_mut(&rank)
            .ok_or("spoke as a rank that has not started")?;
        let mut own_events = Vec::new();
        conversation.read(message, &self.output, &mut own_events)?;
        if rank > 0 {
            conversation.side_data = SideData::default();
        }
        if self.are_several() {
            own_events = self.in_step(rank, own_events);
        }
        self.pass_on(own_events, events);
        Ok(())
    }

    fn add_rank(
        &mut self,
        rank: usize,
        count: Option<RankCount>,
        events: &mut Vec<Event>,
    ) -> Result<(), String> {
        if self.has_started(rank) {
            return Err(STARTED_TWICE.into());
        }
        let Some(RankCount {
            all,
            on_this_machine,
        }) = count
        else {
            return Ok(());
        };
        self.count = all;
        if on_this_machine < all {
            events.push(Event::Run(RunEvent::Rejected(format!(
                "the launcher has only {on_this_machine} of its {all} ranks on this machine, and the others cannot be watched or ended"
            ))));
        }
        if rank > 0 {
            self.join(rank)
                .map_err(|error| format!("could not be reached on rank {rank}: {error:#}"))?;
        }
        Ok(())
    }

    fn has_started(&self, rank: usize) -> bool {
        let conversation = self.conversations.get(&rank);
        conversation.is_some_and(|conversation| conversation.dump.is_some())
    }

    fn join(&mut self, rank: usize) -> Result<()> {
        let folder = self.folder.file(&format!("rank-{rank}"));
        let requests = RequestPipe::join(&folder.join("requests"))?;
        let mut conversation = Conversation::new(&folder, requests, self.start_up_steps.clone())?;
        if let Some(request) = &self.latest_request {
            conversation.send(request)?;
        }
        self.conversations.insert(rank, conversation);
        Ok(())
    }

    /// Those of a rank's events that cannot wait and, if it was the last to answer, the answer.
    fn in_step(&mut self, rank: usize, own_events: Vec<Event>) -> Vec<Event> {
        if let Some(Event::Run(RunEvent::Ready)) = own_events.first() {
            let ready = self
                .conversations
                .values()
                .filter(|conversation| conversation.ready);
            return if ready.count() == self.count {
                own_events
            } else {
                Vec::new()
            };
        }
        let mut events: Vec<_> = own_events
            .into_iter()
            .filter_map(|event| self.answers.add(rank, event))
            .collect();
        if (0..self.count).all(|rank| self.answers.has_answered(rank)) {
            events.extend(self.answers.merge());
        } else if self.first().exiting {
            events.extend(self.answers.take_result_outside());
        }
        events
    }

    /// Adds the output so far to the event that it belongs to.
    fn pass_on(&mut self, decoded: Vec<Event>, events: &mut Vec<Event>) {
        for mut event in decoded {
            match &mut event {
                Event::Test(TestEvent::Finished { output, .. }) => *output = self.output.take(),
                Event::Ended(RequestEnd::Served { .. }) => {
                    events.push(Event::Message(UserMessage::Log(self.output.take())))
                }
                _ => {}
            }
            let ends_start_up = matches!(event, Event::Test(TestEvent::WarmedUp));
            events.push(event);
            if ends_start_up {
                events.push(Event::Message(UserMessage::Log(self.output.take())));
            }
        }
    }

    /// Says which ranks the trouble is on, and how far the others had come.
    fn describe(&self, failed: &[usize]) -> Option<String> {
        let has_started = |rank: &usize| self.has_started(*rank);
        let (started, absent): (Vec<_>, Vec<_>) = (0..self.count).partition(has_started);
        let (done, busy): (Vec<_>, Vec<_>) = started
            .into_iter()
            .partition(|rank| self.answers.has_answered(*rank));
        if let Some(dead) = self.dead {
            return Some(format!("on rank {dead}"));
        }
        let finished = done
            .into_iter()
            .filter(|rank| !failed.contains(rank))
            .collect();
        let mut remarks = Vec::new();
        for (ranks, state) in [
            (failed.to_vec(), "had failed"),
            (finished, "had finished"),
            (absent, "never started"),
        ] {
            if !ranks.is_empty() {
                remarks.push(format!("{} {state}", text::ranks(ranks)));
            }
        }
        let place = (!busy.is_empty()).then(|| format!("on {}", text::ranks(busy)));
        let aside = (!remarks.is_empty()).then(|| format!("({})", remarks.join("; ")));
        place
            .into_iter()
            .chain(aside)
            .reduce(|place, aside| format!("{place} {aside}"))
    }
}

impl Decoder for Ranks {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.output.push(bytes);
    }

    fn message(&mut self, bytes: &[u8], events: &mut Vec<Event>) -> Result<(), String> {
        for line in self.lines.push(bytes)? {
            self.read(&line, events)?;
        }
        Ok(())
    }

    fn exited(&mut self, exit: &Termination, events: &mut Vec<Event>) -> bool {
        let rejections = self
            .conversations
            .values()
            .map(|conversation| conversation.rejection(exit, &self.output, &self.cannot_start));
        let rejections: Option<Vec<_>> = rejections.collect();
        if let Some(why) = rejections.and_then(|mut all| all.pop()) {
            events.push(Event::Run(RunEvent::Rejected(why)));
        }
        let is_ordinary = self.conversations.len() == self.count
            && self
                .conversations
                .values()
                .all(|conversation| conversation.is_ordinary(exit));
        if is_ordinary {
            events.push(Event::Message(UserMessage::Log(self.output.take())));
        }
        is_ordinary
    }

    /// Some launchers go on waiting when one of their ranks has died.
    fn look_around(&mut self) -> Vec<Event> {
        if !self.are_several() || self.first().exiting || self.dead.is_some() {
            return Vec::new();
        }
        for (rank, conversation) in &self.conversations {
            if let Some(dump) = &conversation.dump
                && conversation.ready
                && !is_alive(dump.process)
            {
                let (rank, death) = self.first_to_die().unwrap_or((*rank, Termination::Lost));
                self.dead = Some(rank);
                return vec![Event::Ended(RequestEnd::Died(death))];
            }
        }
        Vec::new()
    }

    fn position(&mut self) -> Position {
        let output = self.output.take();
        if !self.are_several() {
            return Position {
                output,
                ..self.first().position()
            };
        }
        let unanswered = self
            .conversations
            .keys()
            .copied()
            .find(|rank| !self.answers.has_answered(*rank));
        let lead = self.dead.or(unanswered).unwrap_or(0);
        let mut positions: BTreeMap<_, _> = self
            .conversations
            .iter_mut()
            .map(|(rank, conversation)| (*rank, conversation.position()))
            .collect();
        let mut reports = self.answers.take_reports();
        reports.retain(|(_, report)| report.status == Status::Failed);
        let mut rank_dumps = Vec::new();
        for (rank, position) in &mut positions {
            reports.push((*rank, std::mem::take(&mut position.report)));
            rank_dumps.extend(position.dump.clone().map(|dump| (*rank, dump)));
        }
        let failed = reports
            .iter()
            .filter(|(_, report)| report.problems.iter().any(|problem| !problem.expected));
        let failed: Vec<_> = failed.map(|(rank, _)| *rank).collect();
        Position {
            output,
            on_ranks: self.describe(&failed),
            report: ranks::merge(reports),
            rank_dumps,
            ..positions.remove(&lead).expect("it is one of the ranks")
        }
    }
}
