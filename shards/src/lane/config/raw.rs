//! A lane as it is written, with its defaults, and how that becomes a `Lane`.

use std::ops::Range;
use std::time::Duration;

use camino::Utf8Path;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use shardwatch_runners::{Collect, CustomKeys, FRAMEWORKS, Framework, Isolation, Suite};
use shardwatch_watchdog::Limits;
use toml::Spanned;

use super::devices::{Devices, Probe};
use super::hint::hint;
use super::lane::{Lane, Taken, Workers};
use super::rules::{Classify, Expect, Override, RefusedPolicy, Rules, When};
use super::timeouts::{Limit, Timeouts};
use super::values::{self, Jobs, MAX_RETRIES, Seeds};

/// A build with a job for each of 512 cores, and a shell, a driver and a compiler in each, stays
/// well below this.
const DEFAULT_MAX_PROCESSES: usize = 4096;

/// The keys of a `[lanes.NAME]` table. `docs/reference/configuration.md` describes each.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RawLane {
    #[serde(deserialize_with = "framework")]
    runner: &'static dyn Framework,
    #[serde(deserialize_with = "values::command")]
    command: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    include: Vec<String>,
    #[serde(deserialize_with = "values::list")]
    exclude: Vec<String>,
    seeds: Option<Seeds>,
    custom: Option<Box<CustomKeys>>,
    #[serde(deserialize_with = "values::env")]
    env: Vec<(String, String)>,
    #[serde(deserialize_with = "values::list")]
    mask: Vec<String>,
    jobs: Option<Jobs>,
    isolation: Isolation,
    collect: Collect,
    #[serde(rename = "xdist")]
    has_workers: bool,
    split_files: bool,
    split_shards: bool,
    #[serde(deserialize_with = "taken")]
    crash_stacks: Taken,
    #[serde(deserialize_with = "taken")]
    device_dumps: Taken,
    settle: bool,
    #[serde(deserialize_with = "values::duration")]
    test_timeout: Limit,
    #[serde(deserialize_with = "values::factor")]
    relative_timeout: Option<f64>,
    #[serde(deserialize_with = "values::duration")]
    min_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    file_timeout: Limit,
    #[serde(deserialize_with = "values::duration")]
    lane_timeout: Limit,
    #[serde(deserialize_with = "values::duration")]
    build_timeout: Limit,
    #[serde(deserialize_with = "values::duration_or_zero")]
    evidence_timeout: Duration,
    #[serde(deserialize_with = "values::duration_or_zero")]
    kill_grace: Duration,
    #[serde(deserialize_with = "values::count::<_, _, 1, 10_000_000>")]
    max_processes: usize,
    #[serde(deserialize_with = "values::size")]
    max_memory: Option<u64>,
    #[serde(deserialize_with = "values::count::<_, _, 0, MAX_RETRIES>")]
    retries: Option<usize>,
    refused: Option<RefusedPolicy>,
    #[serde(deserialize_with = "values::count::<_, _, 0, 1_000_000_000>")]
    min_tests: usize,
    #[serde(rename = "override")]
    overrides: Vec<Spanned<Override>>,
    expect: Vec<Spanned<Expect>>,
    classify: Vec<Spanned<Classify>>,
    devices: Option<Devices>,
}

impl Default for RawLane {
    fn default() -> Self {
        Self {
            runner: FRAMEWORKS[0],
            command: Vec::new(),
            include: Vec::new(),
            exclude: Vec::new(),
            seeds: None,
            custom: None,
            env: Vec::new(),
            mask: Vec::new(),
            jobs: None,
            isolation: Isolation::Worker,
            collect: Collect::Auto,
            has_workers: true,
            split_files: false,
            split_shards: false,
            crash_stacks: Taken::Diagnosed,
            device_dumps: Taken::Diagnosed,
            settle: true,
            test_timeout: Limit::TEST,
            relative_timeout: None,
            min_timeout: Duration::from_secs(30),
            file_timeout: Limit::FILE,
            lane_timeout: Limit::LANE,
            build_timeout: Limit::BUILD,
            evidence_timeout: Duration::from_secs(10),
            kill_grace: Duration::from_secs(2),
            max_processes: DEFAULT_MAX_PROCESSES,
            max_memory: None,
            retries: None,
            refused: None,
            min_tests: 0,
            overrides: Vec::new(),
            expect: Vec::new(),
            classify: Vec::new(),
            devices: None,
        }
    }
}

fn framework<'de, D: Deserializer<'de>>(from: D) -> Result<&'static dyn Framework, D::Error> {
    let name = String::deserialize(from)?;
    let names: Vec<_> = FRAMEWORKS
        .iter()
        .map(|framework| framework.name())
        .collect();
    match names.iter().position(|known| *known == name) {
        Some(position) => Ok(FRAMEWORKS[position]),
        None => Err(Error::custom(format!(
            "unknown value `{name}`{}",
            hint(&name, &names)
        ))),
    }
}

fn taken<'de, D: Deserializer<'de>>(from: D) -> Result<Taken, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::Boolean(false) => Ok(Taken::Never),
        toml::Value::Boolean(true) => Ok(Taken::Diagnosed),
        toml::Value::String(word) if word == "always" => Ok(Taken::Always),
        other => Err(Error::custom(format!(
            "expected true, false or \"always\", found {other}"
        ))),
    }
}

/// What a configuration is read for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    RunLane,
    /// A line says what the tests are, so the lane need not.
    LendSettings,
}

/// Settings that do not go together.
pub(super) struct Mistake {
    pub message: String,
    /// The table at fault, if that is not the lane's own.
    pub span: Option<Range<usize>>,
}

/// A lane with every default, for commands that need no configuration.
pub(crate) fn default_lane(root: &Utf8Path) -> Lane {
    RawLane::default().into_lane("gpu", root, "lane gpu".into())
}

impl RawLane {
    /// Checks the settings against each other. `origin` says where they are, for later messages.
    pub(super) fn resolve(
        mut self,
        name: &str,
        root: &Utf8Path,
        origin: String,
        purpose: Purpose,
    ) -> Result<Lane, Mistake> {
        for rule in &mut self.expect {
            rule.get_mut().read_list(root).map_err(|error| Mistake {
                message: format!("{error:#}"),
                span: Some(rule.span()),
            })?;
        }
        let in_overrides = self
            .overrides
            .iter()
            .map(|rule| (rule.get_ref().mistake(self.devices.is_some()), rule.span()));
        let in_expectations = self
            .expect
            .iter()
            .map(|rule| (rule.get_ref().mistake(), rule.span()));
        let in_classifiers = self
            .classify
            .iter()
            .map(|rule| (rule.get_ref().mistake(), rule.span()));
        let in_a_rule = in_overrides
            .chain(in_expectations)
            .chain(in_classifiers)
            .find_map(|(message, span)| {
                Some(Mistake {
                    message: message?.into(),
                    span: Some(span),
                })
            });
        let lane = self.into_lane(name, root, origin);
        let in_the_lane = mistake_in(&lane, purpose).map(|message| Mistake {
            message: message.into(),
            span: None,
        });
        in_the_lane.or(in_a_rule).map_or(Ok(lane), Err)
    }

    fn into_lane(self, name: &str, root: &Utf8Path, origin: String) -> Lane {
        let overrides: Vec<_> = self
            .overrides
            .into_iter()
            .map(Spanned::into_inner)
            .collect();
        let markers = overrides
            .iter()
            .filter_map(|rule| rule.marker.clone())
            .collect();
        let mut lane = Lane {
            name: name.to_owned(),
            framework: self.runner,
            suite: Suite {
                origin,
                root: root.to_owned(),
                command: self.command,
                arguments: Vec::new(),
                env: self.env,
                mask: self.mask,
                include: self.include,
                exclude: self.exclude,
                seeds: self.seeds.map(|Seeds(range)| range),
                custom: self.custom,
                isolation: self.isolation,
                collect: self.collect,
                has_workers: self.has_workers,
                settles: self.settle,
                keeps_tests_together: false,
                build_timeout: self.build_timeout.after,
                markers,
                judges_output_of_passes: self
                    .classify
                    .iter()
                    .any(|rule| rule.get_ref().when == When::Passed),
                line: None,
                forbidden_checkout: None,
            },
            workers: Workers {
                jobs: None,
                split_files: self.split_files,
                split_shards: self.split_shards,
                crash_stacks: self.crash_stacks,
                device_dumps: self.device_dumps,
                limits: Limits {
                    processes: self.max_processes,
                    bytes: self.max_memory,
                },
            },
            timeouts: Timeouts {
                test: self.test_timeout,
                test_is_forced: false,
                file_is_forced: false,
                relative: self.relative_timeout,
                least: self.min_timeout,
                file: self.file_timeout,
                lane: self.lane_timeout,
                build: self.build_timeout,
                evidence: self.evidence_timeout,
                kill_grace: self.kill_grace,
            },
            rules: Rules {
                retries: self.retries,
                refused: self.refused,
                min_tests: self.min_tests,
                overrides,
                expect: self.expect.into_iter().map(Spanned::into_inner).collect(),
                classify: self.classify.into_iter().map(Spanned::into_inner).collect(),
            },
            devices: self.devices,
            line: None,
            scheduler_need: None,
        };
        if let Some(jobs) = self.jobs {
            lane.set_jobs(jobs);
        }
        lane
    }
}

fn mistake_in(lane: &Lane, purpose: Purpose) -> Option<&'static str> {
    if matches!(&*lane.name, "" | "." | "..")
        || lane.name.contains(['/', std::path::MAIN_SEPARATOR, '\0'])
    {
        return Some("its name must be usable as a folder's");
    }
    let asks_command_for_memory = |devices: &Devices| {
        matches!(devices.probe, Probe::Command(_)) && devices.min_free_memory.is_some()
    };
    let in_devices = lane
        .devices
        .as_ref()
        .is_some_and(asks_command_for_memory)
        .then_some(
            "`min-free-memory` needs the \"cuda\", \"hip\" or \"vulkan\" probe; \
         a command does not report memory",
        );
    if purpose == Purpose::LendSettings {
        return in_devices;
    }
    let has_worker_keys = !lane.suite.has_workers || lane.suite.collect != Collect::Auto;
    if has_worker_keys && !lane.framework.has_warm_workers() {
        return Some("`xdist` and `collect` mean nothing to its runner");
    }
    if lane.suite.custom.is_some() && lane.framework.only_unit(&lane.suite).is_none() {
        return Some("[custom] needs runner = \"custom\"");
    }
    lane.framework.mistake(&lane.suite).or(in_devices)
}
