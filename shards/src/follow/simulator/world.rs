//! Stands in for the supervisor: carries out effects in made-up time.

use std::time::Duration;

use shardwatch_reports::record::{Phase, Record};
use shardwatch_runners::{
    Event, Findings, LineEvent, MemberId, Position, Problem, Report, Request, Scope, Status,
    Treatment,
};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Leftovers, Reason, Termination};

use super::scenario::Scenario;
use super::script::Script;
use super::steered::{self, Steered};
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

/// The processes of a line.
pub(super) trait PlayedLine {
    fn start(&mut self, treatments: &[Treatment]);

    /// Lets time pass until something is said, or else `until` then.
    fn next_event(&mut self, now: &mut Instant, until: Instant) -> Option<LineEvent>;

    fn obey(&mut self, member: MemberId, order: MemberOrder, now: Instant);

    fn phase_of(&self, member: MemberId) -> Phase;

    /// As in `History`.
    fn starts(&self) -> Vec<Vec<usize>>;
}

pub(super) fn exit(has_succeeded: bool, blames_tests: bool) -> LineEvent {
    let report = match has_succeeded {
        true => Report::with_status(Status::Passed, ""),
        false => Report::failed(Problem::new(Phase::Call, "exited with status 1")),
    };
    LineEvent::Exited {
        termination: Termination::Exited(i32::from(!has_succeeded)),
        report: Some(report.into()),
        output: String::new(),
        blames_tests,
    }
}

struct World<'a> {
    scenario: &'a Scenario,
    now: Instant,
    line: Box<dyn PlayedLine + 'a>,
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
        plan: (scenario.is_steered && !scenario.is_behind_a_script)
            .then(|| steered::plan(&scenario.harnesses[0])),
    };
    let narrowing = Narrowing::default();
    let picks = vec![Pick::whole(WHOLE_LINE)];
    let mut policy = Follow::new(&lane, settings, picks, &narrowing, &[]);
    let world = World {
        scenario,
        now: Instant::default(),
        line: match scenario.is_steered {
            true => Box::new(Steered::new(scenario)),
            false => Box::new(Script::new(scenario)),
        },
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
        self.history.starts = self.line.starts();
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
                self.line.obey(member, order, self.now);
            }
            Effect::Stop(reason) => drop(self.history.stop.get_or_insert(reason)),
            Effect::Error(error) => panic!("{error}"),
            _ => {}
        }
    }

    fn operate(&mut self, operation: Operation) -> Reply {
        match operation {
            Operation::Request { request, .. } => {
                let Request::Line(treatments) = request else {
                    panic!("a line is asked for {request:?}");
                };
                self.line.start(&treatments);
                Reply::Underway
            }
            Operation::Listen { until } => match self.history.stop.clone() {
                Some(reason) => Reply::Stopped(reason),
                None => match self.line.next_event(&mut self.now, until) {
                    Some(event) => Reply::Event(Event::Line(event)),
                    None => Reply::Deadline {
                        crash_ends_by: None,
                    },
                },
            },
            Operation::Investigate { member, .. } => {
                let phase = member.map_or(Phase::Call, |member| self.line.phase_of(member));
                let until = self.now + TIME_FOR_EVIDENCE;
                let late_events = std::iter::from_fn(|| self.line.next_event(&mut self.now, until));
                Reply::Evidence(Some(Box::new(Evidence {
                    late_events: late_events.map(Event::Line).collect(),
                    position: Position::new(phase, String::new()),
                    findings: Findings::default(),
                })))
            }
            Operation::End(_) => Reply::Ended(Leftovers::default()),
        }
    }
}
