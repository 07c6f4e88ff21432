//! Gathers what a reporter says of the running test, and makes its report.

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use crate::model::{Cause, Problem, Report, Status};

/// Further failures of one test are not described.
const MOST_FAILURES: usize = 50;

#[derive(Default)]
pub(crate) struct Findings {
    pub must_fail: bool,
    pub problems: Vec<Problem>,
    pub skip_reason: Option<String>,
    pub has_passed_somewhere: bool,
}

/// A failed assertion, or an exception that has left the test.
pub(crate) struct Failure<'a> {
    /// Its file and line.
    pub place: Option<String>,
    pub sections: &'a [String],
    pub message: String,
    /// What the test has given to `INFO` and the like.
    pub infos: Vec<String>,
    /// An exception's text or an explicit failure's, which the lane's rules may search.
    pub texts: Vec<String>,
}

impl Failure<'_> {
    fn into_problem(self) -> Problem {
        let mut lines = Vec::from_iter(self.place.map(|place| format!("{place}:")));
        lines.extend(self.sections.iter().map(|name| format!("  in {name}")));
        lines.push(format!("  {}", self.message));
        lines.extend(self.infos.iter().map(|info| format!("  with {info}")));
        let causes = self.texts.into_iter().map(|message| Cause {
            classes: vec!["exception".into()],
            message,
            code: None,
            hidden: false,
        });
        let sections = String::from_iter(self.sections.iter().map(|name| format!("{name}: ")));
        let message = text::single_spaced(&format!("{sections}{}", self.message));
        Problem {
            detail: lines.join("\n"),
            causes: causes.collect(),
            ..Problem::new(Phase::Call, message)
        }
    }
}

impl Findings {
    pub(crate) fn add(&mut self, failure: Failure<'_>) {
        if self.problems.len() < MOST_FAILURES {
            self.problems.push(failure.into_problem());
        } else {
            // No rule can excuse this one, so the limit turns no failure into a refusal.
            self.problems.truncate(MOST_FAILURES);
            self.problems
                .push(Problem::new(Phase::Call, "further assertions have failed"));
        }
    }

    /// `has_succeeded` is the framework's verdict, by which an expected failure is a success.
    pub(crate) fn into_report(mut self, has_succeeded: bool) -> Report {
        if has_succeeded && !self.problems.is_empty() {
            for problem in &mut self.problems {
                problem.expected = true;
            }
            let reason = self.problems[0].message.clone();
            return Report {
                problems: self.problems,
                ..Report::with_status(Status::Xfailed, reason)
            };
        }
        match self.skip_reason {
            Some(reason) if has_succeeded && !self.has_passed_somewhere => {
                Report::with_status(Status::Skipped, reason)
            }
            reason if has_succeeded => Report {
                partly_skipped: reason.is_some(),
                ..Report::with_status(Status::Passed, "")
            },
            _ if !self.problems.is_empty() => Report {
                status: Status::Failed,
                problems: self.problems,
                ..Report::default()
            },
            _ if self.must_fail => {
                Report::with_status(Status::StrictXpassed, "it is marked as one that must fail")
            }
            _ => Report::failed(Problem::new(
                Phase::Call,
                "it failed with no failed assertion, as for a time limit or for having none",
            )),
        }
    }
}
