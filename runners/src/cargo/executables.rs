//! Starts the test executables that cargo has built.

use std::collections::HashMap;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use shardwatch_watchdog::Spec;

use super::libtest;
use crate::batch::{Launch, Launcher};
use crate::ids::{Subject, UnitId};
use crate::opaque::{self, Program};
use crate::session::{Absence, Needs, WorkerSetting};

pub(super) struct Executables {
    pub root: Utf8PathBuf,
    pub by_unit: HashMap<UnitId, Executable>,
    /// The variables that cargo sets for them all.
    pub env: Vec<(String, String)>,
    pub arguments: Vec<String>,
}

/// A built target, with the surroundings that `cargo test` would give it.
pub(super) struct Executable {
    pub path: Utf8PathBuf,
    pub folder: Utf8PathBuf,
    pub env: Vec<(String, String)>,
    pub libraries: Vec<String>,
    /// Without libtest, the target is one test.
    pub has_harness: bool,
}

impl Executables {
    fn spec(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Spec> {
        let executable = self
            .by_unit
            .get(unit)
            .with_context(|| format!("{unit} was not built"))?;
        Spec::new([executable.path.as_str()], &executable.folder)
            .envs(&self.env)
            .envs(&executable.env)
            .envs(&setting.env)
            .envs(&setting.own_env)
            .prepend("LD_LIBRARY_PATH", executable.libraries.iter().cloned())
    }
}

impl Launcher for Executables {
    fn has_tests(&self, unit: &UnitId) -> bool {
        self.by_unit
            .get(unit)
            .is_none_or(|executable| executable.has_harness)
    }

    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        if self.by_unit.contains_key(unit) {
            return None;
        }
        let left_out =
            Absence::LeftOut("the packages and features in `command` do not build it".into());
        Some(Absence::of_file(&self.root, unit).unwrap_or(left_out))
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        Ok(libtest::list(self.spec(unit, setting)?, &self.arguments))
    }

    fn run(
        &self,
        unit: &UnitId,
        tests: &[Subject],
        _needs: &Needs,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let spec = self.spec(unit, setting)?;
        if self.has_tests(unit) {
            return libtest::run(spec, &self.arguments, unit, tests, setting);
        }
        Ok(opaque::launch(
            spec.args(&self.arguments),
            unit,
            Program::OfTheUnit,
            setting.capture(),
        ))
    }
}
