//! A made-up line: its harnesses, their tests, and what will go wrong.

use std::time::Duration;

use fastrand::Rng;
use shardwatch_reports::record::test_id;
use shardwatch_runners::{TestName, UnitId};

use crate::lane::config::{self, Lane};

pub(super) const TEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit of a suite's own timer.
pub(super) const SUITE_TIMEOUT: Duration = Duration::from_secs(3);
/// The exit code that the lane classifies as `device-fault`.
pub(super) const DEVICE_FAULT: i32 = 43;

#[derive(Debug)]
pub(super) struct Scenario {
    pub seed: u64,
    pub harnesses: Vec<HarnessPlan>,
    /// The line has one harness, whose tests run as jobs.
    pub is_steered: bool,
    /// A script starts that harness, and exits with its status.
    pub is_behind_a_script: bool,
    pub retries: usize,
    pub fail_fast: bool,
    /// What the script does after its harnesses.
    pub last_step: LastStep,
    /// How many inputs the policy has had when the run is cancelled.
    pub cancelled_at: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LastStep {
    PassesOnTheStatus,
    HidesTheStatus,
    Fails,
    Hangs,
}

#[derive(Debug)]
pub(super) struct HarnessPlan {
    pub units: Vec<(UnitId, Import)>,
    pub tests: Vec<Test>,
    /// With none, its leader runs the tests.
    pub workers: usize,
    pub after_a_loss: AfterLoss,
    pub has_stand_in: bool,
    /// It fails for a reason of its own, such as coverage.
    pub fails_a_gate: bool,
    pub stops_at_a_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Import {
    Works,
    Hangs,
    Crashes,
}

/// What a leader does once it has lost a worker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AfterLoss {
    GoesOn,
    ForgetsATest,
    Stalls,
}

#[derive(Debug)]
pub(super) struct Test {
    pub unit: UnitId,
    pub name: TestName,
    pub nature: Nature,
    /// An `[[expect]]` covers its failure, hang or crash.
    pub is_expected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Nature {
    Passes,
    Skips,
    Fails,
    FailsOnce,
    Crashes,
    /// In native code, which no interrupt reaches.
    Hangs,
    HangsInPython,
    /// The suite's own timer fails it.
    TimesOut,
    /// Each later test in its process would fail too.
    PoisonsDevice,
}

impl Nature {
    pub(super) fn expectation(self) -> Option<&'static str> {
        match self {
            Self::Fails => Some("fail"),
            Self::Crashes => Some("crash"),
            Self::Hangs | Self::HangsInPython | Self::TimesOut => Some("hang"),
            Self::Passes | Self::Skips | Self::FailsOnce | Self::PoisonsDevice => None,
        }
    }
}

impl Test {
    pub(super) fn id(&self) -> String {
        test_id(&self.unit, Some(&self.name))
    }
}

/// The first of `choices`, except once in `odds` times.
fn usually<T: Copy>(random: &mut Rng, odds: usize, choices: &[T]) -> T {
    match random.usize(0..odds) {
        0 => choices[random.usize(1..choices.len())],
        _ => choices[0],
    }
}

fn random_harness(random: &mut Rng, number: usize) -> HarnessPlan {
    use Nature::*;
    let natures = [
        Passes,
        Skips,
        Fails,
        FailsOnce,
        Crashes,
        Hangs,
        HangsInPython,
        TimesOut,
        PoisonsDevice,
    ];
    let mut units = Vec::new();
    let mut tests = Vec::new();
    for position in 0..random.usize(1..=3) {
        let unit = UnitId::from(format!("unit{number}{position}"));
        let import = usually(random, 15, &[Import::Works, Import::Hangs, Import::Crashes]);
        let count = if import == Import::Works {
            random.usize(1..=4)
        } else {
            0
        };
        for position in 0..count {
            let nature = usually(random, 4, &natures);
            tests.push(Test {
                unit: unit.clone(),
                name: format!("test{position}").into(),
                nature,
                is_expected: nature.expectation().is_some() && random.bool(),
            });
        }
        units.push((unit, import));
    }
    HarnessPlan {
        units,
        tests,
        workers: usually(random, 2, &[0, 1, 2, 3]),
        after_a_loss: usually(
            random,
            2,
            &[
                AfterLoss::GoesOn,
                AfterLoss::ForgetsATest,
                AfterLoss::Stalls,
            ],
        ),
        has_stand_in: usually(random, 8, &[true, false]),
        fails_a_gate: usually(random, 15, &[false, true]),
        stops_at_a_failure: false,
    }
}

impl Scenario {
    pub(super) fn from_seed(seed: u64) -> Self {
        use LastStep::*;
        let random = &mut Rng::with_seed(seed);
        Self {
            seed,
            harnesses: (0..random.usize(1..=2))
                .map(|number| random_harness(random, number))
                .collect(),
            is_steered: false,
            is_behind_a_script: false,
            retries: usually(random, 2, &[0, 1, 2]),
            fail_fast: usually(random, 10, &[false, true]),
            last_step: usually(
                random,
                5,
                &[PassesOnTheStatus, HidesTheStatus, Fails, Hangs],
            ),
            cancelled_at: usually(random, 6, &[false, true]).then(|| random.usize(1..80)),
        }
    }

    pub(super) fn steered_from_seed(seed: u64) -> Self {
        let mut scenario = Self::from_seed(seed);
        scenario.harnesses.truncate(1);
        let plan = &mut scenario.harnesses[0];
        plan.units.retain(|(_, import)| *import == Import::Works);
        plan.has_stand_in = true;
        plan.stops_at_a_failure = plan.after_a_loss != AfterLoss::GoesOn;
        // A harness that has to be killed never gets to its gate.
        plan.fails_a_gate &= plan.tests.iter().all(|test| test.nature != Nature::Hangs);
        Self {
            is_steered: true,
            last_step: LastStep::PassesOnTheStatus,
            ..scenario
        }
    }

    pub(super) fn behind_a_script_from_seed(seed: u64) -> Self {
        Self {
            is_behind_a_script: true,
            ..Self::steered_from_seed(seed)
        }
    }

    /// The lane, read from the configuration that a user would write for it.
    pub(super) fn lane(&self) -> Lane {
        let mut text = format!(
            "[lanes.gpu]\nretries = {}\ntest-timeout = '{}s'\n\
             [[lanes.gpu.classify]]\nexit-code = {DEVICE_FAULT}\noutcome = 'device-fault'\n",
            self.retries,
            TEST_TIMEOUT.as_secs()
        );
        let tests = self.harnesses.iter().flat_map(|harness| &harness.tests);
        for test in tests.filter(|test| test.is_expected) {
            let outcome = test
                .nature
                .expectation()
                .expect("only a red test is expected");
            text += &format!(
                "[[lanes.gpu.expect]]\ntest = '{}'\noutcome = '{outcome}'\nreason = 'known'\n",
                test.id()
            );
        }
        let lanes = config::parse(&text, "project".into(), config::FILE);
        lanes.expect("the configuration is sound").remove(0)
    }
}
