//! The command runner: one process for each file or seed, judged by how it exits.

use anyhow::{Result, bail};
use futures_util::future::LocalBoxFuture;

use crate::arguments::Options;
use crate::batch::{Batches, Launch, Launcher};
use crate::framework::{Framework, Preparation, Prepared};
use crate::ids::{Subject, UnitId};
use crate::opaque::{self, Program};
use crate::session::{Absence, Needs, WorkerSetting};
use crate::suite::Suite;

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

    fn has_divisible_units(&self) -> bool {
        false
    }

    fn selecting_arguments(&self, _suite: &Suite, arguments: &[String]) -> Vec<String> {
        Options::UNKNOWN.selection(arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        let launcher = CommandLauncher {
            suite: preparation.suite.clone(),
            arguments: preparation.arguments.to_vec(),
        };
        Box::pin(async {
            Ok(Prepared::Runner {
                runner: Box::new(Batches(launcher)),
                notes: Vec::new(),
            })
        })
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
        match self.suite.seeds {
            Some(_) => None,
            None => Absence::of_file(&self.suite.root, unit),
        }
    }

    fn list(&self, unit: &UnitId, _setting: &WorkerSetting) -> Result<Launch> {
        bail!("{unit} is a single test, and has no list")
    }

    fn run(
        &self,
        unit: &UnitId,
        _tests: &[Subject],
        _needs: &Needs,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let command = &self.suite.command;
        let words = command
            .iter()
            .enumerate()
            .map(|(position, word)| match word.as_str() {
                // Without a slash, the program would be looked for on the PATH.
                "{file}" if position == 0 => format!("./{unit}"),
                "{file}" => unit.as_argument(),
                _ if word.contains("{seed}") => word.replace("{seed}", unit.seed()),
                _ => word.replace("{file}", unit),
            });
        let spec = setting.spec(words, &self.suite.root).args(&self.arguments);
        let program = if command[0].contains("{file}") {
            Program::OfTheUnit
        } else {
            Program::Shared
        };
        Ok(opaque::launch(spec, unit, program, setting.capture()))
    }
}
