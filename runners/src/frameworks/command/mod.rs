//! The command runner: one process for each file or seed, judged by how it exits.

use anyhow::{Result, bail};
use futures_util::future::LocalBoxFuture;
use shardwatch_watchdog::Termination;

use crate::api::{
    Detected, Event, Following, Framework, Inquiry, Preparation, Prepared, Reading, Suite,
    TestEvent, WorkerSetting,
};
use crate::command_line::arguments::Options;
use crate::command_line::line::{self, Line, LineKind};
use crate::command_line::words::program_name;
use crate::model::{Absence, UnitId};
use crate::paths::spelling;
use crate::support::batch::{Batches, Launch, Launcher, RunArguments};
use crate::support::single_process::{self, ExitJudge, ExitVerdict, Program};

pub(crate) struct Command;

impl Framework for Command {
    fn name(&self) -> &'static str {
        "command"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        if suite.seeds.is_none() {
            let lacks_file = "`command` must contain {file}, as in [\"sh\", \"{file}\"]";
            suite
                .mistake_for_files()
                .or((!suite.uses("{file}")).then_some(lacks_file))
        } else if !suite.include.is_empty() {
            Some("give `seeds` or `include`, not both")
        } else if !suite.uses("{seed}") || suite.uses("{file}") {
            Some("with `seeds`, `command` must contain {seed} and not {file}")
        } else {
            None
        }
    }

    fn following(&self, _inquiry: &Inquiry<'_>, line: &Line) -> Result<Option<Following>> {
        let is_harness = |word: &str| ["unittest", "lit", "llvm-lit"].contains(&program_name(word));
        let kind = match line::position_behind_wrappers(&line.command, is_harness) {
            Some(position) if line::only_starts(&line.command[..position]) => {
                LineKind::Harness { has_workers: false }
            }
            _ => LineKind::Script,
        };
        Ok(Some(Following::Possible(kind)))
    }

    /// Takes any line, as one test.
    fn read_line(&self, _inquiry: &Inquiry<'_>, mut line: Line) -> Result<Option<Reading>> {
        line.single_unit = Some(Line::UNIT.into());
        Ok(Some(Reading {
            detected: Detected::new(line.command.clone(), Vec::new()),
            workers: None,
            isolation: None,
            retries: None,
            line,
        }))
    }

    fn has_divisible_units(&self) -> bool {
        false
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        let words = suite.line.as_ref().map_or(arguments, |line| &line.words);
        Options::UNKNOWN.selection(words)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        let launcher = CommandLauncher {
            suite: preparation.suite.clone(),
            arguments: preparation.arguments.to_vec(),
        };
        Box::pin(async { Ok(Prepared::with_notes(Batches::new(launcher), Vec::new())) })
    }
}

struct CommandLauncher {
    suite: Suite,
    arguments: Vec<String>,
}

impl Launcher for CommandLauncher {
    fn has_tests(&self, _unit: &UnitId) -> bool {
        false
    }

    /// A tool that is given a missing file may well exit 0.
    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        if self.suite.seeds.is_some() || self.suite.line.is_some() {
            return None;
        }
        Absence::of_file(&self.suite.root, unit)
    }

    fn list(&self, unit: &UnitId, _setting: &WorkerSetting) -> Result<Launch> {
        bail!("{unit} is a single test, and has no list")
    }

    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let unit = batch.unit;
        let command = &self.suite.command;
        let suffix = spelling::program_suffix(&self.suite.root, unit);
        let file = UnitId::from(format!("{unit}{suffix}"));
        let words = command
            .iter()
            .enumerate()
            .map(|(position, word)| match word.as_str() {
                _ if self.suite.line.is_some() => word.clone(),
                // Without a slash, the program would be looked for on the PATH.
                "{file}" if position == 0 => format!("./{file}"),
                "{file}" => file.as_argument(),
                _ if word.contains("{seed}") => word.replace("{seed}", unit.seed()),
                _ => word.replace("{file}", &file),
            });
        let spec = setting
            .spec(words, self.suite.working_folder())
            .args(&self.arguments);
        let program = if command[0].contains("{file}") {
            Program::OfTheUnit
        } else {
            Program::Shared
        };
        let output = setting.capture();
        Ok(match self.suite.line {
            Some(_) => single_process::launch_with(OutputIsProgress, spec, unit, program, output),
            None => single_process::launch(spec, unit, program, output),
        })
    }
}

/// A line that no runner knows may be a whole suite, of which only its output shows that it goes on.
struct OutputIsProgress;

impl ExitJudge for OutputIsProgress {
    fn hear(&mut self, _bytes: &[u8], events: &mut Vec<Event>) {
        events.push(Event::Test(TestEvent::Progress));
    }

    fn judge(&mut self, _: &Termination, _: &mut String, _: &mut Vec<Event>) -> ExitVerdict {
        ExitVerdict::ByStatus
    }
}
