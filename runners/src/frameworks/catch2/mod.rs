//! The Catch2 runner, for versions 2 and 3. Each executable is a unit.

mod console;
mod listing;
mod options;
mod own_reporter;
mod reporting;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Spec};

use self::listing::{Listing, MUST_FAIL, Way};
use self::options::Arguments;
use self::own_reporter::StatusJudge;
use self::reporting::Reporting;
use crate::api::{
    Event, Framework, Inquiry, Preparation, Prepared, Reading, Scope, Suite, WorkerSetting,
};
use crate::command_line::line::{self, Line};
use crate::model::{Absence, UnitId};
use crate::support::batch::{Batches, Launch, Launcher, RunArguments};
use crate::support::executable::{self, Executables};
use crate::support::test_cases::Identity;
use crate::support::xml::{self, Dialect};

/// Texts in a program that has version 3, version 2, or either as a shared library.
const MARKS: &[&str] = &[
    "Catch2TestRun",
    "--list-test-names-only",
    "_ZN5Catch7AutoRegC",
];

const DIALECT: Dialect = Dialect {
    verdict: ("OverallResult", "success"),
    summary: "OverallResults",
    must_fail: |tag| tag.get("tags").contains(MUST_FAIL),
    // In older releases, the status is the number of failures.
    is_failing_status: |_| true,
};

pub(crate) struct Catch2;

impl Framework for Catch2 {
    fn name(&self) -> &'static str {
        "catch2"
    }

    fn has_own_console(&self) -> bool {
        true
    }

    fn read_line(&self, inquiry: &Inquiry<'_>, line: Line) -> Result<Option<Reading>> {
        executable::read_line(inquiry, line, MARKS, |words| {
            Ok(Arguments::read(words)?.junit)
        })
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        Arguments::read(Executables::of(suite, arguments).arguments)
            .map(|arguments| arguments.phrases())
            .unwrap_or_default()
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(async move {
            let executables = Executables::of(preparation.suite, preparation.arguments);
            let mut arguments = Arguments::read(executables.arguments.clone())?;
            let is_line = preparation.suite.line.is_some();
            let note_on_seed = |seed| format!("the tests' order is that of --rng-seed {seed}");
            let mut notes = Vec::from_iter(arguments.drawn_seed.map(note_on_seed));
            if !is_line {
                if let Some(gate) = arguments.gates.first() {
                    let complaint =
                        format!("Catch2's -w {gate} has no effect; remove it, and see min-tests");
                    return Err(preparation.suite.cannot_honour(complaint));
                }
                let files = arguments.reporters.iter();
                notes.extend(files.map(|(_, file)| executable::note_on_report(file)));
                if arguments.abort_after.take().is_some() {
                    notes.push("Catch2's --abort has no effect; use --fail-fast".into());
                }
            }
            if !is_line || preparation.scope == Scope::Trial {
                arguments.printers.clear();
                arguments.reporters.clear();
            }
            let launcher = Catch2Launcher {
                executables,
                arguments,
                is_line,
                listings: Rc::default(),
            };
            Ok(Prepared::with_notes(Batches::new(launcher), notes))
        })
    }
}

struct Catch2Launcher {
    executables: Executables,
    arguments: Arguments,
    is_line: bool,
    listings: Rc<RefCell<HashMap<UnitId, Listing>>>,
}

impl Catch2Launcher {
    /// Whether the console's two streams reach us as they were written, and tell of tests in an
    /// order that we can foresee.
    fn can_follow_console(&self, listing: &Listing, is_whole_unit: bool) -> bool {
        listing.way == Way::Xml
            && !listing.needs_xml.get()
            && (is_whole_unit || !listing.has_ambiguous_names)
            && line::passes_words_on(self.executables.wrapper())
    }

    /// Adds the reporters to `spec`, and follows what they print.
    fn follow(
        &self,
        spec: Spec,
        tests: Vec<(usize, Identity)>,
        is_whole_unit: bool,
        reporting: Reporting,
        listing: &Listing,
        output: Capture,
    ) -> Launch {
        if reporting.suits_the_console() && self.can_follow_console(listing, is_whole_unit) {
            let told = console::Told {
                tests,
                shortest_duration: self.arguments.shortest_duration,
            };
            let spec = spec.args(reporting.words_for_the_console());
            return console::launch(spec, told, output, listing.needs_xml.clone());
        }
        let spec = spec
            .args(reporting.words_for_xml())
            .args(self.arguments.words_for_durations());
        let told = xml::Told {
            tests,
            may_match_others: !is_whole_unit,
            is_captured_text_printed: reporting.has_console,
            xml_use: reporting.xml_use,
        };
        // A `main` that has let us choose the listing's reporter does not have one of its own.
        let has_own_reporter = (listing.way != Way::Xml).then(|| listing.has_own_reporter.clone());
        xml::launch(spec, &DIALECT, told, output, has_own_reporter)
    }
}

impl Launcher for Catch2Launcher {
    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        self.executables.absence(unit)
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let way = self.listings.borrow().get(unit).map(|listing| listing.way);
        let request = way.unwrap_or_default().arguments();
        let spec = self
            .executables
            .spec(unit, setting)
            .args(&self.arguments.common)
            .args(&self.arguments.selecting)
            .args(request.iter().copied());
        let listings = self.listings.clone();
        let unit = unit.clone();
        let read = move |printed: &str| {
            let mut listings = listings.borrow_mut();
            listings.entry(unit.clone()).or_default().read(printed)
        };
        Ok(crate::support::listing::launch_with_statuses(
            spec,
            listing::is_success,
            read,
        ))
    }

    fn most_failures(&self) -> Option<usize> {
        self.arguments.abort_after
    }

    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let listings = self.listings.borrow();
        let listing = &listings[batch.unit];
        if listing.has_own_reporter.get() && !listing.has_telling_status.get() {
            let mut spec = self.executables.spec(batch.unit, setting);
            if listing.way == Way::Version2 {
                // Only with this does version 2 fail if no test matches.
                spec = spec.args(["--warn", "NoTests"]);
            }
            return Ok(own_reporter::probe(
                spec.args(&self.arguments.common),
                setting.capture(),
                listing.has_telling_status.clone(),
            ));
        }
        let identities = batch
            .names_for_one_process()
            .filter_map(|(position, name)| Some((position, listing.tests.get(name)?.clone())));
        let most = if listing.has_own_reporter.get() {
            1
        } else {
            usize::MAX
        };
        let told: Vec<_> = identities.take(most).collect();
        let is_whole_unit = batch.is_whole_unit && !listing.has_own_reporter.get();
        let choice = if is_whole_unit {
            self.arguments.selecting.clone()
        } else {
            let names: Vec<_> = told.iter().map(|(_, test)| quoted(&test.name)).collect();
            choice_of(&names, setting)?
        };
        let is_whole_line = self.is_line && is_whole_unit && batch.is_all_there_is;
        let mut spec = self
            .executables
            .spec(batch.unit, setting)
            .args(&self.arguments.common)
            .args(choice);
        if let Some(count) = self.arguments.abort_after {
            spec = spec.args(["--abortx".into(), count.to_string()]);
        }
        for gate in self.arguments.gates.iter().filter(|_| is_whole_line) {
            spec = spec.args(["--warn", gate]);
        }
        if listing.has_own_reporter.get() {
            let exit_judge = StatusJudge {
                can_skip: listing.way != Way::Version2,
            };
            let spec = spec.args(self.arguments.words_for_durations());
            return Ok(executable::launch_alone(
                exit_judge, spec, batch.unit, setting,
            ));
        }
        if listing.way != Way::Version2 {
            // Otherwise a process whose tests all skip fails.
            spec = spec.args(["--allow-running-no-tests"]);
        }
        let mut reporting = Reporting::new(
            &self.arguments,
            &self.executables,
            listing.way,
            is_whole_line,
        )?;
        let notes = std::mem::take(&mut reporting.notes);
        let output = setting.capture();
        let mut launch = self.follow(spec, told, is_whole_unit, reporting, listing, output);
        launch.events.extend(notes.into_iter().map(Event::note));
        launch.writes_lines_junit = is_whole_line && listing.way != Way::Version2;
        Ok(launch)
    }
}

/// On Windows, arguments reach Catch2 in the system's code page, while its names are in UTF-8.
fn choice_of(names: &[String], setting: &WorkerSetting) -> Result<Vec<String>> {
    if names.iter().all(|name| name.is_ascii()) {
        return Ok(vec![names.join(",")]);
    }
    let file = setting
        .scratch
        .join(format!("catch2-{}.txt", text::short_hash(&names.join(","))));
    let lines = String::from_iter(names.iter().map(|name| format!("\"{name}\"\n")));
    std::fs::write(&file, lines).context("cannot write a temporary file")?;
    Ok(vec!["--input-file".into(), file.into()])
}

/// A name as a test specification. A `*` at either end stays a wildcard, and case is ignored.
fn quoted(name: &str) -> String {
    // Only in lower case does this prefix turn the name into its opposite.
    if let Some(rest) = name.strip_prefix("exclude:") {
        return quoted(&format!("Exclude:{rest}"));
    }
    let mut quoted = String::new();
    for (position, request) in name.char_indices() {
        let may_be_an_option = position == 0 && matches!(request, '-' | '/');
        if may_be_an_option || r#"\,[]"~"#.contains(request) {
            quoted.push('\\');
        }
        quoted.push(request);
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Status;
    use crate::support::cuts::{Recording, xml_results};

    #[test]
    fn a_run_can_be_cut_anywhere() {
        let recording = Recording {
            output: include_str!("../../../tests/recorded/catch2-output.txt"),
            messages: "",
            exit_status: 1,
        };
        let statuses = xml_results(
            &recording,
            &DIALECT,
            &[
                "adds, with [odd] * <a>",
                "throws",
                "skips",
                "partly",
                "known",
                "mended",
            ],
        );
        assert_eq!(
            statuses,
            [
                Status::Failed,
                Status::Failed,
                Status::Skipped,
                Status::Passed,
                Status::Xfailed,
                Status::StrictXpassed
            ]
        );
    }
}
