//! Judges the one test of a process that prints nothing that we can follow, by its JSON report.

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::Termination;

use crate::ids::TestName;
use crate::opaque::{Testimony, Witness};
use crate::report::{Problem, Report, Status};
use crate::session::{Event, ProcessFolder};

pub(super) struct JsonWitness {
    pub name: TestName,
    pub folder: ProcessFolder,
}

impl JsonWitness {
    pub(super) fn file(&self) -> Utf8PathBuf {
        self.folder.file("report.json")
    }
}

impl Witness for JsonWitness {
    fn testify(
        &mut self,
        termination: &Termination,
        _output: &mut String,
        _events: &mut Vec<Event>,
    ) -> Testimony {
        match (read_report(&self.file(), &self.name), termination.code()) {
            (Some(report), Some(code)) if code == 0 || report.status == Status::Failed => {
                report.into()
            }
            (Some(_), Some(_)) => Testimony::ByStatus,
            _ => Testimony::Unfinished,
        }
    }
}

/// What GoogleTest's JSON `file` says of the test with this `name`, if it got to its end.
pub(super) fn read_report(file: &Utf8Path, name: &str) -> Option<Report> {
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
    let entry = tests
        .clone()
        .find(|test| name_of(test).as_deref() == Some(name))?;
    // A failure outside the tests, if it is there at all, is a test with no name.
    let outside = tests.filter(|test| test["name"] == "");
    let problems: Vec<_> = first_failure(entry, Phase::Call)
        .into_iter()
        .chain(outside.filter_map(|test| first_failure(test, Phase::Teardown)))
        .collect();
    if !problems.is_empty() {
        return Some(Report {
            problems,
            ..Report::with_status(Status::Failed, "")
        });
    }
    Some(if entry["result"] == "SKIPPED" {
        Report::with_status(Status::Skipped, "skipped")
    } else if entry["status"] == "NOTRUN" {
        Report::with_status(Status::Skipped, "disabled")
    } else {
        Report::with_status(Status::Passed, "")
    })
}

fn first_failure(entry: &Value, phase: Phase) -> Option<Problem> {
    let failure = entry["failures"][0]["failure"].as_str()?;
    let (_, message) = failure.split_once('\n').unwrap_or(("", failure));
    Some(Problem {
        detail: failure.into(),
        ..Problem::new(phase, text::single_spaced(message))
    })
}
