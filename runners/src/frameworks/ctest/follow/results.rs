//! Makes a job's end of ctest's verdict and the test's output.

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::Termination;

use super::console::Verdict;
use crate::api::{AbruptEnd, JobEnd};
use crate::frameworks::ctest::judge;
use crate::model::{Problem, Report, Status, UnitId};
use crate::output::{gtest_lines, signals, tracebacks};

/// `remark` is the first thing that ctest has said since the test's start.
pub(super) fn job_end(
    verdict: Verdict,
    seconds: f64,
    unit: &UnitId,
    output: String,
    remark: &str,
) -> JobEnd {
    // To ctest, a crash behind a shell or a launcher is only a status.
    let verdict = match (&verdict, signals::last_fault(&output)) {
        (Verdict::Failed(_), Some(signal)) => Verdict::Died(Termination::killed_by(signal)),
        _ => verdict,
    };
    let unfinished = || Report {
        inner_test: gtest_lines::unfinished_test(&output),
        ..Report::default()
    };
    let (report, abrupt) = match verdict {
        Verdict::Passed => (Report::with_status(Status::Passed, ""), None),
        Verdict::Failed(reason) => (Report::failed(failure(&reason, &output, unit)), None),
        Verdict::Skipped => {
            let reason = "by its SKIP_RETURN_CODE or its SKIP_REGULAR_EXPRESSION";
            (Report::with_status(Status::Skipped, reason), None)
        }
        Verdict::Disabled => (Report::with_status(Status::Skipped, "disabled"), None),
        Verdict::NotRun => (
            Report::with_status(Status::NotRun, format!("ctest did not run it: {remark}")),
            None,
        ),
        Verdict::TimedOut => (unfinished(), Some(AbruptEnd::TimedOut("ctest's timeout"))),
        Verdict::Died(death) => (unfinished(), Some(AbruptEnd::Died(death))),
    };
    JobEnd {
        report,
        abrupt,
        output,
        seconds,
        may_be_retried: false,
    }
}

/// ctest gives a `reason` only for a pattern, and never the exit status.
fn failure(reason: &str, output: &str, unit: &UnitId) -> Problem {
    let last_line = || text::last_lines(output, 1).concat();
    let mut problem = tracebacks::failure(output, unit, last_line);
    if let Some(assertion) = judge::inner_failure(output) {
        problem.message = assertion;
    } else if !reason.is_empty() {
        problem.message = text::single_spaced(&reason.replace("\n]", "]"));
    } else if problem.message.is_empty() {
        return Problem::new(Phase::Call, "ctest has failed it for its exit status");
    }
    problem
}
