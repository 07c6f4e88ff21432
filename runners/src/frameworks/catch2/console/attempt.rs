//! What the console has shown of the running test.
//!
//! Catch2 runs a test once for each innermost section, and for each value of a generator.

use super::assertion::Assertion;
use super::lines::Verdict;
use crate::model::{Problem, Report, Status};
use crate::support::test_cases::Findings;

#[derive(Default)]
pub(super) struct Attempt {
    /// Catch2's handler has caught a fatal signal, and has yet to sum up.
    pub is_dying: bool,
    has_met_fatal_signal: bool,
    findings: Findings,
    run: Run,
    previous_run: Option<Run>,
}

#[derive(Default)]
struct Run {
    inner_sections: usize,
    has_skipped: bool,
}

impl Attempt {
    pub(super) fn take(&mut self, assertion: &Assertion, sections: &[String]) {
        if assertion.is_fatal_signal() {
            self.is_dying = true;
            self.has_met_fatal_signal = true;
        } else if assertion.is_skip {
            self.run.has_skipped = true;
            self.findings.skip_reason = Some(assertion.explicit_message());
        } else {
            self.findings.add(assertion.failure(sections));
        }
    }

    pub(super) fn end_inner_section(&mut self) {
        self.run.inner_sections += 1;
    }

    pub(super) fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        // After a skip in a section, Catch2 runs the test once more to look for a further one.
        let has_only_looked = self.previous_run.as_ref().is_some_and(|previous| {
            previous.has_skipped && run.inner_sections < previous.inner_sections
        });
        self.findings.has_passed_somewhere |= !run.has_skipped && !has_only_looked;
        self.previous_run = Some(run);
    }

    pub(super) fn has_run(&self) -> bool {
        self.previous_run.is_some()
    }

    pub(super) fn awaits_verdict(&self) -> bool {
        self.has_run() && !self.has_met_fatal_signal
    }

    pub(super) fn into_problems(self) -> Vec<Problem> {
        self.findings.problems
    }

    /// What the `verdict` contradicts is from another Catch2 program, which the test has started.
    pub(super) fn into_report(self, verdict: Verdict, must_fail: bool) -> Report {
        let mut findings = Findings {
            must_fail,
            ..self.findings
        };
        match verdict {
            Verdict::Pass => Report::with_status(Status::Passed, ""),
            Verdict::Fail => findings.into_report(false),
            Verdict::Xfail => Report {
                status: Status::Xfailed,
                ..findings.into_report(true)
            },
            Verdict::Skip => {
                findings.problems.clear();
                findings.skip_reason.get_or_insert_default();
                findings.into_report(true)
            }
        }
    }
}
