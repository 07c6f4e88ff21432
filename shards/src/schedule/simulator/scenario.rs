//! A made-up lane: its settings, its tests, and what will go wrong around them.

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use shardwatch_reports::record::test_id;
use shardwatch_reports::timings::Timings;
use shardwatch_runners::{Claim, Dependencies, Place, Pools, Resource, TestName, UnitId};

use super::nature::{Nature, Quirk, WorkerKind, one_in};
use crate::lane::config::{self, Lane};
use crate::schedule::Packing;

pub(super) const TEST_TIMEOUT: Duration = Duration::from_secs(2);
/// The memory of each device.
pub(super) const DEVICE_BYTES: u64 = 100;
const MOST_UNITS: usize = 5;
/// The exit codes that the lane classifies as `oom` and as `device-fault`.
pub(super) const OUT_OF_MEMORY: i32 = 42;
pub(super) const DEVICE_FAULT: i32 = 43;
/// In a lane without devices, lock 0 is a resource of this name, of which there is one.
const POOL: &str = "boards";

#[derive(Debug)]
pub(super) struct Scenario {
    pub seed: u64,
    pub kind: WorkerKind,
    pub units: Vec<Unit>,
    pub tests: Vec<Test>,
    pub slots: usize,
    /// For each device, the step from which it is dead.
    pub device_deaths: Vec<Option<usize>>,
    pub jobs_per_device: usize,
    /// If set, as many run as fit, within what this allows.
    pub packing: Option<Packing>,
    pub figures: Figures,
    /// The step from which no reading of the devices' memory has figures.
    pub blind_from: Option<usize>,
    pub retries: usize,
    pub split_files: bool,
    pub fail_fast: bool,
    /// The suite's own limit on red results.
    pub most_failures: Option<usize>,
    pub has_false_starts: bool,
    pub isolates_tests: bool,
    /// What is wrong with the lane's command.
    pub flaw: Option<Flaw>,
    /// The steps at which the whole run is frozen for an hour.
    pub pauses: Vec<usize>,
    pub cancelled_at: Option<usize>,
    /// The step at which the framework's controller wants no further test.
    pub halted_at: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    CannotBeStarted,
    IsRejected,
    IsInvalid,
    CrashesInStartUp,
}

/// What earlier runs say that the units need of a device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Figures {
    Missing,
    Right,
    TooLow,
}

#[derive(Debug)]
pub(super) struct Unit {
    pub id: UnitId,
    pub quirk: Quirk,
    /// The lock that it claims, and an earlier unit that it must come after.
    pub lock: Option<usize>,
    pub predecessor: Option<UnitId>,
    /// What each of its tests takes of a device. Its process keeps that until it ends.
    pub device_bytes: u64,
}

#[derive(Debug)]
pub(super) struct Test {
    pub unit: UnitId,
    /// `None` if it is the whole unit.
    pub name: Option<TestName>,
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

fn random_units(random: &mut Rng, kind: WorkerKind) -> Vec<Unit> {
    let mut units: Vec<Unit> = Vec::new();
    for number in 0..random.usize(1..=MOST_UNITS) {
        let quirk = Quirk::random(random, kind);
        // Only a framework with batch workers knows of dependencies.
        let is_batch = kind == WorkerKind::Batch;
        let has_predecessor = is_batch && number > 0 && one_in(random, 3);
        units.push(Unit {
            id: format!("unit{number}").into(),
            // Without a planned unit, no process would start and find the others.
            quirk: match quirk {
                Quirk::IsUnplanned if number == 0 => Quirk::None,
                quirk => quirk,
            },
            device_bytes: 0,
            lock: (is_batch && one_in(random, 3)).then(|| random.usize(0..2)),
            predecessor: has_predecessor.then(|| units[random.usize(0..number)].id.clone()),
        });
    }
    units
}

fn random_tests(random: &mut Rng, unit: &Unit, kind: WorkerKind) -> Vec<Test> {
    let count = match unit.quirk {
        Quirk::IsLeftOut => 0,
        Quirk::IsOneTest => 1,
        _ => random.usize(1..=5),
    };
    let has_broken_fixture = one_in(random, 60);
    let mut tests = Vec::new();
    for number in 0..count {
        let has_name = unit.quirk != Quirk::IsOneTest;
        let nature = match Nature::random(random, kind) {
            _ if has_broken_fixture => Nature::NeedsBrokenFixture,
            // The exit status of a unit that is one test is its result.
            Nature::SpoilsExit if !has_name => Nature::Fails,
            nature => nature,
        };
        let may_have_group = has_name && one_in(random, 6);
        tests.push(Test {
            unit: unit.id.clone(),
            name: has_name.then(|| format!("test{number}").into()),
            nature,
            is_expected: nature.expectation().is_some() && !one_in(random, 5),
            needs_device: random.bool(),
            runs_alone: one_in(random, 20),
            devices: None,
            group: may_have_group.then(|| format!("group{}", random.usize(0..2))),
            has_variable: one_in(random, 15),
            prints_finding: nature == Nature::SpoilsExit && random.bool(),
            duration: Duration::from_millis(random.u64(0..400)),
        });
    }
    tests
}

impl Scenario {
    pub(super) fn from_seed(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let kind = [WorkerKind::Warm, WorkerKind::Batch][random.usize(0..2)];
        let mut units = random_units(random, kind);
        let mut tests = Vec::new();
        for unit in &units {
            tests.extend(random_tests(random, unit, kind));
        }
        let steps = 0..=tests.len() * 8;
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
        let flaw = match (random.usize(0..100), kind) {
            (0, _) => Some(Flaw::CannotBeStarted),
            (1, WorkerKind::Warm) => Some(Flaw::IsRejected),
            (2, WorkerKind::Warm) => Some(Flaw::IsInvalid),
            (3 | 4, WorkerKind::Warm) => Some(Flaw::CrashesInStartUp),
            _ => None,
        };
        let packing = match random.usize(0..6) {
            0 => Some(Packing::WithinSlots),
            1 => Some(Packing::WithinCores(random.usize(1..=2))),
            _ => None,
        };
        for unit in units.iter_mut().filter(|_| packing.is_some()) {
            unit.device_bytes = [0, 5, 5, 30, 60, 90, DEVICE_BYTES][random.usize(0..7)];
        }
        Self {
            packing,
            figures: [Figures::Missing, Figures::Right, Figures::TooLow][random.usize(0..3)],
            blind_from: maybe_a_step(random),
            seed,
            kind,
            units,
            flaw,
            tests,
            slots: random.usize(1..=4),
            device_deaths,
            jobs_per_device: packing.map_or_else(|| random.usize(1..=2), |_| 4),
            retries: random.usize(0..=2),
            split_files: one_in(random, 3),
            fail_fast: one_in(random, 10),
            most_failures: one_in(random, 8).then(|| random.usize(1..=2)),
            has_false_starts: one_in(random, 5),
            isolates_tests: one_in(random, 8),
            halted_at: maybe_a_step(random).filter(|_| one_in(random, 5)),
            pauses: (0..3).filter_map(|_| maybe_a_step(random)).collect(),
            cancelled_at: maybe_a_step(random),
        }
    }

    pub(super) fn timings(&self) -> Timings {
        let figure = |unit: &Unit| {
            let bytes = match self.figures {
                Figures::Missing => return None,
                Figures::Right => unit.device_bytes,
                Figures::TooLow => unit.device_bytes / 4,
            };
            Some(((&unit.id).into(), bytes))
        };
        let seconds = |unit: &Unit| {
            let durations = self.tests_of(&unit.id).map(|test| test.duration);
            ((&unit.id).into(), durations.sum::<Duration>().as_secs_f64())
        };
        let timed = self.units.iter().filter(|unit| figure(unit).is_some());
        Timings {
            units: timed.map(seconds).collect(),
            device_bytes: self.units.iter().filter_map(figure).collect(),
            ..Timings::default()
        }
    }

    pub(super) fn planned_units(&self) -> Vec<UnitId> {
        let units = self.units.iter();
        let planned = units.filter(|unit| unit.quirk != Quirk::IsUnplanned);
        planned.map(|unit| unit.id.clone()).collect()
    }

    pub(super) fn unit(&self, id: &UnitId) -> &Unit {
        let found = self.units.iter().find(|unit| unit.id == *id);
        found.expect("only the scenario's units are asked for")
    }

    pub(super) fn tests_of(&self, unit: &UnitId) -> impl Iterator<Item = &Test> {
        self.tests.iter().filter(move |test| test.unit == *unit)
    }

    pub(super) fn position_of(&self, unit: &UnitId, name: Option<&TestName>) -> usize {
        self.tests
            .iter()
            .position(|test| test.unit == *unit && test.name.as_ref() == name)
            .expect("only the scenario's tests are asked for")
    }

    pub(super) fn dependencies_of(&self, id: &UnitId) -> Option<Rc<Dependencies>> {
        let unit = self.unit(id);
        let claim = |lock: usize| Claim {
            resource: match lock {
                0 if self.pools().is_some() => Resource::Pooled(POOL.into()),
                _ => Resource::Lock(lock.to_string()),
            },
            amount: 1,
        };
        let dependencies = Dependencies {
            claims: Vec::from_iter(unit.lock.map(claim)),
            after: Vec::from_iter(unit.predecessor.clone()),
            ..Dependencies::default()
        };
        (unit.lock.is_some() || unit.predecessor.is_some()).then(|| dependencies.into())
    }

    pub(super) fn pools(&self) -> Option<Pools> {
        let place = Place {
            id: "0".into(),
            amount: 1,
        };
        let has_pools = self.kind == WorkerKind::Batch && self.device_deaths.is_empty();
        has_pools.then(|| Pools::from([(POOL.into(), vec![place])]))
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
            "[[lanes.gpu.classify]]".to_owned(),
            format!("exit-code = {DEVICE_FAULT}"),
            "outcome = 'device-fault'".to_owned(),
        ];
        if !self.device_deaths.is_empty() {
            lines.push("[lanes.gpu.devices]".to_owned());
            lines.push(format!("jobs-per-device = {}", self.jobs_per_device));
        }
        for test in &self.tests {
            let pattern = format!("test = '{}'", test_id(&test.unit, test.name.as_deref()));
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
