//! Stands in for a framework's process and its session.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_reports::record::Phase;
use shardwatch_runners::{
    Answer, Event, ListingEvent, Problem, Report, Request, RequestEnd, RunEvent, Status, TestEvent,
    TestTraits, Traits, UnitId,
};
use shardwatch_watchdog::{Termination, parse_signal};

use super::scenario::{Nature, OUT_OF_MEMORY, Scenario, Test};
use crate::protocol::DeviceIndex;

/// The status with which a sanitizer ends a process.
const SANITIZER_STATUS: i32 = 66;
const FINDING: &str = "WARNING: ThreadSanitizer: data race";

pub(super) struct Process {
    pub devices: Vec<DeviceIndex>,
    pub has_variable: bool,
    /// The test that it is in, as a position in the scenario.
    pub running: Option<usize>,
    /// What it will do next, and from when.
    pub script: VecDeque<Act>,
    pub busy_until: Duration,
    has_failed_a_test: bool,
    is_spoiled: bool,
}

/// `position` is a test's place in the request, and `test` its place in the scenario.
pub(super) enum Act {
    Say(Event),
    Start { position: usize, test: usize },
    Finish { position: usize, test: usize },
    Exit,
}

/// What a test meets when it starts.
pub(super) struct Conditions {
    pub device_is_dead: bool,
    pub has_neighbour: bool,
    pub has_failed_before: bool,
}

/// What a test will do in one attempt.
pub(super) fn nature_under(test: &Test, conditions: &Conditions) -> Nature {
    match test.nature {
        _ if test.needs_device && conditions.device_is_dead => Nature::Skips,
        Nature::FailsOnce if conditions.has_failed_before => Nature::Passes,
        Nature::NeedsWholeDevice if !conditions.has_neighbour => Nature::Passes,
        nature => nature,
    }
}

fn listing(scenario: &Scenario, unit: &UnitId) -> Event {
    let mut tests = Vec::new();
    let mut traits = Traits::default();
    for test in scenario.tests.iter().filter(|test| test.unit == *unit) {
        tests.push(test.name.clone());
        let own = TestTraits {
            group: test.group.clone(),
            ..TestTraits::default()
        };
        traits.of_tests.insert(test.name.clone(), own);
    }
    Event::Listing(ListingEvent::Listed {
        tests,
        module: None,
        traits,
    })
}

impl Process {
    pub(super) fn new(devices: Vec<DeviceIndex>, has_variable: bool) -> Self {
        Self {
            devices,
            has_variable,
            running: None,
            script: VecDeque::new(),
            busy_until: Duration::ZERO,
            has_failed_a_test: false,
            is_spoiled: false,
        }
    }

    pub(super) fn take_request(&mut self, scenario: &Scenario, request: &Request) {
        match request {
            Request::Open { unit, known, .. } => {
                if let Some(count) = scenario.most_failures {
                    self.script
                        .push_back(Act::Say(Event::Run(RunEvent::MostFailures {
                            count,
                            is_per_unit: false,
                        })));
                }
                if known.is_none() {
                    self.script.push_back(Act::Say(listing(scenario, unit)));
                }
                self.script
                    .push_back(Act::Say(Event::Answer(Answer::Opened)));
            }
            Request::Run { unit, tests, .. } => {
                for (position, subject) in tests.iter().enumerate() {
                    let name = subject.name().expect("every unit has tests");
                    let test = scenario.position_of(unit, name);
                    self.script.push_back(Act::Start { position, test });
                    self.script.push_back(Act::Finish { position, test });
                }
            }
            Request::Leave { .. } | Request::Exit { .. } => {}
        }
        let lives_on = scenario.has_warm_processes && !matches!(request, Request::Exit { .. });
        self.script.push_back(if lives_on {
            Act::Say(Event::Ended(RequestEnd::Served { is_spent: false }))
        } else {
            Act::Exit
        });
    }

    /// The event with which a test of this `nature` ends.
    pub(super) fn finish(
        &mut self,
        position: usize,
        nature: Nature,
        prints_finding: bool,
    ) -> Event {
        let failure = Problem::new(Phase::Call, "it failed");
        let report = match nature {
            Nature::Passes | Nature::SpoilsExit => Report::with_status(Status::Passed, ""),
            Nature::Skips => Report::with_status(Status::Skipped, "it skipped"),
            Nature::Fails | Nature::FailsOnce => Report::failed(failure),
            Nature::NeedsWholeDevice => Report::failed(Problem {
                exit_code: Some(OUT_OF_MEMORY),
                ..failure
            }),
            Nature::Crashes => {
                let signal = parse_signal("SIGSEGV").expect("it is a signal");
                return Event::Ended(RequestEnd::Died(Termination::killed_by(signal)));
            }
            Nature::Hangs => unreachable!("a test that hangs never finishes"),
        };
        self.has_failed_a_test |= report.status == Status::Failed;
        self.is_spoiled |= nature == Nature::SpoilsExit;
        Event::Test(TestEvent::Finished {
            test: Some(position),
            report,
            output: if prints_finding && nature == Nature::SpoilsExit {
                FINDING.into()
            } else {
                String::new()
            },
        })
    }

    /// A failed test sets the status, and so hides what a sanitizer has to say.
    pub(super) fn exit(&self) -> Event {
        if self.is_spoiled && !self.has_failed_a_test {
            return Event::Ended(RequestEnd::Died(Termination::Exited(SANITIZER_STATUS)));
        }
        Event::Ended(RequestEnd::Exited {
            is_clean: !self.has_failed_a_test,
        })
    }
}
