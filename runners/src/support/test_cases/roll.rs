//! Keeps track of which of a process's tests have run, and of whose failures explain its status.

use std::collections::HashMap;

use crate::api::{Event, UserMessage};
use crate::model::{Report, Status};

/// How a test that was asked for is known to a reporter. Names need not be unique.
#[derive(Clone, Default)]
pub(crate) struct Identity {
    pub name: String,
    pub line: Option<String>,
    /// Its listing says so, as only that of Catch2 3 does.
    pub must_fail: bool,
}

impl Identity {
    /// Reporters differ in whether they trim a name.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        self.name.trim() == name.trim()
    }
}

pub(crate) struct Roll {
    /// Each with its position in the request. The next is the last, which is cheapest to take.
    waiting: Vec<(usize, Identity)>,
    may_match_others: bool,
    /// The tests that were asked for and have ended. A `main` may run them again, once for each
    /// device.
    has_failed_by_name: HashMap<String, bool>,
    pub has_begun: bool,
    pub any_failed: bool,
    /// One that was asked for has failed.
    any_own_failed: bool,
}

impl Roll {
    /// If the names of these `tests` `may_match_others`, those have a result from another process.
    pub(crate) fn new(mut tests: Vec<(usize, Identity)>, may_match_others: bool) -> Self {
        tests.reverse();
        Self {
            waiting: tests,
            may_match_others,
            has_failed_by_name: HashMap::new(),
            has_begun: false,
            any_failed: false,
            any_own_failed: false,
        }
    }

    pub(crate) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes the first waiting test that `has_started`.
    pub(crate) fn start(
        &mut self,
        has_started: impl Fn(&Identity) -> bool,
    ) -> Option<(usize, Identity)> {
        let index = self
            .waiting
            .iter()
            .rposition(|(_, test)| has_started(test))?;
        self.has_begun = true;
        Some(self.waiting.remove(index))
    }

    /// The event for a test's end. It has no `position` if it was not waiting when it started.
    pub(crate) fn finish(
        &mut self,
        position: Option<usize>,
        name: String,
        mut report: Report,
        output: String,
    ) -> Event {
        let has_failed = matches!(report.status, Status::Failed | Status::StrictXpassed);
        self.any_failed |= has_failed;
        if position.is_none() {
            let earlier_failure = self.has_failed_by_name.get(&name).copied();
            let is_foreign = earlier_failure.is_none() && self.may_match_others;
            let is_new_failure = has_failed && earlier_failure != Some(true);
            if is_foreign || !is_new_failure {
                return Event::Message(UserMessage::Log(output));
            }
            for problem in &mut report.problems {
                problem.message = format!("`{name}` failed in a further run: {}", problem.message);
            }
        }
        self.any_own_failed |= has_failed;
        self.has_failed_by_name.insert(name, has_failed);
        Event::finished(position, report, output)
    }

    pub(crate) fn has_only_foreign_failures(&self) -> bool {
        self.any_failed && !self.any_own_failed
    }
}
