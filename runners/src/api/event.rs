//! What a session tells of its process, grouped by who acts on it.

use shardwatch_watchdog::Termination;

use super::line::{LineEvent, MemberEvent};
use crate::model::{Absence, Pools, Problem, Report, SuiteLimit, TestName, Traits, UnitId};

#[derive(Debug)]
pub enum Event {
    Test(TestEvent),
    Listing(ListingEvent),
    Answer(Answer),
    Run(RunEvent),
    Message(UserMessage),
    Ended(RequestEnd),
    /// Only a followed line has these.
    Line(LineEvent),
}

/// Progress within a request, which moves its deadline. Tests are numbered by their position in the
/// request.
#[derive(Debug)]
pub enum TestEvent {
    /// A process that will serve many units has started. The time so far is no unit's.
    WarmedUp,
    Started(usize),
    /// The suite's own limit from now on. `None` restores the lane's.
    Limit(Option<SuiteLimit>),
    /// The time without progress starts afresh, as when the framework runs the test again.
    Progress,
    /// The running test sets up something that the tests of other units share.
    SharedSetUp,
    /// The process has broken off its stuck test, and is tearing down.
    Interrupted,
    /// The running test has had a failure, and has yet to tear down.
    Failing {
        problem: Problem,
        output: String,
    },
    /// With no `test`, the report is about what lies outside the unit's tests.
    Finished {
        test: Option<usize>,
        report: Report,
        output: String,
    },
    /// The result of a test that the unit's listing does not have.
    Unlisted {
        name: TestName,
        report: Report,
        output: String,
    },
}

impl Event {
    pub(crate) fn finished(test: Option<usize>, report: Report, output: String) -> Self {
        Self::Test(TestEvent::Finished {
            test,
            report,
            output,
        })
    }

    pub fn ends_a_test(&self) -> bool {
        match self {
            Self::Line(LineEvent::Member(_, event)) => {
                matches!(
                    **event,
                    MemberEvent::Finished { .. } | MemberEvent::Joined(_)
                )
            }
            other => matches!(other, Self::Test(TestEvent::Finished { .. })),
        }
    }

    pub(crate) fn note(text: String) -> Self {
        Self::Message(UserMessage::Note(text))
    }
}

/// Which tests there are, for the queue.
#[derive(Debug)]
pub enum ListingEvent {
    /// The unit's tests.
    Listed {
        tests: Vec<TestName>,
        /// The framework's own name for the unit.
        module: Option<String>,
        traits: Traits,
    },
    /// The true tests of a unit that another process has listed.
    Corrected {
        unit: UnitId,
        tests: Vec<TestName>,
        module: Option<String>,
        traits: Traits,
    },
    /// Stands for the tests that the suite itself leaves out of the whole lane.
    Deselected(String),
    /// The framework has found tests in these, which are not among the lane's units.
    UnplannedUnits(Vec<UnitId>),
    /// This process has tests that the unit's first listing had not.
    UnplannedTests {
        tests: Vec<TestName>,
        traits: Traits,
    },
}

/// Whether the unit or the tests that were asked for can run, for whoever asked.
#[derive(Debug)]
pub enum Answer {
    /// The unit's tests can now be asked for.
    Opened,
    Absent(Absence),
    /// The unit cannot be opened without this set-up step, which is disabled.
    Disabled(String),
    /// This process does not have the tests that it was asked to run.
    NotFound,
    /// This process cannot open the unit, and the next one can.
    Declined,
}

/// What concerns more than the request.
#[derive(Debug)]
pub enum RunEvent {
    /// The command has proved sound, so a later refusal of it is no mistake of the user's.
    Ready,
    /// These set-up steps gave no trouble this time.
    SetUpSucceeded(Vec<String>),
    /// The suite wants no further test after this many red ones, in the run or in each unit.
    MostFailures { count: usize, is_per_unit: bool },
    /// These are what the run has from now on.
    Pools(Pools),
    /// No further test is to start, for this reason: in the run, or in the unit.
    Halt { reason: String, is_per_unit: bool },
    /// The framework is missing or refuses its arguments, so no process can do better.
    Rejected(String),
    /// No result of this run is to be believed, for this reason.
    Invalid(String),
}

/// Text for the user, which changes nothing in the schedule.
#[derive(Debug)]
pub enum UserMessage {
    /// What the framework has to say about the whole run, for the console.
    Said(String),
    /// Output that belongs to no test.
    Log(String),
    /// Something that the user asked for has no effect.
    Note(String),
    /// A check of the whole lane cannot be applied to this shard.
    UncheckedGate(String),
}

/// The last event of a request.
#[derive(Debug)]
pub enum RequestEnd {
    /// The request has been served, and the process lives. If it `is_spent`, it can only exit.
    Served { is_spent: bool },
    /// The request has been served, and the process has exited as the framework does.
    Exited { is_clean: bool },
    /// The process has ended in a way that its events do not explain.
    Died(Termination),
    /// The process never got to its tests, for a reason that is none of their doing and may pass.
    FalseStart(String),
    /// The process has shown that the request must be served in another way, which the next one
    /// will do.
    StartOver,
    /// The process has run its tests where they could not be followed, and has ended so. The next
    /// ones will run them one by one.
    Unfollowed {
        termination: Termination,
        output: String,
    },
    /// The process broke the protocol, in this way.
    Garbled(String),
}
