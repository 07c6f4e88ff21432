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
    let report: Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    let suites = report["testsuites"].as_array()?;
    let mut tests = suites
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
    let entry = tests.find(|test| name_of(test).as_deref() == Some(name))?;
    if let Some(failure) = entry["failures"][0]["failure"].as_str() {
        let (_, message) = failure.split_once('\n').unwrap_or(("", failure));
        return Some(Report::failed(Problem {
            detail: failure.into(),
            ..Problem::new(Phase::Call, text::single_spaced(message))
        }));
    }
    Some(if entry["result"] == "SKIPPED" {
        Report::with_status(Status::Skipped, "skipped")
    } else if entry["status"] == "NOTRUN" {
        Report::with_status(Status::Skipped, "disabled")
    } else {
        Report::with_status(Status::Passed, "")
    })
}
