//! Stands in for one process, which acts out a script.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_reports::record::Phase;
use shardwatch_runners::{
    Event, Position, Problem, Report, RequestEnd, RunEvent, SetUpStep, Status, SuiteLimit,
    TestEvent, UnitId,
};
use shardwatch_watchdog::{Breach, Termination, parse_signal};

use super::nature::{Nature, WorkerKind};
use super::scenario::{DEVICE_FAULT, OUT_OF_MEMORY, TEST_TIMEOUT, Test};
use crate::protocol::{DeviceIndex, Reply};

pub(super) const START_UP: &str = "start-up";
pub(super) const FIXTURE: &str = "fixture";
pub(super) const OWN_LIMIT: Duration = Duration::from_secs(5);
/// The status with which a sanitizer ends a process.
const SANITIZER_STATUS: i32 = 66;
const FINDING: &str = "WARNING: ThreadSanitizer: data race";
const FOR_EVER: Duration = Duration::from_secs(1 << 40);

pub(super) struct Process {
    kind: WorkerKind,
    pub devices: Vec<DeviceIndex>,
    /// What it holds of its first device.
    pub device_bytes: u64,
    pub has_variable: bool,
    /// The test that it is in, as a position in the scenario, and what that does this time.
    pub running: Option<(usize, Nature)>,
    /// What it will do next, and from when.
    pub script: VecDeque<Act>,
    pub busy_until: Duration,
    /// What it has crashed in, if that was no test.
    pub cause_of_crash: Option<Cause>,
    has_failed_a_test: bool,
    is_spoiled: bool,
}

/// `position` is a test's place in the request, and `test` its place in the scenario.
pub(super) enum Act {
    Say(Event),
    /// It says this, and then nothing for so long.
    SayAndWork(Event, Duration),
    Start {
        position: usize,
        test: usize,
    },
    Finish {
        position: usize,
    },
    Crash(Cause),
    Exit,
}

pub(super) enum Cause {
    Step(&'static str),
    Import(UnitId),
    /// Work that the request does not need.
    ForeignWork,
}

/// What a test meets when it starts.
pub(super) struct Conditions {
    pub device_is_dead: bool,
    pub has_neighbour: bool,
    /// Others hold too much of its device's memory.
    pub is_crowded_out: bool,
    pub has_run_before: bool,
}

/// What a test will do in one attempt.
pub(super) fn nature_under(test: &Test, conditions: &Conditions) -> Nature {
    match test.nature {
        _ if test.needs_device && conditions.device_is_dead => Nature::Skips,
        _ if conditions.is_crowded_out => Nature::NeedsWholeDevice,
        Nature::FailsOnce if conditions.has_run_before => Nature::Passes,
        Nature::FailsThenSkips if conditions.has_run_before => Nature::Skips,
        Nature::NeedsWholeDevice if !conditions.has_neighbour => Nature::Passes,
        nature => nature,
    }
}

pub(super) fn death(signal: &str) -> Event {
    let signal = parse_signal(signal).expect("it is a signal");
    Event::Ended(RequestEnd::Died(Termination::killed_by(signal)))
}

fn failure(exit_code: Option<i32>) -> Problem {
    Problem {
        exit_code,
        ..Problem::new(Phase::Call, "it failed")
    }
}

fn step(what: &str) -> SetUpStep {
    SetUpStep {
        what: what.into(),
        wide: false,
    }
}

impl Process {
    pub(super) fn new(kind: WorkerKind, devices: Vec<DeviceIndex>, has_variable: bool) -> Self {
        Self {
            kind,
            devices,
            device_bytes: 0,
            has_variable,
            running: None,
            script: VecDeque::new(),
            busy_until: Duration::ZERO,
            cause_of_crash: None,
            has_failed_a_test: false,
            is_spoiled: false,
        }
    }

    pub(super) fn is_in(&self, nature: Nature) -> bool {
        self.running.is_some_and(|(_, running)| running == nature)
    }

    /// Puts the rest of a test that has just started into the script. Returns how long it works
    /// before the first of that.
    pub(super) fn plan_test(&mut self, position: usize, test: &Test, nature: Nature) -> Duration {
        let most_of_the_limit = TEST_TIMEOUT.mul_f32(0.55);
        let own_limit = TestEvent::Limit(Some(SuiteLimit {
            after: Some(OWN_LIMIT),
            name: "its own",
            is_own: true,
        }));
        let failing = TestEvent::Failing {
            problem: failure(Some(DEVICE_FAULT)),
            output: String::new(),
        };
        let halt = RunEvent::Halt {
            reason: "it asked".into(),
            is_per_unit: nature == Nature::HaltsUnit,
        };
        let on_the_way = match nature {
            Nature::HasOwnLimit => Some((Event::Test(own_limit), most_of_the_limit * 2)),
            Nature::MakesProgress => Some((Event::Test(TestEvent::Progress), most_of_the_limit)),
            Nature::FaultsAndHangs => Some((Event::Test(failing), FOR_EVER)),
            Nature::NeedsBrokenFixture => Some((Event::Test(TestEvent::SharedSetUp), FOR_EVER)),
            Nature::HaltsRun | Nature::HaltsUnit => Some((Event::Run(halt), Duration::ZERO)),
            _ => None,
        };
        self.script.push_front(Act::Finish { position });
        if let Some((event, work)) = on_the_way {
            self.script.push_front(Act::SayAndWork(event, work));
        }
        match nature {
            Nature::Hangs => FOR_EVER,
            Nature::CrashesSlowly => TEST_TIMEOUT.mul_f32(1.25),
            Nature::MakesProgress => most_of_the_limit,
            _ => test.duration,
        }
    }

    /// How the running test ends. Afterwards it is still `running` unless it has given a result.
    pub(super) fn finish(&mut self, position: usize, test: &Test) -> Reply {
        let (_, nature) = self.running.expect("a test is running");
        let report = match nature {
            Nature::Passes
            | Nature::SpoilsExit
            | Nature::HasOwnLimit
            | Nature::MakesProgress
            | Nature::HaltsRun
            | Nature::HaltsUnit => Report::with_status(Status::Passed, ""),
            Nature::Skips => Report::with_status(Status::Skipped, "it skipped"),
            Nature::Fails | Nature::FailsOnce | Nature::FailsThenSkips => {
                Report::failed(failure(None))
            }
            Nature::NeedsWholeDevice => Report::failed(failure(Some(OUT_OF_MEMORY))),
            Nature::FaultsDevice => Report::failed(failure(Some(DEVICE_FAULT))),
            Nature::Crashes | Nature::CrashesSlowly => return Reply::Event(death("SIGSEGV")),
            Nature::IsKilledForMemory => return Reply::Event(death("SIGKILL")),
            Nature::BreaksProtocol => {
                return Reply::Event(Event::Ended(RequestEnd::Garbled("said ?".into())));
            }
            Nature::StartsTooManyProcesses => {
                return Reply::Breach(Breach::Processes { found: 2, limit: 1 });
            }
            Nature::TakesTooMuchMemory => {
                return Reply::Breach(Breach::Memory { found: 2, limit: 1 });
            }
            Nature::Hangs
            | Nature::FaultsAndHangs
            | Nature::NeedsBrokenFixture
            | Nature::HasUnstableId => unreachable!("{nature:?} never finishes"),
        };
        self.running = None;
        self.has_failed_a_test |= report.status == Status::Failed;
        self.is_spoiled |= nature == Nature::SpoilsExit;
        let prints_finding = test.prints_finding && nature == Nature::SpoilsExit;
        Reply::Event(Event::Test(TestEvent::Finished {
            test: Some(position),
            report,
            output: if prints_finding { FINDING } else { "" }.into(),
        }))
    }

    /// In a batch worker, a failed test sets the status, and so hides what a sanitizer has to say.
    pub(super) fn exit(&self) -> Event {
        let has_failing_status = self.has_failed_a_test && self.kind == WorkerKind::Batch;
        Event::Ended(if self.is_spoiled && !has_failing_status {
            RequestEnd::Died(Termination::Exited(SANITIZER_STATUS))
        } else {
            RequestEnd::Exited {
                is_clean: !has_failing_status,
            }
        })
    }

    pub(super) fn position(&self) -> Position {
        let phase = match (&self.cause_of_crash, self.script.front()) {
            _ if self.running.is_some() => Phase::Call,
            (Some(_), _) => Phase::StartUp,
            (None, None | Some(Act::Exit)) => Phase::Exit,
            (None, Some(_)) => Phase::Collection,
        };
        let mut position = Position::new(phase, String::new());
        match &self.cause_of_crash {
            Some(Cause::Step(what)) => position.steps.push(step(what)),
            Some(Cause::Import(unit)) => position.culprit = Some(unit.clone()),
            Some(Cause::ForeignWork) => position.is_beyond_request = true,
            None if self.is_in(Nature::NeedsBrokenFixture) => position.steps.push(step(FIXTURE)),
            None if self.is_in(Nature::FaultsAndHangs) => {
                position.report = Report::failed(failure(Some(DEVICE_FAULT)));
            }
            None => {}
        }
        position
    }
}
