//! Judges tests by GoogleTest's JSON report, where its printed lines cannot be followed.

use std::collections::HashMap;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::Termination;

use crate::api::{Event, ProcessFolder};
use crate::model::{Problem, Report, Status, TestName};
use crate::support::single_process::{ExitJudge, ExitVerdict};

/// The name of the report in a process's folder.
pub(super) const REPORT: &str = "report.json";

pub(super) struct JsonJudge {
    pub name: TestName,
    pub folder: ProcessFolder,
}

impl JsonJudge {
    pub(super) fn file(&self) -> Utf8PathBuf {
        self.folder.file(REPORT)
    }
}

impl ExitJudge for JsonJudge {
    fn judge(
        &mut self,
        termination: &Termination,
        _output: &mut String,
        _events: &mut Vec<Event>,
    ) -> ExitVerdict {
        match (read_report(&self.file(), &self.name), termination.code()) {
            (Some(report), Some(code)) if code == 0 || report.status == Status::Failed => {
                report.into()
            }
            (Some(_), Some(_)) => ExitVerdict::ByStatus,
            _ => ExitVerdict::Unfinished,
        }
    }
}

/// What GoogleTest's JSON `file` says of the test with this `name`, if it got to its end.
pub(super) fn read_report(file: &Utf8Path, name: &str) -> Option<Report> {
    read_reports(file)?.remove(name)
}

/// What the `file` says of each test, by name.
pub(super) fn read_reports(file: &Utf8Path) -> Option<HashMap<String, Report>> {
    // GoogleTest 1.12 leaves out the comma before a global environment's failure.
    let json = String::from_utf8_lossy(&std::fs::read(file).ok()?).replace("\n    }    {\n", "},{");
    let report: Value = serde_json::from_str(&json).ok()?;
    let suites = report["testsuites"].as_array()?;
    let tests = suites
        .iter()
        .filter_map(|suite| suite["testsuite"].as_array())
        .flatten();
    let name_of = |test: &Value| {
        Some(format!(
            "{}.{}",
            test["classname"].as_str()?,
            test["name"].as_str()?
        ))
    };
    // A failure outside the tests, if it is there at all, is a test with no name.
    let outside = tests.clone().filter(|test| test["name"] == "");
    let outside: Vec<_> = outside
        .filter_map(|test| first_failure(test, Phase::Teardown))
        .collect();
    let named = tests.filter_map(|test| Some((name_of(test)?, report_of(test, &outside))));
    Some(named.collect())
}

fn report_of(entry: &Value, failures_outside: &[Problem]) -> Report {
    let mut problems = Vec::from_iter(first_failure(entry, Phase::Call));
    problems.extend_from_slice(failures_outside);
    if !problems.is_empty() {
        Report {
            problems,
            ..Report::with_status(Status::Failed, "")
        }
    } else if entry["result"] == "SKIPPED" {
        Report::with_status(Status::Skipped, "skipped")
    } else if entry["status"] == "NOTRUN" {
        Report::with_status(Status::Skipped, "disabled")
    } else if has_never_started(entry) {
        Report::with_status(
            Status::NotRun,
            "a global environment has kept it from running",
        )
    } else {
        Report::with_status(Status::Passed, "")
    }
}

/// The report calls such a test completed, and only its time of start gives it away.
fn has_never_started(entry: &Value) -> bool {
    let time = entry["timestamp"].as_str().unwrap_or_default();
    time.starts_with("1970-01-01") || time.starts_with("1969-12-31")
}

fn first_failure(entry: &Value, phase: Phase) -> Option<Problem> {
    let failure = entry["failures"][0]["failure"].as_str()?;
    let (_, message) = failure.split_once('\n').unwrap_or(("", failure));
    Some(Problem {
        detail: failure.into(),
        ..Problem::new(phase, text::single_spaced(message))
    })
}
