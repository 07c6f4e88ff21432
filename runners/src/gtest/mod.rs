//! The GoogleTest runner: each executable is a unit, followed through the lines that it prints.

mod follower;
mod listing;
mod options;
mod outside;
#[cfg(test)]
mod tests;
mod witness;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use shardwatch_watchdog::{Deadline, Host, Spec};

use self::follower::{Follower, suite_need};
use self::witness::JsonWitness;
use crate::batch::{Batch, Batches, Launch, Launcher};
use crate::executable::{self, Executables};
use crate::framework::{Framework, Preparation, Prepared, Reading};
use crate::ids::{TestName, UnitId};
use crate::opaque::{self, Program};
use crate::report::{Report, Status};
use crate::session::{Absence, Event, WorkerSetting};
use crate::suite::Suite;
use crate::words;

/// Texts in a program that has GoogleTest, or has it as a shared library.
const MARKS: &[&str] = &[
    "GTEST_SHARD_STATUS_FILE",
    "_ZN7testing8internal23MakeAndRegisterTestInfo",
];
/// A filter cannot quote these, so in a name each is matched by a wildcard.
const FILTER_SYNTAX: [char; 3] = ['-', ':', '*'];

pub(crate) struct GoogleTest;

impl Framework for GoogleTest {
    fn name(&self) -> &'static str {
        "gtest"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        suite.mistake_for_files()
    }

    fn read_line(
        &self,
        host: &Host,
        suite: &Suite,
        _start_up_limit: Duration,
        deadline: &Deadline,
    ) -> Result<Option<Reading>> {
        let Some(mut reading) = executable::read_line(host, suite, deadline, MARKS)? else {
            return Ok(None);
        };
        let command = reading.detected.command.get_or_insert_default();
        if let Some(file) = options::junit_file(command) {
            words::take_switch(command, &["--gtest_output"]);
            reading.line.junit = Some(reading.line.folder.join(file));
        }
        Ok(Some(reading))
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        options::selecting_arguments(&suite.spec(&suite.command), arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        let Preparation {
            suite, arguments, ..
        } = preparation;
        Box::pin(async move {
            let notes = options::check(&suite.spec(&suite.command).args(arguments))?;
            let mut executables = Executables::of(suite, arguments);
            words::take_switch(&mut executables.arguments, &options::OVERRULED_FLAGS);
            let launcher = GoogleTestLauncher {
                executables,
                has_own_printer: RefCell::default(),
            };
            Ok(Prepared::Runner {
                runner: Box::new(Batches(launcher)),
                notes,
            })
        })
    }
}

struct GoogleTestLauncher {
    executables: Executables,
    /// By unit: whether a process has shown that its `main` removes the default printer.
    has_own_printer: RefCell<HashMap<UnitId, Rc<Cell<bool>>>>,
}

impl GoogleTestLauncher {
    fn spec(&self, unit: &UnitId, setting: &WorkerSetting) -> Spec {
        let mut spec = self
            .executables
            .spec(unit, setting)
            .args(&self.executables.arguments)
            .args(options::FORCED);
        spec.unset = options::UNSET_VARIABLES.map(Into::into).into();
        spec
    }
}

impl Launcher for GoogleTestLauncher {
    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        self.executables.absence(unit)
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let folder = setting.folder()?;
        let spec = self.spec(unit, setting);
        let is_filtered = spec
            .words
            .iter()
            .any(|word| word.starts_with("--gtest_filter"))
            || spec.lookup("GTEST_FILTER").is_some();
        let output_flag = format!("--gtest_output=json:{}", folder.file("tests.json"));
        let spec = spec.args(["--gtest_list_tests", &output_flag]);
        let read =
            move |printed: &str| listing::read(&folder.file("tests.json"), printed, is_filtered);
        Ok(crate::listing::launch(spec, read))
    }

    fn settled(&self, batch: &Batch<'_>) -> Vec<(usize, Report)> {
        let needs = batch
            .names()
            .map(|(position, name)| (position, suite_need(batch.unit, name).what));
        let banned = needs.filter(|(_, need)| batch.needs.banned.contains(need));
        banned
            .map(|(position, need)| (position, Report::with_status(Status::NotRun, need)))
            .collect()
    }

    fn run(&self, batch: &Batch<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let unit = batch.unit;
        let spec = self.spec(unit, setting);
        let has_own_printer = self
            .has_own_printer
            .borrow_mut()
            .entry(unit.clone())
            .or_default()
            .clone();
        if has_own_printer.get() {
            let (_, name) = batch.names().next().context("no test was asked for")?;
            let witness = JsonWitness {
                name: name.clone(),
                folder: setting.folder()?,
            };
            let spec = spec.args([
                filter([name]),
                format!("--gtest_output=json:{}", witness.file()),
            ]);
            let mut launch =
                opaque::launch_with(witness, spec, unit, Program::OfTheUnit, setting.capture());
            launch
                .events
                .push(Event::Note(executable::note_on_own_reporter(unit)));
            return Ok(launch);
        }
        let waiting = batch
            .names()
            .map(|(position, name)| (name.clone(), position))
            .collect();
        Ok(Launch {
            spec: spec.args([filter(batch.names().map(|(_, name)| name))]),
            decoder: Box::new(Follower::new(
                unit,
                waiting,
                setting.capture(),
                has_own_printer,
            )),
            events: Vec::new(),
        })
    }
}

fn filter<'a>(names: impl IntoIterator<Item = &'a TestName>) -> String {
    let patterns: Vec<_> = names
        .into_iter()
        .map(|name| name.replace(FILTER_SYNTAX, "?"))
        .collect();
    format!("--gtest_filter={}", patterns.join(":"))
}
