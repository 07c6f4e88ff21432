//! Reads how the process ended that speaks for the whole run.

use serde::Deserialize;
use shardwatch_reports::record::Phase;

use crate::api::{Event, UserMessage};
use crate::model::{Problem, Report};

pub(crate) const TESTS_FAILED: i32 = 1;
/// pytest's exit status if it found no test.
pub(crate) const NO_TESTS: i32 = 5;

/// What pytest is about to exit with.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct ExitStatus {
    pub code: i32,
    /// A plugin has counted a failure after the last test.
    pub gate: bool,
}

impl ExitStatus {
    /// Of several ranks' statuses, the one with the greatest stands.
    pub(crate) fn gravity(&self) -> u8 {
        match self.code {
            0 => 0,
            NO_TESTS => 1,
            TESTS_FAILED if !self.gate => 2,
            _ => 3,
        }
    }
}

/// Its closing `summary`, and a result of the run if the lane's tests do not explain its status.
pub(crate) fn events(
    status: ExitStatus,
    summary: String,
    lane_is_green: bool,
    problems: Vec<Problem>,
) -> Vec<Event> {
    let is_explained = match status.code {
        0 | NO_TESTS => true,
        TESTS_FAILED => !lane_is_green && !status.gate,
        _ => false,
    };
    let mut events = vec![Event::Message(UserMessage::Said(summary.clone()))];
    if is_explained && problems.is_empty() {
        return events;
    }
    let mut report = Report::failed(Problem::new(Phase::Exit, complaint(status.code, &summary)));
    if !problems.is_empty() {
        report.problems = problems;
    }
    events.push(Event::finished(None, report, summary));
    events
}

pub(crate) fn complaint(code: i32, summary: &str) -> String {
    let names_a_failure =
        |line: &&str| line.starts_with("ERROR") || line.contains("maximum allowed warnings");
    match summary.lines().find(names_a_failure) {
        Some(line) => line.trim_start_matches("ERROR: ").into(),
        None => format!("a plugin or a hook made the run exit with status {code} after the tests"),
    }
}
