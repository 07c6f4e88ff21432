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
    pub has_met_fatal_signal: bool,
    pub has_run: bool,
    findings: Findings,
    run: Run,
    /// The latest run that had a section.
    previous_run: Run,
}

#[derive(Default)]
struct Run {
    inner_sections: usize,
    has_skipped: bool,
}

impl Attempt {
    pub(super) fn take(&mut self, assertion: &Assertion, sections: &[String]) {
        if self.is_dying {
            return;
        }
        if assertion.is_skip {
            self.run.has_skipped = true;
            self.findings.skip_reason = Some(assertion.explicit_message());
        } else {
            self.findings.add(assertion.failure(sections));
        }
    }

    pub(super) fn take_fatal_signal(&mut self) {
        self.is_dying = true;
        self.has_met_fatal_signal = true;
    }

    pub(super) fn end_inner_section(&mut self) {
        self.run.inner_sections += 1;
    }

    pub(super) fn end_run(&mut self) {
        self.has_run = true;
        let run = std::mem::take(&mut self.run);
        if run.inner_sections == 0 {
            return;
        }
        // After a skip in a section, Catch2 runs the test once more to look for a further one.
        let previous = &self.previous_run;
        let has_only_looked = previous.has_skipped && run.inner_sections < previous.inner_sections;
        self.findings.has_passed_somewhere |= !run.has_skipped && !has_only_looked;
        self.previous_run = run;
    }

    pub(super) fn is_untried(&self) -> bool {
        !self.has_run && self.findings.skip_reason.is_none()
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
