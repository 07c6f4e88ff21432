//! Starts the test executables that cargo has built.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use cargo_metadata::Package;
use shardwatch_watchdog::Spec;

use super::{doctests, libraries, libtest, single};
use crate::api::WorkerSetting;
use crate::frameworks::cargo::reading::nextest::{self, Selection};
use crate::model::{Absence, UnitId};
use crate::support::batch::{Launch, Launcher, RunArguments};
use crate::support::single_process::{self, Program};

pub(crate) struct Executables {
    pub root: Utf8PathBuf,
    pub by_unit: HashMap<UnitId, Executable>,
    /// The line's wrapper and the target's `runner`.
    pub before: Vec<String>,
    /// The variables that cargo sets for them all.
    pub env: Vec<(String, String)>,
    pub arguments: Vec<String>,
    /// The line is nextest's, and perhaps has filters that only that can apply.
    pub is_nextest: bool,
    pub selection: Option<Selection>,
    /// Each test gets a process: by the lane's wish, or since libtest has written no results file.
    pub runs_singly: Rc<Cell<bool>>,
    /// The command for the doctests.
    pub doctests: Spec,
}

/// A built target, with the surroundings that `cargo test` would give it.
pub(crate) struct Executable {
    pub path: Utf8PathBuf,
    pub folder: Utf8PathBuf,
    pub env: Vec<(String, String)>,
    pub libraries: Vec<Utf8PathBuf>,
    pub harness: Harness,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Harness {
    Libtest,
    /// It can list its tests, and run one by its name.
    LikeLibtest,
    /// The target is one test.
    None,
}

impl Executables {
    fn executable(&self, unit: &UnitId) -> Result<&Executable> {
        self.by_unit
            .get(unit)
            .with_context(|| format!("{unit} was not built"))
    }

    fn spec(&self, executable: &Executable, setting: &WorkerSetting) -> Result<Spec> {
        let spec = Spec::new(&self.before, &executable.folder)
            .args([executable.path.as_str()])
            .envs(&self.env)
            .envs(&executable.env)
            .envs(&setting.env)
            .envs(&setting.own_env);
        libraries::put_first(&executable.libraries, spec)
    }

    fn doctests(&self, unit: &UnitId, setting: &WorkerSetting) -> Option<Spec> {
        unit.path()
            .ends_with(doctests::MANIFEST)
            .then(|| self.doctests.clone().envs(&setting.own_env))
    }
}

impl Launcher for Executables {
    fn has_tests(&self, unit: &UnitId) -> bool {
        self.by_unit
            .get(unit)
            .is_none_or(|executable| executable.harness != Harness::None)
    }

    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        if self.by_unit.contains_key(unit) || unit.path().ends_with(doctests::MANIFEST) {
            return None;
        }
        let left_out =
            Absence::LeftOut("the packages and features in `command` do not build it".into());
        Some(Absence::of_file(&self.root, unit).unwrap_or(left_out))
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        if let Some(command) = self.doctests(unit, setting) {
            return Ok(doctests::list(command));
        }
        let executable = self.executable(unit)?;
        let spec = self.spec(executable, setting)?;
        if !self.is_nextest {
            return Ok(libtest::list(spec, &self.arguments, |_| true));
        }
        let file = executable.path.file_name().unwrap_or_default();
        let selected = match &self.selection {
            Some(selection) => Some(
                selection
                    .get(file)
                    .with_context(|| format!("nextest does not list {}", executable.path))?
                    .clone(),
            ),
            None => None,
        };
        let arguments = self.arguments.clone();
        let only_ignored =
            Vec::from_iter(arguments.iter().find(|word| *word == "--ignored").cloned());
        let is_wanted = move |name: &str| {
            nextest::chooses(&arguments, name)
                && selected.as_ref().is_none_or(|names| names.contains(name))
        };
        Ok(libtest::list(spec, &only_ignored, is_wanted))
    }

    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let unit = batch.unit;
        if let Some(command) = self.doctests(unit, setting) {
            return Ok(doctests::run(command, unit, setting.capture()));
        }
        let executable = self.executable(unit)?;
        let spec = self.spec(executable, setting)?;
        match batch.names().next() {
            None => Ok(single_process::launch(
                spec.args(&self.arguments),
                unit,
                Program::OfTheUnit,
                setting.capture(),
            )),
            Some((_, name))
                if executable.harness == Harness::LikeLibtest || self.runs_singly.get() =>
            {
                Ok(single::run(
                    spec,
                    &self.arguments,
                    unit,
                    name,
                    setting.capture(),
                ))
            }
            Some(_) => libtest::run(
                spec,
                &self.arguments,
                batch,
                setting,
                self.runs_singly.clone(),
            ),
        }
    }
}

/// The variables that tell a test of its package.
pub(crate) fn package_variables(package: &Package) -> Vec<(String, String)> {
    fn or_empty(value: Option<&impl ToString>) -> String {
        value.map(ToString::to_string).unwrap_or_default()
    }
    let manifest = &package.manifest_path;
    let version = &package.version;
    let variables = [
        ("MANIFEST_DIR", or_empty(manifest.parent().as_ref())),
        ("MANIFEST_PATH", manifest.to_string()),
        ("PKG_AUTHORS", package.authors.join(":")),
        ("PKG_DESCRIPTION", or_empty(package.description.as_ref())),
        ("PKG_HOMEPAGE", or_empty(package.homepage.as_ref())),
        ("PKG_LICENSE", or_empty(package.license.as_ref())),
        ("PKG_LICENSE_FILE", or_empty(package.license_file.as_ref())),
        ("PKG_NAME", package.name.to_string()),
        ("PKG_README", or_empty(package.readme.as_ref())),
        ("PKG_REPOSITORY", or_empty(package.repository.as_ref())),
        ("PKG_RUST_VERSION", or_empty(package.rust_version.as_ref())),
        ("PKG_VERSION", version.to_string()),
        ("PKG_VERSION_MAJOR", version.major.to_string()),
        ("PKG_VERSION_MINOR", version.minor.to_string()),
        ("PKG_VERSION_PATCH", version.patch.to_string()),
        ("PKG_VERSION_PRE", version.pre.to_string()),
    ];
    Vec::from(variables.map(|(name, value)| (format!("CARGO_{name}"), value)))
}
