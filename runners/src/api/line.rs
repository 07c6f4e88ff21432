//! What passes between a followed line's session and its policy.
//!
//! A line may start any number of harnesses. Each has a leader, and perhaps workers; these processes
//! are its members. Some events are questions, and their process waits for a `Directive`.

use serde::Serialize;
use shardwatch_reports::Outcome;
use shardwatch_watchdog::{ProcessId, Termination};

use crate::model::{Absence, Report, SetUpAdvice, SuiteLimit, TestName, Traits, UnitId};

/// The same for all the processes that take turns at one run of a harness.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
pub struct HarnessId(pub String);

#[derive(Debug)]
pub enum LineEvent {
    /// The line has printed something.
    Printed,
    Member(ProcessId, Box<MemberEvent>),
    /// A stand-in's child has ended. It waits for `Directive::GoOn`.
    Reaped {
        stand_in: ProcessId,
        /// Whoever started it has asked it to end.
        was_signalled: bool,
    },
    Exited {
        termination: Termination,
        /// The line's result, were it one test. There is none after a crash.
        report: Option<Box<Report>>,
        /// What it has printed outside tests, since any harness closed.
        output: String,
    },
}

/// Tests are numbered by their place among all that their harness has listed.
#[derive(Debug)]
pub enum MemberEvent {
    /// It waits for `Directive::Welcome`.
    Joined(Joining),
    /// It runs a unit's code outside any test, as by importing it. `None` ends that.
    InUnit(Option<UnitId>),
    /// That has failed or skipped. It waits for `Directive::Ruling`.
    UnitResult {
        unit: UnitId,
        report: Report,
        output: String,
    },
    /// A file of a configured lane was not collected.
    Absent(UnitId, Absence),
    /// Tests that the harness has not listed before.
    Listed(Listing),
    /// It waits for `Directive::Work`.
    WantsWork,
    Started(usize),
    /// The suite's own limit from now on. `None` restores the lane's.
    Limit {
        limit: Option<SuiteLimit>,
        /// The suite has a timer of its own for it.
        is_enforced: bool,
    },
    /// The suite's own timer has fired on its test.
    TimedOut,
    Progress,
    SharedSetUp,
    /// It has broken off its stuck test, and is tearing down.
    Interrupted,
    /// Its test has had this one failure. It waits for `Directive::Ruling`.
    Failing {
        report: Report,
        output: String,
    },
    /// If it `waits`, that is for `Directive::Ruling`.
    Finished {
        report: Report,
        output: String,
        seconds: f64,
        /// The set-up steps that have succeeded.
        met: Vec<String>,
        waits: bool,
    },
    /// A leader misses this worker. It waits for `Directive::Ruling` on the worker's test.
    MissesWorker(String),
    /// It will run no further test. It waits for `Directive::Ending`.
    Closing(Closing),
    /// It has its exit status. It waits for `Directive::GoOn`, which says nothing to it.
    Closed(Closed),
    Died(Termination),
    /// It has ended, or has gone on to other work, with no harm done.
    Left,
}

#[derive(Debug)]
pub struct Joining {
    pub harness: HarnessId,
    pub is_leader: bool,
    /// The process that can start a leader again once it is lost.
    pub stand_in: Option<ProcessId>,
    /// The harness can have another round after a leader has ended in good order.
    pub can_retry: bool,
    /// What a worker's leader calls it, if anything.
    pub worker: Option<String>,
}

#[derive(Debug, Default)]
pub struct Listing {
    /// In the order in which they are to run.
    pub tests: Vec<(UnitId, TestName)>,
    pub units: Vec<ListedUnit>,
    /// Stands for the tests that the suite itself has left out.
    pub dropped: Option<String>,
}

#[derive(Debug)]
pub struct ListedUnit {
    pub unit: UnitId,
    pub tests: Vec<TestName>,
    /// The framework's own name for the unit.
    pub module: Option<String>,
    pub traits: Traits,
}

#[derive(Debug, Default)]
pub struct Closing {
    /// Why the suite wants no further test, if it does not.
    pub stopped_by: Option<String>,
    /// Its plugins have heard of each test once, whatever was lost.
    pub has_whole_reports: bool,
    /// One sentence for each check of a whole run that is not applied to this shard.
    pub unchecked_gates: Vec<String>,
}

#[derive(Debug)]
pub struct Closed {
    pub ending: HarnessEnding,
    /// What it has printed outside tests.
    pub output: String,
}

#[derive(Debug)]
pub enum HarnessEnding {
    Success,
    /// It found no test.
    Empty,
    /// It was given this option, with which no test runs.
    Idle(String),
    /// It rejects its arguments or settings.
    Mistake,
    /// Red tests would explain it. Otherwise the `Report` does.
    Failure(Report),
    /// Something other than a test has gone wrong.
    Trouble(Report),
}

pub enum Directive {
    Welcome(Welcome),
    /// One treatment for each test that the harness has listed.
    Work(Vec<Treatment>, SetUpAdvice),
    Ruling(Option<Ruling>),
    Ending {
        has_another_round: bool,
        was_disturbed: bool,
    },
    GoOn(bool),
    /// Break off the running test. This answers no question.
    Interrupt,
}

#[derive(Clone, Debug, Serialize)]
pub struct Welcome {
    pub is_first: bool,
    /// The harness has lost a process, or has begun another round.
    pub is_resumed: bool,
    /// With these, no other file is imported.
    pub only_units: Option<Vec<UnitId>>,
    pub unimportable: Vec<(UnitId, Ruling)>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Treatment {
    Unwanted,
    Run,
    /// It is not run, and the harness is told of its result.
    Replay(Ruling),
    /// It is not run, and the harness has been told of its result.
    PassOver,
}

/// What the harness is to make of a result.
#[derive(Clone, Debug, Serialize)]
pub struct Ruling {
    pub outcome: Outcome,
    pub message: String,
    /// The harness is to count it as a failure.
    pub is_bad: bool,
    /// The harness never saw the test end.
    pub was_lost: bool,
    /// The process can no longer be trusted, and another will go on.
    pub must_leave: bool,
}
