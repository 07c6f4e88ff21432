//! A made-up lane: its settings, its tests, and what will go wrong around them.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use shardwatch_runners::{Claim, Dependencies, Resource, TestName, UnitId};

use crate::lane::config::{self, Lane};

pub(super) const TEST_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_UNITS: usize = 5;
/// The exit code that the lane classifies as `oom`.
pub(super) const OUT_OF_MEMORY: i32 = 42;

#[derive(Debug)]
pub(super) struct Scenario {
    pub seed: u64,
    pub tests: Vec<Test>,
    pub slots: usize,
    /// For each device, the step from which it is dead.
    pub device_deaths: Vec<Option<usize>>,
    pub jobs_per_device: usize,
    pub retries: usize,
    pub split_files: bool,
    pub fail_fast: bool,
    /// The suite's own limit on red results.
    pub most_failures: Option<usize>,
    /// A process serves many requests, as pytest's does, and not just one.
    pub has_warm_processes: bool,
    pub has_false_starts: bool,
    pub isolates_tests: bool,
    /// By unit: the lock that it claims, and an earlier unit that it must come after.
    pub locks: Vec<Option<usize>>,
    pub predecessors: Vec<Option<usize>>,
    /// The steps at which the whole run is frozen for an hour.
    pub pauses: Vec<usize>,
    pub cancelled_at: Option<usize>,
}

#[derive(Debug)]
pub(super) struct Test {
    pub unit: UnitId,
    pub name: TestName,
    pub nature: Nature,
    /// An `[[expect]]` covers its failure, hang or crash.
    pub is_expected: bool,
    /// It skips on a dead device, whatever its nature.
    pub needs_device: bool,
    pub runs_alone: bool,
    /// How many devices it is to have to itself.
    pub devices: Option<usize>,
    pub group: Option<String>,
    /// An override gives it a variable.
    pub has_variable: bool,
    /// If it spoils its process's exit status, it prints a checker's finding.
    pub prints_finding: bool,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Nature {
    Passes,
    Skips,
    Fails,
    FailsOnce,
    Hangs,
    Crashes,
    /// It passes, and makes its process exit with a failing status, as a sanitizer does.
    SpoilsExit,
    /// It runs out of memory if another test is running on its device.
    NeedsWholeDevice,
}

impl Nature {
    fn random(random: &mut Rng) -> Self {
        match random.usize(0..40) {
            0..2 => Self::Skips,
            2..4 => Self::Fails,
            4..6 => Self::FailsOnce,
            6..8 => Self::Hangs,
            8..10 => Self::Crashes,
            10 => Self::SpoilsExit,
            11 => Self::NeedsWholeDevice,
            _ => Self::Passes,
        }
    }

    /// The `outcome` of an `[[expect]]` that would cover it.
    fn expectation(self) -> Option<&'static str> {
        match self {
            Self::Fails => Some("fail"),
            Self::Hangs => Some("hang"),
            Self::Crashes => Some("crash"),
            _ => None,
        }
    }
}

fn one_in(random: &mut Rng, count: usize) -> bool {
    random.usize(0..count) == 0
}

fn random_tests(random: &mut Rng) -> Vec<Test> {
    let mut tests = Vec::new();
    for unit in 0..random.usize(1..=MOST_UNITS) {
        for test in 0..random.usize(1..=5) {
            let nature = Nature::random(random);
            tests.push(Test {
                unit: format!("unit{unit}").into(),
                name: format!("test{test}").into(),
                nature,
                // Most lanes should be green or nearly so, since only those can be falsely green.
                is_expected: nature.expectation().is_some() && !one_in(random, 5),
                needs_device: random.bool(),
                runs_alone: one_in(random, 20),
                devices: None,
                group: one_in(random, 6).then(|| format!("group{}", random.usize(0..2))),
                has_variable: one_in(random, 15),
                prints_finding: nature == Nature::SpoilsExit && random.bool(),
                duration: Duration::from_millis(random.u64(0..400)),
            });
        }
    }
    tests
}

impl Scenario {
    pub(super) fn from_seed(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let mut tests = random_tests(random);
        let steps = 0..tests.len() * 8;
        let maybe_a_step =
            |random: &mut Rng| one_in(random, 4).then(|| random.usize(steps.clone()));
        let device_deaths: Vec<_> = (0..random.usize(0..=3))
            .map(|_| maybe_a_step(random))
            .collect();
        for test in &mut tests {
            if !device_deaths.is_empty() && one_in(random, 8) {
                test.devices = Some(random.usize(1..=device_deaths.len()));
            }
        }
        Self {
            seed,
            tests,
            slots: random.usize(1..=4),
            device_deaths,
            jobs_per_device: random.usize(1..=2),
            retries: random.usize(0..=2),
            split_files: one_in(random, 3),
            fail_fast: one_in(random, 10),
            most_failures: one_in(random, 8).then(|| random.usize(1..=2)),
            has_warm_processes: random.bool(),
            has_false_starts: one_in(random, 5),
            isolates_tests: one_in(random, 8),
            locks: (0..MOST_UNITS)
                .map(|_| one_in(random, 4).then(|| random.usize(0..2)))
                .collect(),
            predecessors: (0..MOST_UNITS)
                .map(|unit| (unit > 0 && one_in(random, 4)).then(|| random.usize(0..unit)))
                .collect(),
            pauses: (0..3).filter_map(|_| maybe_a_step(random)).collect(),
            cancelled_at: maybe_a_step(random),
        }
    }

    pub(super) fn units(&self) -> Vec<UnitId> {
        let mut units: Vec<_> = self.tests.iter().map(|test| test.unit.clone()).collect();
        units.dedup();
        units
    }

    pub(super) fn number_of(&self, unit: &UnitId) -> usize {
        self.units()
            .iter()
            .position(|other| other == unit)
            .expect("it is one of the units")
    }

    pub(super) fn dependencies_of(&self, unit: &UnitId) -> Option<Rc<Dependencies>> {
        let number = self.number_of(unit);
        let lock = |lock: usize| Claim {
            resource: Resource::Lock(lock.to_string()),
            amount: 1,
        };
        let dependencies = Dependencies {
            claims: Vec::from_iter(self.locks[number].map(lock)),
            after: Vec::from_iter(
                self.predecessors[number].map(|earlier| self.units()[earlier].clone()),
            ),
            ..Dependencies::default()
        };
        (!dependencies.claims.is_empty() || !dependencies.after.is_empty())
            .then(|| dependencies.into())
    }

    pub(super) fn position_of(&self, unit: &str, name: &str) -> usize {
        self.tests
            .iter()
            .position(|test| &*test.unit == unit && &*test.name == name)
            .expect("only the scenario's tests are asked for")
    }

    /// The lane, read from the configuration that a user would write for it.
    pub(super) fn lane(&self) -> Lane {
        let mut lines = vec![
            "[lanes.gpu]".to_owned(),
            "include = ['unit*']".to_owned(),
            format!("jobs = {}", self.slots),
            format!("retries = {}", self.retries),
            format!("split-files = {}", self.split_files),
            format!(
                "isolation = '{}'",
                if self.isolates_tests {
                    "test"
                } else {
                    "worker"
                }
            ),
            format!("test-timeout = '{}s'", TEST_TIMEOUT.as_secs()),
            "[[lanes.gpu.classify]]".to_owned(),
            format!("exit-code = {OUT_OF_MEMORY}"),
            "outcome = 'oom'".to_owned(),
        ];
        if !self.device_deaths.is_empty() {
            lines.push("[lanes.gpu.devices]".to_owned());
            lines.push(format!("jobs-per-device = {}", self.jobs_per_device));
        }
        for test in &self.tests {
            let pattern = format!("test = '{}::{}'", test.unit, test.name);
            if let Some(outcome) = test.nature.expectation()
                && test.is_expected
            {
                lines.push("[[lanes.gpu.expect]]".to_owned());
                lines.push(pattern.clone());
                lines.push(format!("outcome = '{outcome}'"));
                lines.push("reason = 'known'".to_owned());
            }
            if test.has_variable {
                lines.push("[[lanes.gpu.override]]".to_owned());
                lines.push(pattern.clone());
                lines.push("env = { SPECIAL = '1' }".to_owned());
            }
            if let Some(count) = test.devices {
                lines.push("[[lanes.gpu.override]]".to_owned());
                lines.push(pattern.clone());
                lines.push(format!("devices = {count}"));
            }
            if test.runs_alone {
                lines.push("[[lanes.gpu.override]]".to_owned());
                lines.push(pattern);
                lines.push("alone = true".to_owned());
            }
        }
        let lanes = config::parse(&lines.join("\n"), "project".into(), config::FILE);
        lanes.expect("the configuration is sound").remove(0)
    }
}
