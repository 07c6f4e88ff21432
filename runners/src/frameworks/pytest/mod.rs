//! The pytest runner. A worker is one pytest session, driven a test at a time by the plugin in
//! `shardwatch_pytest`.

pub(crate) mod collection;
pub(crate) mod protocol;
pub(crate) mod run;
mod runner;
pub(crate) mod setup;
pub(crate) mod worker;

pub use self::setup::named::usual_test_files;
use anyhow::{Context, Result};
use camino::Utf8Path;
use futures_util::future::LocalBoxFuture;
use shardwatch_reports::record::test_id;

use self::setup::{detect, following, line, options};
use crate::api::{
    Detected, Following, Framework, Inquiry, LaneDefaults, Preparation, Prepared, Reading, Suite,
};
use crate::command_line::line::Line;
use crate::paths::files;

pub(crate) struct Pytest;

impl Framework for Pytest {
    fn name(&self) -> &'static str {
        "pytest"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        suite.mistake_for_fixed_command()
    }

    fn is_project(&self, folder: &Utf8Path) -> bool {
        let names = [
            "pytest.toml",
            ".pytest.toml",
            "pytest.ini",
            ".pytest.ini",
            "pyproject.toml",
            "tox.ini",
            "setup.cfg",
            "setup.py",
        ];
        names.iter().any(|name| folder.join(name).is_file())
    }

    fn may_have_tests_in(&self, folder: &Utf8Path) -> bool {
        let has_test_files = || {
            let found = files::search(folder, "**/{test_*,*_test}.py");
            found.is_ok_and(|found| !found.files.is_empty())
        };
        self.is_project(folder) || has_test_files()
    }

    fn detect(&self, inquiry: &Inquiry<'_>, has_rival: bool) -> Result<Option<Detected>> {
        detect::detect(inquiry, has_rival)
    }

    fn lane_defaults(&self, inquiry: &Inquiry<'_>) -> Result<LaneDefaults> {
        let mut defaults = LaneDefaults::default();
        if inquiry.suite.include.is_empty() {
            let detected = detect::detect(inquiry, false)?
                .with_context(|| format!("{}: pytest finds no test file", inquiry.suite.origin))?;
            defaults.include = detected.include;
            defaults.exclude = detected.exclude.unwrap_or_default();
        }
        Ok(defaults)
    }

    fn following(&self, inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
        following::of(inquiry, line)
    }

    fn read_line(&self, inquiry: &Inquiry<'_>, line: Line) -> Result<Option<Reading>> {
        line::read(inquiry, line)
    }

    fn has_warm_workers(&self) -> bool {
        true
    }

    fn follows_ranks(&self) -> bool {
        true
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        let mut phrases = options::selecting_arguments(&suite.spec(&suite.command), arguments);
        // The files that a line selects are in the plan, and the tests that it names are not.
        for (unit, names) in suite.line.iter().flat_map(|line| &line.tests) {
            phrases.extend(names.iter().map(|name| test_id(unit, Some(name))));
        }
        phrases
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(async move {
            line::check_launcher(&preparation.suite.command)?;
            let runner = run::shared::PytestController::new(preparation)?;
            Ok(Prepared::with_notes(runner, Vec::new()))
        })
    }
}
