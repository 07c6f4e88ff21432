//! The runner for any harness that can list its tests, run given ones, and print each result on a
//! line. All its tests are one unit.

mod follower;
mod harness;
mod known;
mod launcher;
mod lines;
mod listing;
mod logs;
mod presets;

use std::rc::Rc;

use anyhow::{Result, bail};
use futures_util::future::LocalBoxFuture;
use shardwatch_reports::record::Note;

use self::harness::{Harness, Mistake};
use self::known::Known;
use self::launcher::CustomLauncher;
use crate::api::{Detected, Framework, Inquiry, OnlyUnit, Preparation, Prepared, Reading, Suite};
use crate::command_line::arguments::Options;
use crate::command_line::line::Line;
use crate::model::UnitId;
use crate::support::batch::Batches;

pub(crate) struct Custom;

fn harness_of(suite: &Suite) -> Result<Harness> {
    Harness::of(suite).map_err(|mistake| {
        suite.cannot_honour(match mistake {
            Mistake::InKeys(mistake) => mistake.into(),
            Mistake::InCommand(asked) => format!("its preset cannot follow {asked}"),
        })
    })
}

impl Framework for Custom {
    fn name(&self) -> &'static str {
        "custom"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        if !suite.include.is_empty() || !suite.exclude.is_empty() || suite.seeds.is_some() {
            return Some(
                "`include`, `exclude` and `seeds` mean nothing to it; `list` has its tests",
            );
        }
        match Harness::of(suite) {
            Err(Mistake::InKeys(mistake)) => Some(mistake),
            _ => None,
        }
    }

    /// A line that asks a known harness for other work than its tests is left to be one test.
    fn read_line(&self, _inquiry: &Inquiry<'_>, mut line: Line) -> Result<Option<Reading>> {
        let Some((preset, position)) = presets::in_line(&line.command) else {
            return Ok(None);
        };
        let invocation = match presets::take_apart(preset, &line.command) {
            Ok(invocation) => invocation,
            // These harnesses exit 0 after a failure, or when they have run nothing.
            Err(declined) if declined.runs_tests => bail!(
                "{}'s results cannot be followed with {}; leave that out, \
                 or put the line in a script to have it judged by its exit status alone",
                presets::name_of(preset),
                declined.asked
            ),
            Err(_) => return Ok(None),
        };
        let own_words = line.command[position..].to_vec();
        let command = [line.adapt_wrappers(position), own_words].concat();
        Ok(Some(Reading {
            retries: invocation.retries,
            ..Reading::serial(Detected::new(command, Vec::new()), line)
        }))
    }

    fn has_files(&self) -> bool {
        false
    }

    fn only_unit(&self, suite: &Suite) -> Option<OnlyUnit> {
        let is_partial = Harness::of(suite).is_ok_and(|harness| harness.list_is_partial);
        Some(match is_partial {
            true => OnlyUnit::KeptTogether,
            false => OnlyUnit::SharedOut,
        })
    }

    fn units(
        &self,
        inquiry: &Inquiry<'_>,
        _: Vec<UnitId>,
        _: &mut Vec<Note>,
    ) -> Result<Vec<UnitId>> {
        Ok(vec![harness_of(inquiry.suite)?.unit().into()])
    }

    /// Shards also compare what they have listed.
    fn selecting_arguments(&self, _suite: &Suite, arguments: &[String]) -> Vec<String> {
        Options::UNKNOWN.selection(arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(async move {
            let suite = Suite {
                arguments: preparation.arguments.to_vec(),
                ..preparation.suite.clone()
            };
            let harness = harness_of(&suite)?;
            let unwritten = harness.invocation.unwritten.as_ref();
            let note =
                unwritten.map(|path| format!("{path} is not written; see the report folder"));
            let launcher = CustomLauncher {
                suite,
                known: Rc::new(Known::new(harness)),
            };
            Ok(Prepared::with_notes(
                Batches::new(launcher),
                Vec::from_iter(note),
            ))
        })
    }
}
