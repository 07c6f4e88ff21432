//! Makes a job's end of nextest's verdict and of the output that follows it.

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::Capture;

use super::console::{TestResult, Verdict};
use crate::api::{AbruptEnd, JobEnd};
use crate::frameworks::cargo::running::single;
use crate::model::{Problem, Report, Status, UnitId};
use crate::output::tracebacks;

const INDENT: &str = "    ";
/// Follows the pass of a retry that `flaky-result` does not accept.
const FLAKY_IS_FAILURE: &str = "- test configured to fail if flaky";

#[derive(Clone)]
pub(super) struct Ended {
    unit: UnitId,
    verdict: Verdict,
    seconds: f64,
    is_last_try: bool,
    output: Capture,
    /// What each line of the output starts with, once there has been a heading.
    indent: Option<&'static str>,
    is_rejected_as_flaky: bool,
}

impl Ended {
    pub(super) fn new(unit: UnitId, result: TestResult<'_>, output: Capture) -> Self {
        Self {
            unit,
            verdict: result.verdict,
            seconds: result.seconds,
            is_last_try: result.is_last_try,
            output,
            indent: None,
            is_rejected_as_flaky: false,
        }
    }

    pub(super) fn take_heading(&mut self, is_indented: bool) {
        self.indent = Some(if is_indented { INDENT } else { "" });
    }

    pub(super) fn hear(&mut self, line: &str) {
        match self.indent {
            Some(indent) => {
                self.output
                    .push(line.strip_prefix(indent).unwrap_or(line).as_bytes());
                self.output.push(b"\n");
            }
            None => self.is_rejected_as_flaky |= line.trim_start() == FLAKY_IS_FAILURE,
        }
    }

    /// Whether more may be printed about it.
    pub(super) fn may_go_on(&self) -> bool {
        self.indent.is_some() || self.verdict != Verdict::Passed
    }

    pub(super) fn into_job_end(mut self) -> JobEnd {
        let output = self.output.take();
        let failed = |message: String| Report::failed(Problem::new(Phase::Call, message));
        let mut abrupt = None;
        let report = match self.verdict {
            Verdict::Passed if self.is_rejected_as_flaky => {
                failed("it passed only on a retry, and nextest has flaky-result = \"fail\"".into())
            }
            Verdict::Passed => Report::with_status(Status::Passed, ""),
            Verdict::Failed => Report::failed(tracebacks::failure(&output, &self.unit, || {
                single::complaint(&output)
            })),
            Verdict::Leaked => failed("a process that it started outlasted leak-timeout".into()),
            Verdict::NotStarted => failed(format!(
                "nextest cannot start it: {}",
                text::single_spaced(&output)
            )),
            Verdict::TimedOut => {
                abrupt = Some(AbruptEnd::TimedOut("slow-timeout"));
                Report::default()
            }
            Verdict::Died(death) => {
                abrupt = Some(AbruptEnd::Died(death));
                Report::default()
            }
        };
        JobEnd {
            report,
            abrupt,
            output,
            seconds: self.seconds,
            may_be_retried: !self.is_last_try,
        }
    }
}
