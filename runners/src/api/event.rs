//! What a session tells of its process, grouped by who acts on it.

use std::time::Duration;

use camino::Utf8Path;
use shardwatch_watchdog::{ProcessId, Termination};

use crate::model::{Pools, Problem, Report, TestName, Traits, UnitId};
use crate::paths::files;

#[derive(Debug)]
pub enum Event {
    Test(TestEvent),
    Listing(ListingEvent),
    Answer(Answer),
    Run(RunEvent),
    Message(UserMessage),
    Ended(RequestEnd),
    /// A process below the command, which runs tests beside others, has something to tell.
    Member(ProcessId, MemberChange),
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
}

impl Event {
    pub(crate) fn finished(test: Option<usize>, report: Report, output: String) -> Self {
        Self::Test(TestEvent::Finished {
            test,
            report,
            output,
        })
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
    /// The suite wants its units in this order, and this one has not been opened.
    Reordered(Vec<UnitId>),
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

/// A time limit that the suite itself sets.
#[derive(Clone, Copy, Debug)]
pub struct SuiteLimit {
    /// `None` if the suite wants no limit.
    pub after: Option<Duration>,
    /// What a report calls it.
    pub name: &'static str,
    /// It is this test's own, and not a default for all.
    pub is_own: bool,
}

impl SuiteLimit {
    const MOST_SECONDS: f64 = 1e9;

    /// 0 `seconds` means no limit.
    pub(crate) fn new(seconds: f64, name: &'static str, is_own: bool) -> Self {
        let is_a_limit = seconds > 0.0 && seconds < Self::MOST_SECONDS;
        Self {
            after: is_a_limit.then(|| Duration::from_secs_f64(seconds)),
            name,
            is_own,
        }
    }
}

#[derive(Debug)]
pub enum MemberChange {
    /// It is in no unit.
    Between,
    Collecting(UnitId),
    Testing(UnitId, TestName),
    /// Its test has a time limit of its own.
    Limit(Duration),
    /// It has ended outside any unit.
    Gone,
    /// It has ended in a unit.
    Died(Termination),
}

/// Why a planned unit has nothing to run.
#[derive(Debug)]
pub enum Absence {
    /// The user's own settings leave it out.
    LeftOut(String),
    /// It should have run, and so is `not-run`.
    Missing(String),
}

impl Absence {
    /// Checks that the unit's file is still there.
    pub(crate) fn of_file(root: &Utf8Path, unit: &UnitId) -> Option<Self> {
        let path = files::on_disk(root, unit.path().as_str());
        let error = path.metadata().err()?;
        Some(Self::Missing(match error.kind() {
            std::io::ErrorKind::NotFound if path.is_symlink() => "it is a link to nothing".into(),
            std::io::ErrorKind::NotFound => "its file has gone since the lane was planned".into(),
            _ => format!("its file cannot be reached: {error}"),
        }))
    }
}
