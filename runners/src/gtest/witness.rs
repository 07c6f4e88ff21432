//! Judges the one test of a process that prints nothing that we can follow, by its JSON report.

use camino::Utf8PathBuf;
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

    fn entry(&self) -> Option<Value> {
        let report: Value = serde_json::from_slice(&std::fs::read(self.file()).ok()?).ok()?;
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
        tests
            .find(|test| name_of(test).as_deref() == Some(&*self.name))
            .cloned()
    }
}

impl Witness for JsonWitness {
    fn testify(
        &mut self,
        termination: &Termination,
        _output: &mut String,
        _events: &mut Vec<Event>,
    ) -> Testimony {
        let (Some(entry), Some(code)) = (self.entry(), termination.code()) else {
            return Testimony::Unfinished;
        };
        if let Some(failure) = entry["failures"][0]["failure"].as_str() {
            let (_, message) = failure.split_once('\n').unwrap_or(("", failure));
            let problem = Problem {
                detail: failure.into(),
                ..Problem::new(Phase::Call, text::single_spaced(message))
            };
            return Report::failed(problem).into();
        }
        match entry["result"].as_str() {
            Some("SKIPPED") if code == 0 => Report::with_status(Status::Skipped, "skipped").into(),
            _ if code == 0 && entry["status"] == "NOTRUN" => {
                Report::with_status(Status::Skipped, "disabled").into()
            }
            _ => Testimony::ByStatus,
        }
    }
}
