//! The cargo runner. Each test target is a unit, named by its source file. All are built once, and
//! then run directly. `follow` is for a nextest line, in which nextest runs them itself.

mod building;
pub(crate) mod follow;
mod reading;
mod running;

use anyhow::Result;
use camino::Utf8Path;
use futures_util::future::LocalBoxFuture;
use shardwatch_reports::record::Note;

use self::building::{prepare, targets};
use self::reading::invocation::{self, Invocation};
use self::reading::{nextest, options};
use crate::api::{
    Detected, Following, Framework, Inquiry, LaneDefaults, Preparation, Prepared, Reading, Suite,
};
use crate::command_line::line::{self, Line};
use crate::model::UnitId;
use crate::paths::files;

pub(crate) struct Cargo;

/// A manifest in one of the project's own folders, such as `rust/Cargo.toml`.
fn manifest_below(root: &Utf8Path) -> Option<String> {
    let found = files::search(root, "*/Cargo.toml").ok()?;
    found.files.into_iter().min()
}

/// Whether any Rust file may hold a test or a doctest.
fn mentions_tests(root: &Utf8Path) -> bool {
    let may_hold_one = |file: &String| {
        let text = std::fs::read_to_string(root.join(file)).unwrap_or_default();
        file.contains("tests/")
            || ["test", "```", "include_str!"]
                .iter()
                .any(|mark| text.contains(mark))
    };
    files::search(root, "**/*.rs").map_or(true, |found| found.files.iter().any(may_hold_one))
}

impl Framework for Cargo {
    fn name(&self) -> &'static str {
        "cargo"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        let lacks_test =
            !suite.command.is_empty() && invocation::subcommand(&suite.command).is_none();
        let advice = "the cargo runner needs a `command` such as [\"cargo\", \"test\"]";
        suite
            .mistake_for_fixed_command()
            .or(lacks_test.then_some(advice))
    }

    fn is_project(&self, folder: &Utf8Path) -> bool {
        folder.join("Cargo.toml").is_file()
    }

    fn may_have_tests_in(&self, folder: &Utf8Path) -> bool {
        self.is_project(folder) || manifest_below(folder).is_some()
    }

    fn detect(&self, inquiry: &Inquiry<'_>, has_rival: bool) -> Result<Option<Detected>> {
        // A folder that only holds projects is none itself.
        if !has_rival && !self.is_project(&inquiry.suite.root) {
            return Ok(None);
        }
        let root = inquiry.suite.root.clone();
        let search = move || Ok(mentions_tests(&root));
        // A Python package's Rust half often has no tests of its own.
        if has_rival && !inquiry.search(search)? {
            return Ok(None);
        }
        let mut suite = inquiry.suite.clone();
        suite.command = vec!["cargo".into(), "test".into()];
        if !self.is_project(&suite.root) {
            let option = manifest_below(&suite.root).map(|path| format!("--manifest-path={path}"));
            suite.command.extend(option);
        }
        let include = inquiry.wait_for(targets::default_patterns(inquiry.host, &suite))?;
        Ok(Some(Detected::new(suite.command, include)))
    }

    fn lane_defaults(&self, inquiry: &Inquiry<'_>) -> Result<LaneDefaults> {
        let suite = inquiry.suite;
        let mut defaults = match Invocation::of(suite).nextest {
            Some(nextest) => nextest.lane_defaults(suite)?,
            None => LaneDefaults::default(),
        };
        if suite.include.is_empty() {
            let finding = targets::default_patterns(inquiry.host, suite);
            defaults.include = inquiry.wait_for(finding)?;
        }
        Ok(defaults)
    }

    fn following(&self, inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
        follow::following(inquiry, line)
    }

    fn read_line(&self, inquiry: &Inquiry<'_>, mut line: Line) -> Result<Option<Reading>> {
        line.command =
            invocation::without_alias(&inquiry.suite.started_by(&line.command, &line.variables));
        let mut words = line.command.clone();
        let Some(position) = invocation::position_of_cargo(&words).filter(|position| {
            line::suits_each_test(&words[..*position])
                && invocation::runs_test_targets(&words[*position..])
        }) else {
            return Ok(None);
        };
        let command = [line.adapt_wrappers(position), words.split_off(position)].concat();
        let whole = inquiry.suite.started_by(&command, &line.variables);
        let include = inquiry.wait_for(targets::default_patterns(inquiry.host, &whole))?;
        let detected = Detected::new(command, include);
        // The tests of one target may take turns at something through a lock in their process.
        let mut reading = Reading::serial(detected, line);
        if let Some(nextest) = Invocation::of(&whole).nextest {
            nextest.apply_to(&mut reading, &whole)?;
        }
        Ok(Some(reading))
    }

    fn units(
        &self,
        inquiry: &Inquiry<'_>,
        files: Vec<UnitId>,
        notes: &mut Vec<Note>,
    ) -> Result<Vec<UnitId>> {
        inquiry.wait_for(targets::targets_among(
            inquiry.host,
            inquiry.suite,
            files,
            notes,
        ))
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        let invocation = Invocation::of(suite);
        let mut phrases = options::BUILD.selection(&invocation.flags);
        phrases.extend(options::LIBTEST.selection(&[&invocation.arguments, arguments].concat()));
        phrases.extend(
            invocation
                .nextest
                .iter()
                .flat_map(|nextest| nextest.selecting.clone()),
        );
        phrases
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(prepare::prepare(preparation))
    }
}
