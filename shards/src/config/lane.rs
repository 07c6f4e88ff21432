//! A lane's settings, their defaults, and the checks that span several keys.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use shardwatch_gpu_probes::Api;
use toml::Spanned;

use super::rules::{Classify, Expect, Override};
use super::values::{self, Seeds};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Lane {
    #[serde(skip)]
    pub name: String,
    /// The configuration's folder.
    #[serde(skip)]
    pub root: PathBuf,
    /// `file:line`, for messages.
    #[serde(skip)]
    pub(crate) origin: String,
    /// The command line set `test_timeout`, so a suite-wide pytest-timeout option does not replace
    /// it.
    #[serde(skip)]
    pub(crate) test_timeout_is_forced: bool,

    pub(crate) runner: RunnerKind,
    #[serde(deserialize_with = "values::command")]
    pub(crate) command: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    pub(crate) include: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    pub(crate) exclude: Vec<String>,
    pub(crate) seeds: Option<Seeds>,
    #[serde(deserialize_with = "values::env")]
    pub(crate) env: Vec<(String, String)>,
    #[serde(deserialize_with = "values::count::<_, _, 1, { Lane::MAX_JOBS }>")]
    pub jobs: Option<usize>,
    pub(crate) isolation: Isolation,
    pub split_files: bool,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) test_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) file_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub lane_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub(crate) build_timeout: Duration,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) evidence_timeout: Duration,
    #[serde(deserialize_with = "values::duration_or_zero")]
    pub(crate) kill_grace: Duration,
    #[serde(deserialize_with = "values::count::<_, _, 1, 10_000_000>")]
    pub(crate) max_processes: usize,
    #[serde(deserialize_with = "values::size")]
    pub(crate) max_memory: Option<u64>,
    #[serde(deserialize_with = "values::count::<_, _, 0, 1000>")]
    pub(crate) retries: usize,
    pub(crate) refused: RefusedPolicy,
    #[serde(deserialize_with = "values::count::<_, _, 0, 1_000_000_000>")]
    pub(crate) min_tests: usize,
    #[serde(rename = "override")]
    pub(super) overrides: Vec<Spanned<Override>>,
    pub(super) expect: Vec<Spanned<Expect>>,
    pub(super) classify: Vec<Spanned<Classify>>,
    pub(crate) devices: Option<Devices>,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            name: String::new(),
            root: PathBuf::new(),
            origin: String::new(),
            test_timeout_is_forced: false,
            runner: RunnerKind::Pytest,
            command: Vec::new(),
            include: Vec::new(),
            exclude: Vec::new(),
            seeds: None,
            env: Vec::new(),
            jobs: None,
            isolation: Isolation::Worker,
            split_files: false,
            test_timeout: 5 * MINUTE,
            file_timeout: 30 * MINUTE,
            lane_timeout: 120 * MINUTE,
            build_timeout: 30 * MINUTE,
            evidence_timeout: Duration::from_secs(10),
            kill_grace: Duration::from_secs(2),
            max_processes: 256,
            max_memory: None,
            retries: 0,
            refused: RefusedPolicy::Skip,
            min_tests: 0,
            overrides: Vec::new(),
            expect: Vec::new(),
            classify: Vec::new(),
            devices: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RunnerKind {
    Pytest,
    Cargo,
    Gtest,
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Isolation {
    Worker,
    File,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum RefusedPolicy {
    Skip,
    Fail,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Devices {
    pub probe: Probe,
    #[serde(deserialize_with = "values::list")]
    pub ids: Vec<String>,
    pub required: bool,
    #[serde(deserialize_with = "values::count::<_, _, 1, { Lane::MAX_JOBS }>")]
    pub jobs_per_device: usize,
    #[serde(deserialize_with = "values::duration")]
    pub probe_timeout: Duration,
    #[serde(deserialize_with = "values::size")]
    pub min_free_memory: Option<u64>,
}

impl Default for Devices {
    fn default() -> Self {
        Self {
            probe: Probe::Api(Api::Cuda),
            ids: Vec::new(),
            required: true,
            jobs_per_device: 4,
            probe_timeout: MINUTE / 2,
            min_free_memory: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Probe {
    Api(Api),
    Command(Vec<String>),
}

impl<'de> Deserialize<'de> for Probe {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        let word = value
            .as_str()
            .filter(|text| !text.contains([' ', '/']))
            .map(str::to_lowercase);
        match word.as_deref() {
            Some("cuda") => Ok(Self::Api(Api::Cuda)),
            Some("vulkan") => Ok(Self::Api(Api::Vulkan)),
            Some(other) if which::which(other).is_err() => Err(serde::de::Error::custom(format!(
                "`{other}` is no installed command and no built-in probe{}",
                super::hint(other, &["cuda", "vulkan"])
            ))),
            _ => values::command(value)
                .map(Self::Command)
                .map_err(|error| serde::de::Error::custom(error.message())),
        }
    }
}

impl Lane {
    pub const MAX_JOBS: usize = 1024;

    /// Every default, for commands that need no configuration.
    pub fn bare(root: &Path) -> Self {
        Self {
            name: "gpu".into(),
            root: root.to_owned(),
            ..Self::default()
        }
    }

    pub fn force_test_timeout(&mut self, limit: Duration) {
        self.test_timeout = limit;
        self.test_timeout_is_forced = true;
    }

    /// Where reports go unless `--out` says otherwise.
    pub fn default_out(&self) -> PathBuf {
        self.root.join("ci-reports").join(&self.name)
    }

    /// Whether `split-files` would do anything.
    pub fn can_split_files(&self) -> bool {
        self.runner != RunnerKind::Command
    }

    /// The error has the place of the table at fault, if that is not the lane's own.
    pub(super) fn check(&self) -> Result<(), (Option<Range<usize>>, String)> {
        let uses = |placeholder| self.command.iter().any(|word| word.contains(placeholder));
        let is_command = self.runner == RunnerKind::Command;
        let has_seeds = self.seeds.is_some();
        let command_probe = self
            .devices
            .as_ref()
            .filter(|devices| matches!(devices.probe, Probe::Command(_)));
        let mistakes = [
            (
                matches!(&*self.name, "" | "." | "..") || self.name.contains(['/', '\0']),
                "its name must be usable as a folder's",
            ),
            (
                has_seeds && !is_command,
                "`seeds` needs runner = \"command\"",
            ),
            (
                has_seeds && !self.include.is_empty(),
                "give `seeds` or `include`, not both",
            ),
            (
                !has_seeds && self.include.is_empty(),
                "`include` is required, as in include = [\"tests/**/test_*.py\"]",
            ),
            (
                has_seeds && (!uses("{seed}") || uses("{file}")),
                "with `seeds`, `command` must contain {seed} and not {file}",
            ),
            (
                !has_seeds && uses("{seed}"),
                "`command` contains {seed}, but the lane has no `seeds`",
            ),
            (
                is_command && !has_seeds && !uses("{file}"),
                "`command` must contain {file}, as in [\"sh\", \"{file}\"]",
            ),
            (
                uses("{file}") && matches!(self.runner, RunnerKind::Pytest | RunnerKind::Cargo),
                "`command` contains {file}, which needs runner = \"command\"",
            ),
            (
                self.runner == RunnerKind::Cargo
                    && !self.command.is_empty()
                    && !self.command.iter().any(|word| word == "test"),
                "the cargo runner needs a `command` such as [\"cargo\", \"test\"]",
            ),
            (
                command_probe.is_some_and(|devices| devices.min_free_memory.is_some()),
                "`min-free-memory` needs the \"cuda\" or \"vulkan\" probe; a command does not report memory",
            ),
        ];
        if let Some((_, message)) = mistakes.iter().find(|(made, _)| *made) {
            return Err((None, (*message).into()));
        }
        let expects = self
            .expect
            .iter()
            .map(|rule| (rule.span(), rule.get_ref().mistake()));
        let classifies = self
            .classify
            .iter()
            .map(|rule| (rule.span(), rule.get_ref().mistake()));
        expects.chain(classifies).try_for_each(|(span, mistake)| {
            mistake.map_or(Ok(()), |text| Err((Some(span), text.into())))
        })
    }
}
