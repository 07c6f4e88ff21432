//! Plays a script that starts Python harnesses, one after another.

use std::collections::VecDeque;

use shardwatch_reports::record::Phase;
use shardwatch_runners::{LineEvent, MemberId, Treatment};
use shardwatch_watchdog::clock::Instant;

use super::harness::PlayedHarness;
use super::scenario::{LastStep, Scenario};
use super::world::{self, PlayedLine};
use crate::protocol::MemberOrder;

pub(super) struct Script<'a> {
    scenario: &'a Scenario,
    /// The last is the one that is running.
    harnesses: Vec<PlayedHarness<'a>>,
    events: VecDeque<LineEvent>,
    has_exited: bool,
}

impl<'a> Script<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            harnesses: Vec::new(),
            events: VecDeque::new(),
            has_exited: false,
        }
    }

    fn take_next_step(&mut self, now: Instant) {
        let scenario = self.scenario;
        let position = self.harnesses.len();
        if let Some(plan) = scenario.harnesses.get(position) {
            return self
                .harnesses
                .push(PlayedHarness::start(plan, position, scenario.seed, now));
        }
        let has_succeeded = match scenario.last_step {
            _ if self.has_exited => return,
            LastStep::Hangs => return,
            LastStep::PassesOnTheStatus => self
                .harnesses
                .iter()
                .all(|harness| harness.status == Some(true)),
            LastStep::HidesTheStatus => true,
            LastStep::Fails => false,
        };
        self.has_exited = true;
        self.events.push_back(world::exit(has_succeeded, false));
    }
}

impl PlayedLine for Script<'_> {
    fn start(&mut self, _treatments: &[Treatment]) {
        assert!(self.harnesses.is_empty(), "the script runs twice");
    }

    fn next_event(&mut self, now: &mut Instant, until: Instant) -> Option<LineEvent> {
        loop {
            let harness = self.harnesses.last_mut();
            if let Some(event) = harness.and_then(|harness| harness.events.pop_front()) {
                return Some(event);
            }
            if self
                .harnesses
                .last()
                .is_none_or(|harness| harness.status.is_some())
            {
                self.take_next_step(*now);
            }
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let harness = self.harnesses.last_mut().expect("a line has a harness");
            let Some((time, actor)) = harness.next_actor().filter(|(time, _)| *time <= until)
            else {
                *now = (*now).max(until);
                return None;
            };
            *now = (*now).max(time);
            harness.act(actor, *now);
        }
    }

    fn obey(&mut self, member: MemberId, order: MemberOrder, now: Instant) {
        let (Some(harness), MemberId::Process(member)) = (self.harnesses.last_mut(), member) else {
            panic!("there is no such member");
        };
        match order {
            MemberOrder::Tell(directive) => harness.obey(member, directive, now),
            MemberOrder::Kill => harness.kill(member, now),
            MemberOrder::KillHarness => panic!("it has no job"),
            MemberOrder::RememberOthers | MemberOrder::KillOrphans => {}
        }
    }

    fn phase_of(&self, member: MemberId) -> Phase {
        match (self.harnesses.last(), member) {
            (Some(harness), MemberId::Process(member)) => harness.phase_of(member),
            _ => Phase::Call,
        }
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        self.harnesses
            .iter()
            .map(|harness| harness.starts.clone())
            .collect()
    }
}
