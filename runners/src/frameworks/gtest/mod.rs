//! The GoogleTest runner: each executable is a unit, followed through the lines that it prints.

mod following;
mod launcher;
mod listing;
mod names;
mod options;
pub(crate) mod outside;
mod ranks;
mod report;
mod typed;

use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;
use shardwatch_watchdog::Spec;

use self::launcher::{GoogleTestLauncher, RankCount};
use self::typed::{OwnReport, Typed};
use crate::api::{Framework, Inquiry, Preparation, Prepared, Reading, Scope, Suite};
use crate::command_line::launchers;
use crate::command_line::line::Line;
use crate::command_line::words::{self, program_name};
use crate::support::batch::Batches;
use crate::support::executable::{self, Executables};

/// Texts in a program that has GoogleTest, or has it as a shared library.
pub(crate) const MARKS: &[&str] = &[
    "GTEST_SHARD_STATUS_FILE",
    "_ZN7testing8internal23MakeAndRegisterTestInfo",
];

pub(crate) struct GoogleTest;

impl Framework for GoogleTest {
    fn name(&self) -> &'static str {
        "gtest"
    }

    fn read_line(&self, inquiry: &Inquiry<'_>, line: Line) -> Result<Option<Reading>> {
        let is_launcher = |word: &str| launchers::is_launcher(word) || program_name(word) == "srun";
        let Some(mut reading) = executable::read_line_behind(inquiry, line, MARKS, is_launcher)?
        else {
            return Ok(None);
        };
        launchers::check(Executables::of_reading(inquiry.suite, &reading).wrapper())?;
        let command = reading.detected.command.get_or_insert_default();
        launchers::check_one_program(command)?;
        let whole = Spec::new(command.clone(), &reading.line.folder)
            .envs(&inquiry.suite.env)
            .envs(&reading.line.variables);
        if let Some(report) = OwnReport::of(&whole, &reading.detected.include[0])
            && report.is_xml
        {
            words::take_switch(command, &["--gtest_output"]);
            reading.line.junit = Some(report.path);
        }
        Ok(Some(reading))
    }

    fn follows_ranks(&self) -> bool {
        true
    }

    fn has_own_console(&self) -> bool {
        true
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        let command = suite.spec(&suite.command);
        let mut phrases = options::selecting_arguments(&command, arguments);
        if is_a_plain_line(suite) {
            phrases.extend(options::own_shard(&command));
        }
        phrases
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        let Preparation {
            suite, arguments, ..
        } = preparation;
        Box::pin(async move {
            let command = suite.spec(&suite.command).args(arguments);
            let lists = |word: &String| word.starts_with("--gtest_list_tests");
            ensure!(
                !command.words.iter().any(lists),
                "--gtest_list_tests runs no test"
            );
            let (mut typed, notes) = match is_a_plain_line(suite) {
                true => (Typed::of(suite, &command)?, Vec::new()),
                false => (Typed::default(), options::check_lane(&command)?),
            };
            let lane_wants_a_report =
                typed.report.is_none() && options::asks_for_a_report(&command);
            typed.report.take_if(|_| preparation.scope == Scope::Trial);
            let mut executables = Executables::of(suite, arguments);
            words::take_switch(&mut executables.arguments, &options::OVERRULED_FLAGS);
            launchers::check_one_program(&suite.command)?;
            launchers::check(executables.wrapper())?;
            let ranks = match executables.wrapper() {
                [] => RankCount::Known(1),
                _ if suite.has_launcher() => RankCount::Suspected,
                _ => RankCount::Unknown,
            };
            let launcher = GoogleTestLauncher::new(executables, typed, lane_wants_a_report, ranks);
            Ok(Prepared::Runner {
                runner: Box::new(Batches::new(launcher)),
                notes,
            })
        })
    }
}

fn is_a_plain_line(suite: &Suite) -> bool {
    suite.line.is_some() && !suite.has_launcher()
}
