//! The part of a lane's configuration that says what its tests are and how they are started.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Error, anyhow};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use shardwatch_gpu_probes::Settling;
use shardwatch_watchdog::Spec;

use super::custom_keys::CustomKeys;
use crate::command_line::launchers;
use crate::command_line::line::Line;

#[derive(Clone, Debug)]
pub struct Suite {
    /// Where it was configured, for messages, as in `ci-config.toml:3: lane gpu`.
    pub origin: String,
    /// The folder that paths are relative to.
    pub root: Utf8PathBuf,
    /// Empty for the framework's default.
    pub command: Vec<String>,
    /// What our command line adds to it, for finding the tests.
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The variables that are secret whatever they are called.
    pub mask: Vec<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// With these, the units are seeds and not files.
    pub seeds: Option<RangeInclusive<u64>>,
    pub custom: Option<Box<CustomKeys>>,
    pub isolation: Isolation,
    pub collect: Collect,
    /// Whether processes are workers under a controller. Otherwise one plain process runs at a
    /// time. The lane's key for this is `xdist`.
    pub has_workers: bool,
    /// Whether the GPU work that a test has left is waited for, where its process can be asked to.
    pub settles: bool,
    /// A harness with workers of its own is to use only one, so that all tests share a process.
    pub keeps_tests_together: bool,
    pub build_timeout: Duration,
    /// The markers that the lane's rules ask about.
    pub markers: Vec<String>,
    /// Whether any of those rules is about the output of a test that has passed.
    pub judges_output_of_passes: bool,
    /// The line that the suite was read from, if it was not configured.
    pub line: Option<Line>,
    /// In a bisection over commits: the user's checkout, whose code the tests must not load.
    pub forbidden_checkout: Option<Utf8PathBuf>,
}

/// How much a process collects at once.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Collect {
    /// By file, wherever one collection of the whole lane shows the same tests.
    Auto,
    File,
    Lane,
}

/// What shares a process.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Worker,
    File,
    Test,
}

impl Suite {
    /// The suite with another command, and more variables.
    pub(crate) fn started_by(&self, command: &[String], env: &[(String, String)]) -> Self {
        Self {
            command: command.to_vec(),
            env: [&self.env[..], env].concat(),
            ..self.clone()
        }
    }

    /// A command with the suite's folder and environment.
    pub fn spec(&self, words: impl IntoIterator<Item = impl Into<String>>) -> Spec {
        Spec::new(words, self.working_folder()).envs(&self.env)
    }

    /// Whether its command names a program that starts several ranks.
    pub fn has_launcher(&self) -> bool {
        self.command.iter().any(|word| launchers::is_launcher(word))
    }

    pub(crate) fn settling(&self) -> Option<Settling> {
        self.settles.then(Settling::default)
    }

    /// Where its processes start.
    pub(crate) fn working_folder(&self) -> &Utf8Path {
        self.line.as_ref().map_or(&self.root, |line| &line.folder)
    }

    /// Whether `command` has a placeholder such as `{file}`.
    pub(crate) fn uses(&self, placeholder: &str) -> bool {
        self.command.iter().any(|word| word.contains(placeholder))
    }

    /// What is wrong with the settings, for a framework whose units are files.
    pub(crate) fn mistake_for_files(&self) -> Option<&'static str> {
        let lacks_files = self.include.is_empty();
        self.mistake_about_seeds()
            .or(lacks_files.then_some("`include` is required, as in include = [\"build/*_test\"]"))
    }

    fn mistake_about_seeds(&self) -> Option<&'static str> {
        if self.seeds.is_some() {
            Some("`seeds` needs runner = \"command\"")
        } else if self.uses("{seed}") {
            Some("`command` contains {seed}, but the lane has no `seeds`")
        } else {
            None
        }
    }

    /// As `mistake_for_files`, for a framework that finds its files, and whose command is not given
    /// one.
    pub(crate) fn mistake_for_fixed_command(&self) -> Option<&'static str> {
        let stray_file = self
            .uses("{file}")
            .then_some("`command` contains {file}, which needs runner = \"command\"");
        self.mistake_about_seeds().or(stray_file)
    }

    /// The refusal of a setting that could change a result, and that a lane cannot apply.
    pub(crate) fn cannot_honour(&self, complaint: String) -> Error {
        anyhow!("{}: {complaint}", self.origin)
    }
}
