//! Stands in for the supervisor and for the script: carries out effects in made-up time.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_reports::record::{Phase, Record};
use shardwatch_runners::{Event, Findings, LineEvent, Position, Problem, Report, Scope, Status};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Leftovers, Reason, Termination};

use super::harness::PlayedHarness;
use super::scenario::{LastStep, Scenario};
use crate::follow::{Follow, Narrowing, Settings, WHOLE_LINE};
use crate::lane::selection::Pick;
use crate::protocol::{Effect, Evidence, Input, MemberOrder, Operation, Policy, Reply, SlotId};
use crate::seeds;

/// Far more than any scenario needs.
const MOST_STEPS: usize = 20_000;
/// The other processes run on meanwhile.
const TIME_FOR_EVIDENCE: Duration = Duration::from_millis(300);

/// What a run leaves for the oracle.
#[derive(Default)]
pub(super) struct History {
    pub journal: Vec<Record>,
    pub stop: Option<Reason>,
    /// By harness and test: how often it was started.
    pub starts: Vec<Vec<usize>>,
}

struct World<'a> {
    scenario: &'a Scenario,
    now: Instant,
    /// The last is the one that is running.
    harnesses: Vec<PlayedHarness<'a>>,
    events: VecDeque<LineEvent>,
    has_exited: bool,
    history: History,
}

pub(super) fn run(scenario: &Scenario) -> History {
    let lane = scenario.lane();
    let settings = Settings {
        origin: Instant::default(),
        scope: Scope::Whole,
        fail_fast: scenario.fail_fast,
        session_unit: "(session)",
        line_unit: WHOLE_LINE,
        output_is_progress: true,
        usual_times: &Default::default(),
    };
    let narrowing = Narrowing::default();
    let picks = vec![Pick::whole(WHOLE_LINE)];
    let mut policy = Follow::new(&lane, settings, picks, &narrowing, &[]);
    let world = World {
        scenario,
        now: Instant::default(),
        harnesses: Vec::new(),
        events: VecDeque::new(),
        has_exited: false,
        history: History::default(),
    };
    world.drive(&mut policy)
}

impl World<'_> {
    fn drive(mut self, policy: &mut Follow<'_>) -> History {
        let mut input = Input::Begin;
        let mut has_told_stop = false;
        for step in 0..MOST_STEPS {
            let mut operation = None;
            for effect in policy.on(self.now, input) {
                match effect {
                    Effect::Over => return self.into_history(),
                    Effect::Do(_, next) => {
                        assert!(operation.replace(next).is_none(), "two operations")
                    }
                    effect => self.carry_out(effect, operation.is_some()),
                }
            }
            if self.scenario.cancelled_at == Some(step) {
                self.history.stop.get_or_insert(Reason::plain("cancelled"));
            }
            if self.history.stop.is_some() && !std::mem::replace(&mut has_told_stop, true) {
                for effect in policy.on(self.now, Input::Stop) {
                    self.carry_out(effect, true);
                }
            }
            let reply = self.operate(operation.expect("nothing more would happen"));
            input = Input::Reply(SlotId(0), reply);
        }
        panic!("the run does not end");
    }

    fn into_history(mut self) -> History {
        self.history.starts = self
            .harnesses
            .into_iter()
            .map(|harness| harness.starts)
            .collect();
        self.history
    }

    fn record(&mut self, record: Record) {
        if seeds::is_only_one() {
            println!("{record:?}");
        }
        self.history.journal.push(record);
    }

    fn carry_out(&mut self, effect: Effect, is_operating: bool) {
        match effect {
            Effect::Record(record) => self.record(record),
            Effect::Conclude(conclusion) => self.record(Record::Finished(conclusion.finished)),
            Effect::ToMember(_, member, order) => {
                assert!(!is_operating, "the order would be lost");
                let harness = self.harnesses.last_mut().expect("it has a member");
                match order {
                    MemberOrder::Tell(directive) => harness.obey(member, directive, self.now),
                    MemberOrder::Kill => harness.kill(member, self.now),
                    MemberOrder::RememberOthers | MemberOrder::KillOrphans => {}
                }
            }
            Effect::Stop(reason) => drop(self.history.stop.get_or_insert(reason)),
            Effect::Error(error) => panic!("{error}"),
            _ => {}
        }
    }

    fn operate(&mut self, operation: Operation) -> Reply {
        match operation {
            Operation::Request { .. } => {
                assert!(self.harnesses.is_empty(), "the script runs twice");
                Reply::Underway
            }
            Operation::Listen { until } => match self.history.stop.clone() {
                Some(reason) => Reply::Stopped(reason),
                None => match self.next_event(until) {
                    Some(event) => Reply::Event(Event::Line(event)),
                    None => Reply::Deadline {
                        crash_ends_by: None,
                    },
                },
            },
            Operation::Investigate { member, .. } => {
                let own = self.harnesses.last().zip(member);
                let phase = own.map_or(Phase::Call, |(harness, member)| harness.phase_of(member));
                let until = self.now + TIME_FOR_EVIDENCE;
                let late_events = std::iter::from_fn(|| self.next_event(until));
                Reply::Evidence(Some(Box::new(Evidence {
                    late_events: late_events.map(Event::Line).collect(),
                    position: Position::new(phase, String::new()),
                    findings: Findings::default(),
                })))
            }
            Operation::End(_) => Reply::Ended(Leftovers::default()),
        }
    }

    /// Lets time pass until something is said, or else `until` then.
    fn next_event(&mut self, until: Instant) -> Option<LineEvent> {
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
                self.take_next_step();
            }
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let harness = self.harnesses.last_mut().expect("a line has a harness");
            let Some((time, actor)) = harness.next_actor().filter(|(time, _)| *time <= until)
            else {
                self.now = self.now.max(until);
                return None;
            };
            self.now = self.now.max(time);
            harness.act(actor, self.now);
        }
    }

    fn take_next_step(&mut self) {
        let scenario = self.scenario;
        let position = self.harnesses.len();
        if let Some(plan) = scenario.harnesses.get(position) {
            return self.harnesses.push(PlayedHarness::start(
                plan,
                position,
                scenario.seed,
                self.now,
            ));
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
        let report = match has_succeeded {
            true => Report::with_status(Status::Passed, ""),
            false => Report::failed(Problem::new(Phase::Call, "exited with status 1")),
        };
        self.has_exited = true;
        self.events.push_back(LineEvent::Exited {
            termination: Termination::Exited(i32::from(!has_succeeded)),
            report: Some(report.into()),
            output: String::new(),
        });
    }
}
