//! Hears what GoogleTest reports outside any test: from a global environment, or a suite's set-up
//! or teardown.
//!
//! It marks these only by a heading such as `device.cc:12: Failure`, which a log line can resemble.
//! So each is held until the process ends, and counts only if GoogleTest's closing summary does not
//! contradict it.

use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::record::Phase;

use crate::api::Event;
use crate::model::{Problem, Report};

/// The most lines of a message that are kept.
const MESSAGE_LINES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Heading {
    Failure,
    Skipped,
    /// LeakSanitizer's, which comes after the summary.
    Leak,
}

impl Heading {
    pub(super) fn of(line: &str) -> Option<Self> {
        if let Some((heading, _)) = Self::of_microsofts(line) {
            return Some(heading);
        }
        static HEADING: LazyLock<Regex> = LazyLock::new(|| {
            let own = r"(?:unknown file|\.[A-Za-z][\w+]*:[0-9]+): (?:(?<failure>Failure)|(?<skipped>Skipped))$";
            Regex::new(&format!("{own}|==[0-9]+==ERROR: LeakSanitizer")).expect("a fixed pattern")
        });
        let found = HEADING.captures(line.trim_end())?;
        Some(match (found.name("failure"), found.name("skipped")) {
            (Some(_), _) => Self::Failure,
            (_, Some(_)) => Self::Skipped,
            _ => Self::Leak,
        })
    }

    /// Built by Microsoft's compiler, GoogleTest writes `file.cc(7): error: ` and goes on with its
    /// message, which is returned too. Elsewhere only a shader's compiler would write so.
    fn of_microsofts(line: &str) -> Option<(Self, &str)> {
        static HEADING: LazyLock<Regex> = LazyLock::new(|| {
            let own =
                r"(?:unknown file|\.[A-Za-z][\w+]*\([0-9]+\)): (?:error: ?(?<message>.*)|Skipped)$";
            Regex::new(own).expect("a fixed pattern")
        });
        if !cfg!(windows) {
            return None;
        }
        Some(match HEADING.captures(line.trim_end())?.name("message") {
            Some(message) => (Self::Failure, message.as_str()),
            None => (Self::Skipped, ""),
        })
    }

    /// The message below the first such heading in `output`.
    pub(crate) fn message_in(self, output: &str) -> String {
        let mut lines = output
            .lines()
            .skip_while(|line| Self::of(line) != Some(self));
        let beside = lines
            .next()
            .and_then(Self::of_microsofts)
            .map(|(_, text)| text);
        let below = lines.take_while(|line| !line.trim().is_empty() && Self::of(line).is_none());
        beside
            .into_iter()
            .chain(below)
            .filter(|line| !line.is_empty())
            .take(MESSAGE_LINES)
            .map(str::trim)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[derive(Default)]
pub(super) struct Outside {
    /// The lines from the first failure's heading on, and from the first skip's, since GoogleTest's
    /// last mark.
    failure: Vec<String>,
    skip: Vec<String>,
    /// Failures that the summary may yet contradict, each with its output.
    deferred: Vec<(Problem, String)>,
    /// Why a global environment skipped, if one seems to have.
    pub skip_reason: Option<String>,
    leak: Option<String>,
    /// Whether GoogleTest's summary says that all went well, once it has come.
    pub summary_is_clean: Option<bool>,
}

impl Outside {
    /// Takes a line that was printed outside any test.
    pub(super) fn hear(&mut self, line: &str) {
        let heading = Heading::of(line);
        if heading == Some(Heading::Leak) {
            self.leak.get_or_insert_with(|| line.trim().to_owned());
        }
        for (kind, lines) in [
            (Heading::Failure, &mut self.failure),
            (Heading::Skipped, &mut self.skip),
        ] {
            if (heading == Some(kind) || !lines.is_empty()) && lines.len() <= MESSAGE_LINES {
                lines.push(line.trim_end().to_owned());
            }
        }
    }

    /// Ends a stretch outside the tests, and returns the message of the failure in it, if there
    /// seems to be one.
    pub(super) fn take_failure(&mut self) -> Option<String> {
        if !self.skip.is_empty() {
            let reason = Heading::Skipped.message_in(&std::mem::take(&mut self.skip).join("\n"));
            self.skip_reason = Some(reason);
        }
        let lines = std::mem::take(&mut self.failure);
        (!lines.is_empty()).then(|| Heading::Failure.message_in(&lines.join("\n")))
    }

    pub(super) fn hold(&mut self, phase: Phase, message: String, output: String) {
        self.deferred.push((Problem::new(phase, message), output));
    }

    /// The unit's results for what went wrong outside its tests, once the process has ended.
    /// `output` is its last.
    pub(super) fn conclude(
        &mut self,
        some_test_failed: bool,
        output: impl Fn() -> String,
    ) -> Vec<Event> {
        let mut failures = std::mem::take(&mut self.deferred);
        match self.summary_is_clean {
            Some(true) => failures.clear(),
            Some(false) if failures.is_empty() && !some_test_failed => {
                let message = "GoogleTest's summary has a failure that none of its tests showed";
                failures.push((Problem::new(Phase::Teardown, message), output()));
            }
            _ => {}
        }
        failures.extend(
            self.leak
                .take()
                .map(|heading| (Problem::new(Phase::Teardown, heading), output())),
        );
        let finished = |(problem, output)| Event::finished(None, Report::failed(problem), output);
        failures.into_iter().map(finished).collect()
    }
}

#[cfg(all(test, windows))]
mod tests {
    use super::*;

    #[test]
    fn a_message_starts_beside_microsofts_heading() {
        let output = "noise\nC:\\src\\tiles.cc(7): error: Value of: done\n  Actual: false\n\nmore";
        let message = Heading::Failure.message_in(output);
        assert_eq!(message, "Value of: done Actual: false");
        assert!(Heading::of(r"C:\src\tiles.cc(9): Skipped") == Some(Heading::Skipped));
        assert!(Heading::of(r"tiles.hlsl(7,3): error: undeclared").is_none());
    }
}
