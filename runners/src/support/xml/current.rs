//! Gathers what the XML says of the running test, and makes its report.

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use super::scanner::Tag;
use crate::model::{Cause, Problem, Report, Status};

/// Further failures of one test are not described.
const MOST_FAILURES: usize = 50;

#[derive(Default)]
pub(super) struct Current {
    /// `None` for a test that was not asked for, but that a name's wildcard has matched.
    pub position: Option<usize>,
    pub name: String,
    pub must_fail: bool,
    /// How many tests of a process that it has started are open.
    pub nested: usize,
    pub sections: Vec<String>,
    /// The open assertion, and the texts within it or, for Catch2, before it.
    pub assertion: Option<Tag>,
    pub parts: Vec<(&'static str, String)>,
    pub problems: Vec<Problem>,
    pub skip_reason: Option<String>,
    pub has_passed_somewhere: bool,
    pub death: Option<Death>,
    pub has_succeeded: Option<bool>,
}

/// The framework's handler has caught a fatal signal, and writes the rest of the document. That may
/// be in a forked child, whose parent then goes on with the test.
pub(super) struct Death {
    /// The test's, from before the signal.
    problems: usize,
    sections: Vec<String>,
}

impl Current {
    fn take_fatal_signal(&mut self) {
        self.death.get_or_insert(Death {
            problems: self.problems.len(),
            sections: self.sections.clone(),
        });
    }

    /// The document has ended. Whatever follows is from a process that has outlived the signal.
    pub(super) fn take_end_of_document(&mut self) {
        if let Some(death) = self.death.take() {
            self.problems.truncate(death.problems);
            self.sections = death.sections;
            self.has_succeeded = None;
        }
    }

    pub(super) fn take_text(&mut self, tag: &Tag, text: String) {
        match tag.name {
            "Skip" => self.skip_reason = Some(text),
            "FatalErrorCondition" => self.take_fatal_signal(),
            "Exception" if tag.get("crash") == "true" => self.take_fatal_signal(),
            "Exception" | "Failure" if self.assertion.is_none() => {
                self.parts.push((tag.name, text.clone()));
                let start = if tag.name == "Exception" {
                    "unexpected exception: "
                } else {
                    ""
                };
                self.add_problem(tag, format!("{start}{text}"));
            }
            name if self.parts.len() < MOST_FAILURES => self.parts.push((name, text)),
            _ => {}
        }
    }

    /// Returns what it has said, if it is no failure.
    pub(super) fn end_assertion(&mut self) -> Option<String> {
        let tag = self.assertion.take()?;
        let part = |wanted| {
            self.parts
                .iter()
                .find(|(name, _)| *name == wanted)
                .map(|(_, text)| text.as_str())
        };
        let kind = tag.get("type");
        let mut message = match part("Original") {
            Some(original) => format!("{kind}({original})"),
            None => part("Text").unwrap_or(kind).to_owned(),
        };
        match (part("Exception"), part("Expanded")) {
            (Some(exception), _) => message += &format!(" threw: {exception}"),
            (None, Some(expanded)) if Some(expanded) != part("Original") => {
                message += &format!(", with {expanded}")
            }
            _ => {}
        }
        if tag.get("success") == "true" || kind.starts_with("WARN") {
            self.has_passed_somewhere |= tag.get("success") == "true";
            self.parts.clear();
            return Some(format!("{message}\n"));
        }
        self.add_problem(&tag, message);
        None
    }

    fn add_problem(&mut self, tag: &Tag, message: String) {
        let parts = std::mem::take(&mut self.parts);
        let mut lines = Vec::new();
        if !tag.get("filename").is_empty() {
            lines.push(format!("{}:{}:", tag.get("filename"), tag.get("line")));
        }
        lines.extend(self.sections.iter().map(|name| format!("  in {name}")));
        lines.push(format!("  {message}"));
        lines.extend(
            parts
                .iter()
                .filter(|(name, _)| *name == "Info")
                .map(|(_, text)| format!("  with {text}")),
        );
        // The lane's rules may search an exception's text and an explicit failure's.
        let told = parts
            .into_iter()
            .filter(|(name, _)| matches!(*name, "Exception" | "Failure" | "Text"));
        let causes = told.map(|(_, message)| Cause {
            classes: vec!["exception".into()],
            message,
            code: None,
            hidden: false,
        });
        let place: String = self
            .sections
            .iter()
            .map(|name| format!("{name}: "))
            .collect();
        let problem = Problem {
            detail: lines.join("\n"),
            causes: causes.collect(),
            ..Problem::new(
                Phase::Call,
                text::single_spaced(&format!("{place}{message}")),
            )
        };
        if self.problems.len() < MOST_FAILURES {
            self.problems.push(problem);
        } else {
            // No rule can excuse this one, so the limit turns no failure into a refusal.
            self.problems.truncate(MOST_FAILURES);
            self.problems
                .push(Problem::new(Phase::Call, "further assertions have failed"));
        }
    }

    pub(super) fn into_report(mut self) -> Report {
        let has_succeeded = self.has_succeeded == Some(true);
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
