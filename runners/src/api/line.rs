//! What passes between a followed line's session and its policy.
//!
//! A line may start any number of harnesses. Each has a leader, and perhaps workers; these processes
//! are its members. Some events are questions, and their process waits for a `Directive`.
//!
//! ctest, nextest and lit start new processes for each test. Such an attempt is a job, and is a
//! member for as long as it runs.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;
use shardwatch_reports::Outcome;
use shardwatch_watchdog::{ProcessId, Termination};

use crate::model::{Absence, Report, SetUpAdvice, SuiteLimit, TestName, Traits, UnitId};

/// The same for all the processes that take turns at one run of a harness.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
pub struct HarnessId(pub String);

impl HarnessId {
    /// That of a line that is ctest or nextest, and so has only one.
    pub fn steered() -> Self {
        Self("steered".into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MemberId {
    /// A process that talks to us.
    Process(ProcessId),
    Job(JobId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

/// A test of a line. With no `name`, the unit is one test.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TestKey {
    pub unit: UnitId,
    pub name: Option<TestName>,
}

#[derive(Debug)]
pub enum LineEvent {
    /// The line has printed something.
    Printed,
    Member(MemberId, Box<MemberEvent>),
    /// A stand-in's child has ended. It waits for `Directive::GoOn`.
    Reaped {
        stand_in: ProcessId,
        /// Whoever started it has asked it to end.
        was_signalled: bool,
    },
    /// A ctest or nextest behind a script has listed its tests. Its stand-in waits for
    /// `Directive::Work` or `Directive::Dismiss`.
    Planned {
        stand_in: ProcessId,
        harness: HarnessId,
        listing: Listing,
        /// It has listed only those that have failed before.
        repeats_failures: bool,
    },
    /// That harness has exited. Its stand-in waits for the same, unless the round was abandoned.
    RoundEnded {
        stand_in: ProcessId,
        harness: HarnessId,
        end: RoundEnd,
    },
    Exited {
        termination: Termination,
        /// The line's result, were it one test. There is none after a crash.
        report: Option<Box<Report>>,
        /// What it has printed outside tests, since any harness closed.
        output: String,
        /// A steered harness has failed for its tests, and for nothing else.
        blames_tests: bool,
    },
}

/// How a steered harness has exited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RoundEnd {
    Success,
    /// It has failed for its tests, and for nothing else.
    FailedTests,
    Other,
    /// The script has ended it, and so it cannot be started again.
    Abandoned,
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
    /// A job's first event.
    JobBegan(JobStart),
    /// A job's last event, unless it `Died` or has `Left`. It may wait for `Directive::Ruling`.
    JobEnded(JobEnd),
    /// The suite's own limit from now on. `None` restores the lane's.
    Limit {
        limit: Option<SuiteLimit>,
        /// The suite has a timer of its own for it.
        is_enforced: bool,
        /// How much of it may have passed already.
        spent: Duration,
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
pub struct JobStart {
    pub harness: HarnessId,
    /// The harness need not have listed it.
    pub test: TestKey,
    /// If the test's previous job was red, the harness takes this one's result in its place.
    pub is_retry: bool,
}

/// What a harness says of a job.
#[derive(Debug)]
pub struct JobEnd {
    pub report: Report,
    pub abrupt: Option<AbruptEnd>,
    pub output: String,
    pub seconds: f64,
    /// The harness has a retry of its own left for it.
    pub may_be_retried: bool,
}

/// What has kept a job from getting to its end.
#[derive(Debug, PartialEq)]
pub enum AbruptEnd {
    Died(Termination),
    /// The harness's own limit, by the name that a report gives it.
    TimedOut(&'static str),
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

#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// In the order in which they are to run.
    pub tests: Vec<ListedTest>,
    pub units: Vec<ListedUnit>,
    /// Stands for the tests that the suite itself has left out.
    pub dropped: Option<String>,
}

impl Listing {
    /// For a harness that knows no more of its units than which tests are in them.
    pub fn of(tests: Vec<ListedTest>) -> Self {
        let mut by_unit: IndexMap<&UnitId, Vec<TestName>> = IndexMap::new();
        for ListedTest { key, .. } in &tests {
            let names = by_unit.entry(&key.unit).or_default();
            names.extend(key.name.clone());
        }
        let listed = |(unit, tests): (&UnitId, _)| ListedUnit {
            unit: unit.clone(),
            tests,
            module: None,
            traits: Traits::default(),
        };
        Self {
            units: by_unit.into_iter().map(listed).collect(),
            tests,
            dropped: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ListedTest {
    pub key: TestKey,
    /// Those of a test with a name may be among its unit's `traits` instead.
    pub markers: Vec<String>,
    /// Why the harness will pass over it without a word, if it will.
    pub skip_reason: Option<String>,
}

impl From<TestKey> for ListedTest {
    fn from(key: TestKey) -> Self {
        Self {
            key,
            markers: Vec::new(),
            skip_reason: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ListedUnit {
    pub unit: UnitId,
    /// It has none if it is one test itself.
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
    /// A stand-in is to exit: with 0 if its harness `is_green`, or else as that has failed.
    Dismiss {
        is_green: bool,
    },
    /// Break off the running test. This answers no question.
    Interrupt,
}

#[derive(Clone, Debug, Serialize)]
pub struct Welcome {
    pub is_first: bool,
    /// The harness has lost a process, or has begun another round.
    pub is_resumed: bool,
    /// Some test may be retried, and one that seems to have passed may be red to the lane's rules.
    pub has_retries: bool,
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
    /// The test is to run again.
    pub is_retried: bool,
    /// The harness never saw the test end.
    pub was_lost: bool,
    /// The process can no longer be trusted, and another will go on.
    pub must_leave: bool,
    /// How many seconds the process is to wait before it goes on or leaves.
    pub pause: f64,
}
