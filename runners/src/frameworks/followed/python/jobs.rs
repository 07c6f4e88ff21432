//! What lit says of its tests. Each runs in processes of its own, below one of lit's workers.

use std::time::Duration;

use serde::Deserialize;
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Branch, ProcessId, read_shell_status, termination_of_child};

use crate::api::{AbruptEnd, HarnessId, JobEnd, JobId, JobStart, Listing, TestKey};
use crate::model::{Problem, Report, Status, SuiteLimit};
use crate::support::watching::Members;

const LIMIT_NAME: &str = "lit's timeout";

/// A unit, and a name unless the unit is one test.
#[derive(Deserialize)]
pub(super) struct SentTest(String, Option<String>);

#[derive(Deserialize)]
pub(super) struct Began {
    harness: HarnessId,
    test: SentTest,
    /// lit's own limit for it.
    seconds: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Ended {
    status: Status,
    /// Why it has failed or was skipped.
    message: String,
    seconds: f64,
    /// Of each command in the RUN line that has failed. A negative one is a signal's number.
    statuses: Vec<i64>,
    is_timed_out: bool,
    /// lit has run it more than once.
    was_retried: bool,
    pub waits: bool,
}

impl From<SentTest> for TestKey {
    fn from(SentTest(unit, name): SentTest) -> Self {
        Self {
            unit: unit.into(),
            name: name.map(Into::into),
        }
    }
}

pub(super) fn listing(tests: Vec<SentTest>) -> Listing {
    let listed = tests.into_iter().map(|test| TestKey::from(test).into());
    Listing::of(listed.collect())
}

/// The `worker` must live on, or lit would wait for its result for ever.
pub(super) fn begin(began: Began, worker: ProcessId, members: &mut Members) -> JobId {
    let job = members.begin_job(JobStart {
        harness: began.harness,
        test: began.test.into(),
        is_retry: false,
    });
    let below_the_worker = Branch {
        root: worker,
        has_root: false,
    };
    members.set_processes(job, below_the_worker);
    members.set_harness(job, worker);
    if let Some(seconds) = began.seconds {
        let limit = SuiteLimit::new(seconds, LIMIT_NAME, false);
        members.limit_job(job, Some(limit), Duration::ZERO);
    }
    job
}

pub(super) fn job_end(ended: Ended, output: String) -> JobEnd {
    let termination = |status: &i64| match i32::try_from(*status) {
        Ok(status @ 0..) => read_shell_status(status),
        _ => termination_of_child(*status),
    };
    let terminations: Vec<_> = ended.statuses.iter().map(termination).collect();
    // Any other signal may be a consequence, as SIGPIPE is of a failed FileCheck.
    let crash = terminations
        .iter()
        .find(|ending| ending.is_a_fault() || ending.is_outright_kill());
    let abrupt = match crash {
        _ if ended.is_timed_out => Some(AbruptEnd::TimedOut(LIMIT_NAME)),
        Some(crash) if ended.status == Status::Failed => Some(AbruptEnd::Died(crash.clone())),
        _ => None,
    };
    let mut report = match ended.status {
        _ if abrupt.is_some() => Report::default(),
        Status::Failed => Report::failed(Problem {
            exit_code: terminations.last().and_then(|ending| ending.code()),
            ..Problem::new(Phase::Call, ended.message)
        }),
        status => Report::with_status(status, ended.message),
    };
    if ended.was_retried {
        report.retried.push(Problem::new(
            Phase::Call,
            "a failure that ALLOW_RETRIES covers",
        ));
    }
    JobEnd {
        report,
        abrupt,
        output,
        seconds: ended.seconds,
        may_be_retried: false,
    }
}
