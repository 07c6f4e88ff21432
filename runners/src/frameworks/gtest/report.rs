//! Reads the report that GoogleTest writes after its last test, be that JSON or XML.

use std::collections::HashMap;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use crate::api::ProcessFolder;
use crate::model::{Problem, Report, Status};

/// The name of the report in a process's folder.
const REPORT: &str = "report.json";

/// Where a process is told to write its report.
pub(crate) enum ReportFile {
    Ours(ProcessFolder),
    /// The line has asked for one, and GoogleTest writes no second. This has the flag and the file.
    Users(String, Utf8PathBuf),
}

impl ReportFile {
    pub(super) fn flag(&self) -> String {
        match self {
            Self::Ours(folder) => format!("--gtest_output=json:{}", folder.file(REPORT)),
            Self::Users(flag, _) => flag.clone(),
        }
    }

    pub(super) fn read(&self) -> Option<HashMap<String, Report>> {
        match self {
            Self::Ours(folder) => read(&folder.file(REPORT)),
            Self::Users(_, path) => read(path),
        }
    }
}

/// What a report has of one test.
struct Entry {
    suite: String,
    /// A failure outside the tests, if it is there at all, is a test with no name.
    name: String,
    first_failure: Option<String>,
    status: String,
    result: String,
    timestamp: String,
}

/// What the `file` says of each test, by name.
pub(super) fn read(file: &Utf8Path) -> Option<HashMap<String, Report>> {
    let bytes = std::fs::read(file).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let entries = of_json(&text).or_else(|| of_xml(&text))?;
    let unnamed = entries.iter().filter(|entry| entry.name.is_empty());
    let outside: Vec<_> = unnamed
        .filter_map(|entry| entry.problem(Phase::Teardown))
        .collect();
    let named = |entry: &Entry| {
        let name = format!("{}.{}", entry.suite, entry.name);
        (name, entry.report(&outside))
    };
    Some(entries.iter().map(named).collect())
}

fn of_json(text: &str) -> Option<Vec<Entry>> {
    // GoogleTest 1.12 leaves out the comma before a global environment's failure.
    let report: Value = serde_json::from_str(&text.replace("\n    }    {\n", "},{")).ok()?;
    let suites = report["testsuites"].as_array()?.iter();
    let tests = suites.filter_map(|suite| suite["testsuite"].as_array());
    let entry = |test: &Value| {
        let field = |name: &str| test[name].as_str().unwrap_or_default().to_owned();
        Entry {
            suite: field("classname"),
            name: field("name"),
            first_failure: test["failures"][0]["failure"].as_str().map(String::from),
            status: field("status"),
            result: field("result"),
            timestamp: field("timestamp"),
        }
    };
    Some(tests.flatten().map(entry).collect())
}

fn of_xml(text: &str) -> Option<Vec<Entry>> {
    let document = roxmltree::Document::parse(text).ok()?;
    let entry = |test: roxmltree::Node<'_, '_>| {
        let field = |name: &str| test.attribute(name).unwrap_or_default().to_owned();
        let failure = test.children().find(|node| node.has_tag_name("failure"));
        Entry {
            suite: field("classname"),
            name: field("name"),
            first_failure: failure.map(|node| node.text().unwrap_or_default().to_owned()),
            status: field("status"),
            result: field("result"),
            timestamp: field("timestamp"),
        }
    };
    let nodes = document.descendants();
    let tests = nodes.filter(|node| node.has_tag_name("testcase"));
    Some(tests.map(entry).collect())
}

impl Entry {
    fn report(&self, failures_outside: &[Problem]) -> Report {
        let mut problems = Vec::from_iter(self.problem(Phase::Call));
        problems.extend_from_slice(failures_outside);
        if !problems.is_empty() {
            Report {
                problems,
                ..Report::with_status(Status::Failed, "")
            }
        } else if self.result.eq_ignore_ascii_case("skipped") {
            Report::with_status(Status::Skipped, "skipped")
        } else if self.status.eq_ignore_ascii_case("notrun") {
            Report::with_status(Status::Skipped, "disabled")
        } else if self.has_never_started() {
            Report::with_status(
                Status::NotRun,
                "a global environment has kept it from running",
            )
        } else {
            Report::with_status(Status::Passed, "")
        }
    }

    /// The report calls such a test completed, and only its time of start gives it away.
    fn has_never_started(&self) -> bool {
        self.timestamp.starts_with("1970-01-01") || self.timestamp.starts_with("1969-12-31")
    }

    fn problem(&self, phase: Phase) -> Option<Problem> {
        let failure = self.first_failure.as_deref()?;
        let (_, message) = failure.split_once('\n').unwrap_or(("", failure));
        Some(Problem {
            detail: failure.into(),
            ..Problem::new(phase, text::single_spaced(message))
        })
    }
}
