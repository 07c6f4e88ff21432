//! Starts a ctest that has listed its tests, for all of them or for some.

use std::rc::Rc;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::Spec;

use super::plan::Plan;
use super::watcher::CTestWatcher;
use crate::api::{HarnessId, Listing, Suite, Treatment, WorkerSetting};
use crate::command_line::words::{self, Value};
use crate::support::watching::{Steering, Watcher};

const RERUN_FAILED: &str = "--rerun-failed";
/// With these, the numbers in a file are the only tests: they are joined with those of a label that
/// no test has. The line's own filters must stay, since `-E` changes the numbers.
const ONLY_NUMBERS: [&str; 5] = ["-U", "ON", "-L", "^$.", "-I"];

pub(super) struct CTestSteering {
    /// Its command is ctest.
    pub suite: Suite,
    /// What make would give that ctest, beyond the line's own variables.
    pub exported: Vec<(String, String)>,
    /// The line as it was typed, if it has make or ninja start that ctest.
    pub build_tool: Option<Vec<String>>,
    /// The end of its command, from `--` on.
    pub for_tests: Vec<String>,
    pub plan: Rc<Plan>,
    pub junit: Option<Utf8PathBuf>,
}

impl Steering for CTestSteering {
    fn plan(&self) -> Listing {
        self.plan.listing()
    }

    fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec> {
        let is_run = |treatment: &Treatment| matches!(treatment, Treatment::Run);
        if treatments.iter().all(is_run) {
            let typed = self.build_tool.as_ref().unwrap_or(&self.suite.command);
            return Ok(setting.spec(typed, self.suite.working_folder()));
        }
        let numbers = self.plan.numbers(treatments).into_iter();
        let numbers: Vec<_> = numbers.map(|number| number.to_string()).collect();
        let file = setting.scratch.join("ctest-numbers");
        // The first three are a range, which is to be empty.
        std::fs::write(&file, format!("0,0,0,{}\n", numbers.join(",")))
            .context("cannot write a temporary file")?;
        let mut words = self.suite.command.clone();
        words.truncate(words.len() - self.for_tests.len());
        // It would outrank the numbers.
        words::take_switch(&mut words, &[RERUN_FAILED]);
        words.extend(ONLY_NUMBERS.map(String::from));
        words.push(file.into());
        if numbers.is_empty() {
            words.push("--no-tests=ignore".into());
        }
        words.extend_from_slice(&self.for_tests);
        let spec = setting.spec(words, self.suite.working_folder());
        Ok(spec.envs(&self.exported))
    }

    fn repeats_failures(&self) -> bool {
        !words::values(&self.suite.command, &[RERUN_FAILED], Value::None).is_empty()
    }

    fn watcher(&self, harness: HarnessId, setting: &WorkerSetting) -> Box<dyn Watcher> {
        let mut watcher = CTestWatcher::steered(harness, self.plan.clone(), setting.capture());
        watcher.is_behind_a_build_tool = self.build_tool.is_some();
        Box::new(watcher)
    }

    fn junit(&self) -> Option<&Utf8Path> {
        self.junit.as_deref()
    }
}
