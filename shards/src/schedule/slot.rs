//! What is known of one slot: its job, its process, and the request that is being served.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use shardwatch_runners::sanitizers::Finding;
use shardwatch_runners::{Absence, Request, Subject, TestName, UnitId};
use shardwatch_watchdog::clock::Instant;

use super::audits::Unproved;
use super::claims::Grants;
use super::pass::{EnvIndex, Owner, UnitIndex};
use crate::protocol::DeviceIndex;
use crate::verdict::{Attempt, TimeLimit, TroubleKind};

#[derive(Default)]
pub(super) struct Slot {
    pub activity: Activity,
    pub job: Option<Job>,
    pub process: Option<Process>,
    /// A request to make again, because its process could not start.
    pub postponed: Option<Postponed>,
    /// The journal's number for the current or next process.
    pub process_number: u64,
    /// In a replay, the number that this process had in the earlier run.
    pub replayed_process: u64,
    /// The kernel has killed some process for want of memory since the last result.
    pub saw_oom_kill: bool,
}

/// What a slot is waiting for.
#[derive(Default)]
pub(super) enum Activity {
    /// Nothing, so it is for the schedule to say what comes next.
    #[default]
    Idle,
    Serving(Box<Serving>),
    /// The evidence on trouble that came after the attempt had lasted for `duration`.
    Investigating {
        serving: Box<Serving>,
        kind: TroubleKind,
        duration: Duration,
    },
    /// Its process's end.
    Ending,
    /// A probe of one device, after which `rest` are probed.
    Probing {
        rest: Vec<DeviceIndex>,
    },
}

/// A slot's hold on a unit's current pass.
pub(super) struct Job {
    pub owner: Owner,
    pub stage: Stage,
    /// It needs a process that has run nothing else and will run nothing else.
    pub needs_own_process: bool,
    /// It joined a pass that another slot was already on.
    pub is_helper: bool,
    /// In a replay, jobs share a process only if this is equal.
    pub replayed_process: u64,
    /// Tests that it has taken from the pass and not finished.
    pub claimed: Vec<Subject>,
    /// The order that the suite wants its units in, once this job has handed its own back.
    pub new_order: Vec<UnitId>,
    /// Tests that were red while its device was already in doubt.
    pub doubtful: Vec<Subject>,
    /// When its own work began, which is after any start-up.
    pub working_since: Instant,
    /// What it holds of the resources that its unit claims, or why the unit cannot run.
    pub grants: Result<Grants, String>,
}

/// What a job does next, in this order.
pub(super) enum Stage {
    /// Have the slot's warm process leave its last unit, or exit.
    MakeWay,
    Begin,
    Open,
    Run,
    /// Wait for the request to open or to run that is being served.
    Requested,
    /// Take in how that request has ended, and go on to `Run` or `Finish`.
    Answered(Box<Serving>),
    Finish,
}

pub(super) struct Process {
    /// Every unit that it has been handed, the latest last.
    pub history: Vec<Owner>,
    /// How many tests it has run, and the latest of them.
    pub test_count: usize,
    pub recent_tests: VecDeque<TestName>,
    pub last_tested_unit: Option<UnitIndex>,
    /// It has given a red result that no retry will follow.
    pub had_red: bool,
    pub unproved: Unproved,
    /// It can take no request but `Exit`.
    pub is_spent: bool,
    /// The unit that it has been told is next.
    pub promised_unit: Option<UnitIndex>,
    /// The variables that overrides gave it.
    pub env: EnvIndex,
    pub held: Vec<Held>,
}

/// A result that waits for its process's exit.
pub(super) struct Held {
    pub owner: Owner,
    pub subject: Subject,
    pub attempt: Attempt,
    pub finding: Option<Finding>,
}

pub(super) struct Postponed {
    pub serving: Box<Serving>,
    pub reason: String,
    pub until: Instant,
}

/// One request, and what has come of it so far.
pub(super) struct Serving {
    pub owner: Owner,
    pub request: Request,
    /// When the request was last made.
    pub made_at: Instant,
    /// If it has had a false start: since when no other slot has been at work to make room.
    pub hopeless_since: Option<Instant>,
    /// How many processes have had to leave it to a new one, apart from those with a culprit.
    pub restarts: usize,
    /// The units that have taken one of its processes down as they were loaded.
    pub culprits: HashSet<UnitId>,
    /// Some process has taken it.
    pub had_a_process: bool,

    /// The position of the running test, and when it or the time outside any test began.
    pub current: Option<usize>,
    pub began: Instant,
    /// When there was last progress, and how long there may be none.
    pub progress: Instant,
    pub limit: TimeLimit,
    /// They hold where they are shorter.
    pub relative_limits: Option<RelativeLimits>,
    pub file_deadline: Option<FileDeadline>,
    /// The running test has had a failure that poisons the process, and must have torn down by
    /// then.
    pub teardown_deadline: Option<Instant>,

    /// The positions of the tests that have a result.
    pub finished: HashSet<usize>,
    pub answer: Answer,
    /// The outcome and the message of what happened outside any test.
    pub outside: Option<String>,
    /// The process, or its device, can no longer be trusted.
    pub is_poisoned: bool,
    /// The request has ended with its process lost or spent.
    pub cannot_go_on: bool,
}

/// What a session has said of a request, apart from results.
pub(super) enum Answer {
    Nothing,
    Opened,
    Absent(Absence),
    /// This need is banned.
    Banned(String),
    /// The process does not have the tests.
    NotFound,
    Reordered(Vec<UnitId>),
    /// Another process is to open the unit.
    Declined,
}

impl Serving {
    pub(super) fn new(
        owner: Owner,
        request: Request,
        limit: TimeLimit,
        file_deadline: Option<FileDeadline>,
        now: Instant,
    ) -> Box<Self> {
        Box::new(Self {
            owner,
            request,
            made_at: now,
            hopeless_since: None,
            restarts: 0,
            culprits: HashSet::new(),
            had_a_process: false,
            current: None,
            began: now,
            progress: now,
            limit,
            relative_limits: None,
            file_deadline,
            teardown_deadline: None,
            finished: HashSet::new(),
            answer: Answer::Nothing,
            outside: None,
            is_poisoned: false,
            cannot_go_on: false,
        })
    }

    /// The test at a position in the request or, with `None`, what lies outside any test.
    pub(super) fn subject(&self, test: Option<usize>) -> Subject {
        match (&self.request, test) {
            (Request::Run { tests, .. }, Some(position)) => tests[position].clone(),
            _ => Subject::Outside,
        }
    }

    pub(super) fn shortest_limit(&self) -> TimeLimit {
        let relative = self.relative_limits.map(|limits| limits.now);
        relative
            .filter(|relative| relative.after < self.limit.after)
            .unwrap_or(self.limit)
    }

    /// When the process has gone too long without progress.
    pub(super) fn own_deadline(&self) -> Instant {
        self.progress + self.shortest_limit().after
    }

    pub(super) fn deadline(&self) -> Instant {
        let file_deadline = self.file_deadline.map(|deadline| deadline.at);
        let others = [file_deadline, self.teardown_deadline];
        others
            .into_iter()
            .flatten()
            .fold(self.own_deadline(), Instant::min)
    }

    pub(super) fn why_nothing_ran(&self) -> String {
        let cause = self
            .outside
            .as_deref()
            .unwrap_or("the process never started it");
        format!("its unit did not get that far: {cause}")
    }
}

/// When a unit will have used up its `file-timeout`.
#[derive(Clone, Copy)]
pub(super) struct FileDeadline {
    pub at: Instant,
    pub limit: Duration,
}

/// What `relative-timeout` allows a running test.
#[derive(Clone, Copy)]
pub(super) struct RelativeLimits {
    pub now: TimeLimit,
    /// Takes its place once the test sets up something that other tests share.
    pub with_shared_set_up: TimeLimit,
}
