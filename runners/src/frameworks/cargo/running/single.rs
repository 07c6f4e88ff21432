//! Runs one test in a process of its own, as nextest does, and judges it by its summary and status.
//!
//! This needs nothing of a harness but `--exact`, so it serves libtest-mimic and any like it.

use std::sync::LazyLock;

use regex::Regex;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Spec, Termination};

use super::libtest;
use crate::api::Event;
use crate::model::{Report, Status, TestName, UnitId};
use crate::output::tracebacks;
use crate::support::batch::Launch;
use crate::support::single_process::{self, ExitJudge, ExitVerdict, Program};

pub(crate) fn run(
    command: Spec,
    arguments: &[String],
    unit: &UnitId,
    name: &TestName,
    output: Capture,
) -> Launch {
    let command = command
        .args(["--exact", name, "--nocapture"])
        .args(libtest::kept_flags(arguments));
    single_process::launch_with(
        Summary { unit: unit.clone() },
        command,
        unit,
        Program::OfTheUnit,
        output,
    )
}

struct Summary {
    unit: UnitId,
}

impl ExitJudge for Summary {
    fn judge(
        &mut self,
        termination: &Termination,
        output: &mut String,
        _events: &mut Vec<Event>,
    ) -> ExitVerdict {
        static BEGINNING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?m)^running [0-9]+ tests?$").expect("a fixed pattern"));
        static SUMMARY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?m)^test result: \w+\. ([0-9]+) passed; ([0-9]+) failed; ([0-9]+) ignored; ([0-9]+) measured.*$").expect("a fixed pattern")
        });
        let printed = text::plain(output).into_owned();
        let Some(summary) = SUMMARY.captures_iter(&printed).last() else {
            return if BEGINNING.is_match(&printed) {
                ExitVerdict::Unfinished
            } else {
                ExitVerdict::ByStatus
            };
        };
        let [has_passed, has_failed, was_ignored, was_measured] =
            summary.extract().1.map(|count| count != "0");
        let own_output = &printed[..summary.get_match().start()];
        let report = match termination.code() {
            Some(_) if has_failed => {
                Report::failed(tracebacks::failure(own_output, &self.unit, || {
                    complaint(own_output)
                }))
            }
            Some(0) if has_passed || was_measured => Report::with_status(Status::Passed, ""),
            Some(0) if was_ignored => {
                let reason = own_output
                    .split_once("... ignored, ")
                    .and_then(|(_, rest)| rest.lines().next());
                Report::with_status(Status::Skipped, reason.unwrap_or("ignored"))
            }
            Some(0) => Report::with_status(
                Status::NotRun,
                "the executable lists it, and does not run it by that name",
            ),
            _ => return ExitVerdict::ByStatus,
        };
        if !has_failed
            && is_only_the_harness(own_output)
            && printed[summary.get_match().end()..].trim().is_empty()
        {
            output.clear();
        }
        report.into()
    }
}

/// What a test that failed without a panic has given as its reason.
pub(crate) fn complaint(output: &str) -> String {
    let heading = |line: &&str| line.starts_with("---- ") && line.ends_with(" ----");
    let below_heading = output.lines().skip_while(|line| !heading(line)).nth(1);
    let returned = output
        .lines()
        .find_map(|line| line.find("Error: ").map(|at| &line[at..]));
    below_heading
        .filter(|line| !line.is_empty())
        .or(returned)
        .unwrap_or("failed")
        .into()
}

fn is_only_the_harness(output: &str) -> bool {
    let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
    matches!(lines[..], [_, verdict] if verdict.ends_with("... ok") || verdict.contains("... ignored"))
}
