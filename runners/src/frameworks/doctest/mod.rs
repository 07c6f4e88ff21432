//! The doctest runner. Each executable is a unit.
//!
//! Tests are asked for by their numbers, since names may repeat and may hold wildcards.

mod listing;
mod options;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use shardwatch_watchdog::Spec;

use self::listing::Listing;
use self::options::Arguments;
use crate::api::{
    Event, Framework, Inquiry, Preparation, Prepared, Reading, Scope, Suite, WorkerSetting,
};
use crate::command_line::line::Line;
use crate::model::{Absence, Report, Status, UnitId};
use crate::support::batch::{Batches, Launch, Launcher, RunArguments};
use crate::support::executable::{self, Executables};
use crate::support::single_process::ByStatusAlone;
use crate::support::test_cases::Identity;
use crate::support::xml::{self, Dialect, Told, XmlUse};

/// Texts in a program that has doctest, or has it as a shared library.
const MARKS: &[&str] = &["dt-list-test-cases", "_ZN7doctest6detail7regTest"];

const DIALECT: Dialect = Dialect {
    verdict: ("OverallResultsAsserts", "test_case_success"),
    summary: "OverallResultsTestCases",
    must_fail: |tag| tag.get("should_fail") == "true",
    is_failing_status: |status| status == 1,
};

pub(crate) struct Doctest;

impl Framework for Doctest {
    fn name(&self) -> &'static str {
        "doctest"
    }

    fn has_own_console(&self) -> bool {
        true
    }

    fn read_line(&self, inquiry: &Inquiry<'_>, line: Line) -> Result<Option<Reading>> {
        executable::read_line(inquiry, line, MARKS, |words| {
            let arguments = Arguments::read(words)?;
            Ok(arguments.file_of("junit").map(str::to_owned))
        })
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        options::filters(Executables::of(suite, arguments).arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(async move {
            let executables = Executables::of(preparation.suite, preparation.arguments);
            let mut arguments = Arguments::read(executables.arguments.clone())?;
            let is_line = preparation.suite.line.is_some();
            let mut notes = Vec::new();
            if let Some(file) = arguments.report.take_if(|_| !is_line) {
                notes.push(executable::note_on_report(&file));
            }
            if !is_line || preparation.scope == Scope::Trial {
                arguments.reporters.clear();
                arguments.report = None;
            }
            if arguments.abort_after.take_if(|_| !is_line).is_some() {
                notes.push("doctest's --abort-after has no effect; use --fail-fast".into());
            }
            let launcher = DoctestLauncher {
                executables,
                arguments: arguments.into(),
                listings: Rc::default(),
            };
            Ok(Prepared::with_notes(Batches::new(launcher), notes))
        })
    }
}

struct DoctestLauncher {
    executables: Executables,
    arguments: Rc<Arguments>,
    listings: Rc<RefCell<HashMap<UnitId, Listing>>>,
}

impl DoctestLauncher {
    /// doctest's reporters share one stream, which must be the one that we read. So only those that
    /// print can be kept.
    fn launch(
        &self,
        spec: Spec,
        tests: Vec<(usize, Identity)>,
        is_whole_line: bool,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let arguments = &self.arguments;
        let mut reporters = vec!["xml"];
        let mut xml_use = XmlUse::None;
        let mut notes = Vec::new();
        match &arguments.report {
            None if arguments.reporters.iter().any(|name| name == "xml") => {
                xml_use = XmlUse::Console;
            }
            None => reporters.extend(arguments.reporters.iter().map(String::as_str)),
            Some(file) if is_whole_line && arguments.file_of("xml").is_some() => {
                xml_use = self.executables.xml_file(file)?;
            }
            Some(_) if arguments.file_of("junit").is_some() => {}
            Some(file) => notes.push(Event::note(executable::note_on_report(file))),
        }
        let launch = xml::launch(
            spec.args([format!("--dt-reporters={}", reporters.join(","))]),
            &DIALECT,
            Told {
                tests,
                may_match_others: false,
                is_captured_text_printed: false,
                xml_use,
            },
            setting.capture(),
            None,
        );
        Ok(Launch {
            events: notes,
            ..launch
        })
    }
}

impl Launcher for DoctestLauncher {
    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        self.executables.absence(unit)
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let has_own_reporter = self
            .listings
            .borrow()
            .get(unit)
            .is_some_and(|listing| listing.has_own_reporter);
        let mut spec = self
            .executables
            .spec(unit, setting)
            .args(&self.arguments.kept)
            .args(["--dt-list-test-cases", "--dt-no-colors"]);
        if !has_own_reporter {
            spec = spec.args(["--dt-reporters=xml", "--dt-no-skip"]);
        }
        let listings = self.listings.clone();
        let unit = unit.clone();
        let arguments = self.arguments.clone();
        let read = move |printed: &str| {
            let mut listings = listings.borrow_mut();
            let listing = listings.entry(unit.clone()).or_default();
            listing.read(printed, &arguments)
        };
        Ok(crate::support::listing::launch(spec, read))
    }

    fn most_failures(&self) -> Option<usize> {
        self.arguments.abort_after
    }

    fn settled(&self, batch: &RunArguments<'_>) -> Vec<(usize, Report)> {
        let listings = self.listings.borrow();
        let skipped = batch
            .names()
            .filter(|(_, name)| !listings[batch.unit].tests.contains_key(*name));
        let skip = || Report::with_status(Status::Skipped, "it has doctest::skip");
        skipped.map(|(position, _)| (position, skip())).collect()
    }

    /// Runs the first tests whose numbers follow one another.
    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let listings = self.listings.borrow();
        let listing = &listings[batch.unit];
        let mut told = Vec::new();
        let mut first = None;
        for (position, name) in batch.names() {
            let (number, identity) = &listing.tests[name];
            let follows = *first.get_or_insert(*number) + told.len() == *number;
            if !follows || (listing.has_own_reporter && !told.is_empty()) {
                break;
            }
            told.push((position, identity.clone()));
        }
        let first = first.unwrap_or(1);
        let range = [
            format!("--dt-first={first}"),
            format!("--dt-last={}", first + told.len() - 1),
        ];
        let abort_after = self.arguments.abort_after;
        let spec = self
            .executables
            .spec(batch.unit, setting)
            .args(&self.arguments.kept)
            // In a diagnostic run it would take the tracing for a debugger, and stop at a failure.
            .args(["--dt-no-breaks"])
            .args(abort_after.map(|count| format!("--dt-abort-after={count}")))
            .args(range);
        if !listing.has_own_reporter {
            let is_whole_line = told.len() == listing.tests.len();
            return self.launch(spec, told, is_whole_line, setting);
        }
        Ok(executable::launch_alone(
            ByStatusAlone,
            spec,
            batch.unit,
            setting,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::cuts::{Recording, xml_results};

    #[test]
    fn a_run_can_be_cut_anywhere() {
        let recording = Recording {
            output: include_str!("../../../tests/recorded/doctest-output.txt"),
            messages: "",
            exit_status: 1,
        };
        let statuses = xml_results(
            &recording,
            &DIALECT,
            &["adds, <a>", "throws", "known", "mended"],
        );
        assert_eq!(
            statuses,
            [
                Status::Failed,
                Status::Failed,
                Status::Xfailed,
                Status::StrictXpassed
            ]
        );
    }
}
