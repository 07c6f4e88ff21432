//! Stands in for a framework: turns each request into what a process will do about it.

use std::collections::HashSet;

use shardwatch_reports::record::Phase;
use shardwatch_runners::{
    Absence, Answer, Event, ListingEvent, Problem, Report, Request, RequestEnd, RunEvent,
    SetUpAdvice, Subject, TestEvent, TestName, TestTraits, Traits, UnitId, UserMessage,
};
use shardwatch_watchdog::Termination;

use super::nature::{Nature, Quirk, WorkerKind};
use super::process::{Act, Cause, FIXTURE, START_UP};
use super::scenario::{Flaw, Scenario};

/// What a framework remembers from one process to the next.
pub(super) struct Framework<'a> {
    scenario: &'a Scenario,
    /// The units whose quirk has shown.
    shown: HashSet<UnitId>,
    /// The units whose first listing is yet to be corrected.
    uncorrected: Vec<UnitId>,
}

impl<'a> Framework<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            shown: HashSet::new(),
            uncorrected: Vec::new(),
        }
    }

    /// The whole answer, if the request needs no process.
    pub(super) fn answer_alone(&self, request: &Request, has_process: bool) -> Option<Vec<Event>> {
        let answer = match self.scenario.kind {
            WorkerKind::Warm => self.warm_answer(request, has_process),
            WorkerKind::Batch => self.batch_answer(request),
        };
        answer.map(|answer| vec![Event::Answer(answer)])
    }

    fn warm_answer(&self, request: &Request, has_process: bool) -> Option<Answer> {
        match request {
            Request::Open { unit, .. } if self.is_known_to_crash(unit) => {
                Some(Answer::Absent(Absence::Missing("it crashed".into())))
            }
            Request::Open { set_up, .. } if !has_process && is_disabled(START_UP, set_up) => {
                Some(Answer::Disabled(START_UP.into()))
            }
            Request::Run { unit, tests, .. } => {
                let test = self.scenario.position_of(unit, tests[0].name());
                let is_unstable = self.scenario.tests[test].nature == Nature::HasUnstableId;
                is_unstable.then_some(Answer::NotFound)
            }
            _ => None,
        }
    }

    fn batch_answer(&self, request: &Request) -> Option<Answer> {
        let Request::Open { unit, known, .. } = request else {
            return None;
        };
        let quirk = self.scenario.unit(unit).quirk;
        let needs_no_list = known.is_some() || quirk == Quirk::IsOneTest;
        absence(quirk).or(needs_no_list.then_some(Answer::Opened))
    }

    fn is_known_to_crash(&self, unit: &UnitId) -> bool {
        crashes_on_import(self.scenario.unit(unit).quirk) && self.shown.contains(unit)
    }

    /// A process has been seen to crash as it loaded this unit.
    pub(super) fn take_culprit(&mut self, unit: &UnitId) {
        self.shown.insert(unit.clone());
    }

    /// A process has been heard to list this many of a unit's tests.
    pub(super) fn take_listing(&mut self, unit: UnitId, count: usize) {
        self.uncorrected.retain(|other| *other != unit);
        if count < self.scenario.tests_of(&unit).count() {
            self.uncorrected.push(unit);
        }
    }

    /// What a new process does before its first request.
    pub(super) fn start_up(&self) -> Vec<Act> {
        let scenario = self.scenario;
        let run_event = |event| Act::Say(Event::Run(event));
        if scenario.kind == WorkerKind::Batch {
            return Vec::from_iter(scenario.pools().map(RunEvent::Pools).map(run_event));
        }
        let mut acts = match scenario.flaw {
            Some(Flaw::IsRejected) => vec![run_event(RunEvent::Rejected("bad option".into()))],
            Some(Flaw::IsInvalid) => vec![run_event(RunEvent::Invalid("wrong code".into()))],
            Some(Flaw::CrashesInStartUp) => vec![Act::Crash(Cause::Step(START_UP))],
            Some(Flaw::CannotBeStarted) | None => Vec::new(),
        };
        for unit in &scenario.units {
            if unit.quirk == Quirk::IsUnplanned {
                let found = ListingEvent::UnplannedUnits(vec![unit.id.clone()]);
                acts.push(Act::Say(Event::Listing(found)));
            }
        }
        for unit in &scenario.units {
            let is_loaded = !self.shown.contains(&unit.id) || unit.quirk != Quirk::CrashesOnImport;
            if crashes_on_import(unit.quirk) && is_loaded {
                acts.push(Act::Crash(Cause::Import(unit.id.clone())));
            }
        }
        acts.extend([
            run_event(RunEvent::Ready),
            run_event(RunEvent::SetUpSucceeded(vec![START_UP.into()])),
            Act::Say(Event::Test(TestEvent::WarmedUp)),
            Act::Say(Event::Listing(ListingEvent::Deselected("0".into()))),
            Act::Say(Event::Message(UserMessage::Said("a header".into()))),
            Act::Say(Event::Message(UserMessage::Log("a warning".into()))),
            Act::Say(Event::Message(UserMessage::Note("no effect".into()))),
            Act::Say(Event::Message(UserMessage::UncheckedGate("a gate".into()))),
        ]);
        acts
    }

    pub(super) fn serve(&mut self, request: &Request) -> Vec<Act> {
        let mut acts = Vec::new();
        for unit in self.uncorrected.clone() {
            let (tests, traits) = self.list(&unit);
            acts.push(Act::Say(Event::Listing(ListingEvent::Corrected {
                unit,
                tests,
                module: None,
                traits,
            })));
        }
        match request {
            Request::Open { unit, known, .. } => {
                let most_failures = |count| RunEvent::MostFailures {
                    count,
                    is_per_unit: false,
                };
                let limit = self.scenario.most_failures.map(most_failures);
                acts.extend(limit.map(Event::Run).map(Act::Say));
                acts.extend(self.open(unit, known.is_some()));
            }
            Request::Run {
                unit,
                tests,
                set_up,
                ..
            } => acts.extend(self.run(unit, tests, set_up)),
            Request::Leave { .. } | Request::Exit { .. } => {}
            Request::Line(_) => panic!("a lane has no line"),
        }
        let is_warm = self.scenario.kind == WorkerKind::Warm;
        acts.push(if is_warm && !matches!(request, Request::Exit { .. }) {
            end(RequestEnd::Served { is_spent: false })
        } else {
            Act::Exit
        });
        acts
    }

    fn open(&mut self, unit: &UnitId, is_listed: bool) -> Vec<Act> {
        let quirk = self.scenario.unit(unit).quirk;
        let answer = |answer| Act::Say(Event::Answer(answer));
        if let Some(absence) = absence(quirk) {
            return vec![answer(absence)];
        }
        let (mut tests, traits) = self.list(unit);
        match quirk {
            Quirk::FailsToOpen => {
                return vec![Act::Say(Event::Test(TestEvent::Finished {
                    test: None,
                    report: Report::failed(Problem::new(Phase::Collection, "no such module")),
                    output: String::new(),
                }))];
            }
            Quirk::StartsOverAlways => return vec![end(RequestEnd::StartOver)],
            Quirk::StartsOverOnce if self.is_first(unit) => {
                return vec![end(RequestEnd::StartOver)];
            }
            Quirk::MeetsForeignCrash if self.is_first(unit) => {
                return vec![Act::Crash(Cause::ForeignWork)];
            }
            Quirk::IsDeclinedOnce if self.is_first(unit) => {
                let spent = RequestEnd::Served { is_spent: true };
                return vec![answer(Answer::Declined), end(spent)];
            }
            Quirk::IsCorrected => drop(tests.pop()),
            _ => {}
        }
        let listing = if !is_listed {
            ListingEvent::Listed {
                tests,
                module: None,
                traits,
            }
        } else if quirk == Quirk::HasUnplannedTest {
            ListingEvent::UnplannedTests {
                tests: vec!["extra".into()],
                traits,
            }
        } else {
            return vec![answer(Answer::Opened)];
        };
        vec![Act::Say(Event::Listing(listing)), answer(Answer::Opened)]
    }

    fn run(&mut self, unit: &UnitId, tests: &[Subject], set_up: &SetUpAdvice) -> Vec<Act> {
        if self.scenario.unit(unit).quirk == Quirk::IsUnfollowedOnce && self.is_first(unit) {
            return vec![end(RequestEnd::Unfollowed {
                termination: Termination::SUCCESS,
                output: String::new(),
            })];
        }
        let mut acts = Vec::new();
        for (position, subject) in tests.iter().enumerate() {
            let test = self.scenario.position_of(unit, subject.name());
            let needs_fixture = self.scenario.tests[test].nature == Nature::NeedsBrokenFixture;
            acts.push(if needs_fixture && is_disabled(FIXTURE, set_up) {
                Act::Say(Event::Test(TestEvent::Finished {
                    test: Some(position),
                    report: Report::without_step(FIXTURE.into()),
                    output: String::new(),
                }))
            } else {
                Act::Start { position, test }
            });
        }
        acts
    }

    /// Whether the unit's quirk shows for the first time.
    fn is_first(&mut self, unit: &UnitId) -> bool {
        self.shown.insert(unit.clone())
    }

    fn list(&self, unit: &UnitId) -> (Vec<TestName>, Traits) {
        let mut names = Vec::new();
        let mut traits = Traits::default();
        for test in self.scenario.tests_of(unit) {
            let name = test.name.clone().expect("a listed test has a name");
            let own = TestTraits {
                group: test.group.clone(),
                ..TestTraits::default()
            };
            traits.of_tests.insert(name.clone(), own);
            names.push(name);
        }
        (names, traits)
    }
}

fn end(end: RequestEnd) -> Act {
    Act::Say(Event::Ended(end))
}

fn is_disabled(step: &str, set_up: &SetUpAdvice) -> bool {
    set_up.disabled.iter().any(|disabled| disabled == step)
}

fn crashes_on_import(quirk: Quirk) -> bool {
    matches!(quirk, Quirk::CrashesOnImport | Quirk::CrashesOnImportByHook)
}

fn absence(quirk: Quirk) -> Option<Answer> {
    match quirk {
        Quirk::IsLeftOut => Some(Answer::Absent(Absence::LeftOut("ignored".into()))),
        Quirk::IsMissing => Some(Answer::Absent(Absence::Missing("gone".into()))),
        _ => None,
    }
}
