//! The CTest runner. In a lane, ctest only lists the tests. Each is a unit, which is run and judged
//! as ctest would. `follow` is for a line, in which ctest does all that itself.

mod dependencies;
mod detect;
mod environment;
pub(crate) mod follow;
mod invocation;
pub(crate) mod judge;
mod launcher;
mod listing;
mod patterns;
mod presets;
mod project;
mod resources;

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use futures_util::future::LocalBoxFuture;
use globset::Glob;
use shardwatch_reports::record::Note;

use self::invocation::Invocation;
use crate::api::{
    Detected, Following, Framework, Inquiry, LaneDefaults, Preparation, Prepared, Reading, Suite,
    Workers,
};
use crate::command_line::line::{self, Line};
use crate::model::UnitId;
use crate::paths::globs::Globs;

pub(crate) struct CTest;

impl Framework for CTest {
    fn name(&self) -> &'static str {
        "ctest"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        if suite.seeds.is_some() {
            Some("`seeds` needs runner = \"command\"")
        } else if invocation::position_of_ctest(&suite.command).is_none() {
            Some(
                "the ctest runner needs a `command` such as [\"ctest\", \"--test-dir\", \"build\"]",
            )
        } else {
            None
        }
    }

    fn has_divisible_units(&self) -> bool {
        false
    }

    fn has_files(&self) -> bool {
        false
    }

    fn is_project(&self, folder: &Utf8Path) -> bool {
        !detect::build_folders(folder).is_empty()
    }

    fn detect(&self, inquiry: &Inquiry<'_>, _has_rival: bool) -> Result<Option<Detected>> {
        detect::command(&inquiry.suite.root).map(|command| Some(Detected::new(command, Vec::new())))
    }

    fn lane_defaults(&self, inquiry: &Inquiry<'_>) -> Result<LaneDefaults> {
        Ok(LaneDefaults {
            retries: Invocation::of(inquiry.suite, &[])?.retries,
            ..LaneDefaults::default()
        })
    }

    fn following(&self, inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
        follow::following(inquiry, line)
    }

    fn read_line(&self, inquiry: &Inquiry<'_>, mut line: Line) -> Result<Option<Reading>> {
        let mut words = line.command.clone();
        let Some(position) = invocation::position_of_ctest(&words) else {
            return Ok(None);
        };
        let own_words = words.split_off(position);
        if invocation::does_more_than_test(&own_words) || !line::suits_each_test(&words) {
            return Ok(None);
        }
        let command = [line.adapt_wrappers(position), own_words].concat();
        let whole = inquiry.suite.started_by(&command, &line.variables);
        let invocation = Invocation::of(&whole, &[])?;
        if project::file_with_own_steps(&invocation.build_folder).is_some() {
            return Ok(None);
        }
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = Workers {
            count: match invocation.jobs {
                Some(0) => cores,
                jobs => jobs.unwrap_or(1),
            },
            is_automatic: invocation.jobs == Some(0),
            share_files: false,
        };
        Ok(Some(Reading {
            detected: Detected::new(command, Vec::new()),
            workers: Some(workers),
            isolation: None,
            retries: invocation.retries,
            line: Line {
                junit: invocation.junit,
                ..line
            },
        }))
    }

    /// `include` and `exclude` are patterns for the tests' names.
    fn units(
        &self,
        inquiry: &Inquiry<'_>,
        _files: Vec<UnitId>,
        _notes: &mut Vec<Note>,
    ) -> Result<Vec<UnitId>> {
        let suite = inquiry.suite;
        let invocation = Invocation::of(suite, &[])?;
        if let Some(file) = project::file_with_own_steps(&invocation.build_folder) {
            bail!(
                "{}: {file} has ctest run commands around the tests or set their variables, which only ctest can do; use fixtures and ENVIRONMENT, or runner = \"command\"",
                suite.origin
            );
        }
        let asking = listing::ask(inquiry.host, suite, &invocation, &inquiry.host.cancelled);
        let tests = inquiry.wait_for(asking)?;
        let place = &suite.origin;
        ensure!(
            !tests.is_empty(),
            "{place}: ctest finds no test in {}",
            invocation.build_folder
        );
        let include = name_patterns(&suite.include)?;
        let exclude = name_patterns(&suite.exclude)?;
        let mut units: Vec<_> = tests.into_iter().map(|(unit, _)| unit).collect();
        for pattern in &suite.include {
            let alone = name_patterns(std::slice::from_ref(pattern))?;
            ensure!(
                units.iter().any(|unit| alone.is_match(unit)),
                "{place}: include `{pattern}` matches the name of no test that ctest lists"
            );
        }
        units.retain(|unit| {
            (suite.include.is_empty() || include.is_match(unit)) && !exclude.is_match(unit)
        });
        ensure!(
            !units.is_empty(),
            "{place}: `exclude` leaves nothing to run"
        );
        Ok(units)
    }

    /// What the lane's own command selects is in the plan.
    fn selecting_arguments(&self, _suite: &Suite, arguments: &[String]) -> Vec<String> {
        invocation::OPTIONS.selection(arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(launcher::prepare(preparation))
    }
}

fn name_patterns(patterns: &[String]) -> Result<Globs> {
    let globs: Result<Vec<_>, _> = patterns.iter().map(|pattern| Glob::new(pattern)).collect();
    Globs::new(globs?)
}
