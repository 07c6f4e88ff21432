//! What a made-up test or unit does.

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Nature {
    Passes,
    Skips,
    Fails,
    FailsOnce,
    /// Its retries skip.
    FailsThenSkips,
    Hangs,
    Crashes,
    /// The stacks of its crash are still being taken at its deadline.
    CrashesSlowly,
    /// It passes, and makes its process exit with a failing status, as a sanitizer does.
    SpoilsExit,
    /// It runs out of memory if another test is running on its device.
    NeedsWholeDevice,
    FaultsDevice,
    /// After its device fault, its teardown hangs.
    FaultsAndHangs,
    StartsTooManyProcesses,
    TakesTooMuchMemory,
    IsKilledForMemory,
    BreaksProtocol,
    /// It outlasts `test-timeout`, within a limit of its own.
    HasOwnLimit,
    /// It outlasts `test-timeout`, and makes progress on the way.
    MakesProgress,
    /// The fixture that all such tests share hangs.
    NeedsBrokenFixture,
    /// No process has it but the one that listed it.
    HasUnstableId,
    /// It passes, and asks that no further test start: in the run, or in its unit.
    HaltsRun,
    HaltsUnit,
}

/// What is special about a unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quirk {
    None,
    /// The user's settings leave it out, so it has no tests.
    IsLeftOut,
    IsMissing,
    FailsToOpen,
    StartsOverOnce,
    StartsOverAlways,
    /// It has no list of tests.
    IsOneTest,
    /// The first process that runs its tests cannot be followed.
    IsUnfollowedOnce,
    /// Its import crashes any process that loads the whole lane.
    CrashesOnImport,
    /// A hook loads it even when the process is told not to.
    CrashesOnImportByHook,
    /// The first process that opens it crashes in work that it does not need.
    MeetsForeignCrash,
    IsDeclinedOnce,
    /// Only the framework finds it.
    IsUnplanned,
    /// Its first listing lacks its last test.
    IsCorrected,
    /// Later processes have a test that nobody needs to run.
    HasUnplannedTest,
}

/// The two kinds of process that frameworks have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WorkerKind {
    /// As pytest's: it serves many requests of one test each, and failures leave its status alone.
    Warm,
    /// As GoogleTest's: it serves one request without waiting for us, and exits 1 after a failure.
    Batch,
}

pub(super) fn one_in(random: &mut Rng, count: usize) -> bool {
    random.usize(0..count) == 0
}

/// One of those that are for any kind of worker, or for this one.
fn choose<T: Copy>(random: &mut Rng, for_any: &[T], for_this_kind: &[T]) -> T {
    let all = [for_any, for_this_kind].concat();
    all[random.usize(0..all.len())]
}

impl Nature {
    /// Most lanes should be green or nearly so, since only those can be falsely green.
    pub(super) fn random(random: &mut Rng, kind: WorkerKind) -> Self {
        match random.usize(0..44) {
            0..2 => Self::Skips,
            2..4 => Self::Fails,
            4..6 => Self::FailsOnce,
            6..8 => Self::Hangs,
            8..10 => Self::Crashes,
            10 => Self::SpoilsExit,
            11 => Self::NeedsWholeDevice,
            12 => Self::HasOwnLimit,
            13 => Self::MakesProgress,
            14 => Self::FailsThenSkips,
            15..18 => Self::rare(random, kind),
            _ => Self::Passes,
        }
    }

    fn rare(random: &mut Rng, kind: WorkerKind) -> Self {
        let for_any = [
            Self::CrashesSlowly,
            Self::FaultsDevice,
            Self::StartsTooManyProcesses,
            Self::TakesTooMuchMemory,
            Self::IsKilledForMemory,
            Self::BreaksProtocol,
            Self::NeedsBrokenFixture,
        ];
        let for_warm = [
            Self::FaultsAndHangs,
            Self::HasUnstableId,
            Self::HaltsRun,
            Self::HaltsUnit,
        ];
        match kind {
            WorkerKind::Warm => choose(random, &for_any, &for_warm),
            WorkerKind::Batch => choose(random, &for_any, &[]),
        }
    }

    /// The `outcome` of an `[[expect]]` that would cover it.
    pub(super) fn expectation(self) -> Option<&'static str> {
        match self {
            Self::Fails => Some("fail"),
            Self::Hangs => Some("hang"),
            Self::Crashes | Self::CrashesSlowly => Some("crash"),
            _ => None,
        }
    }
}

impl Quirk {
    pub(super) fn random(random: &mut Rng, kind: WorkerKind) -> Self {
        let for_any = [
            Self::IsLeftOut,
            Self::IsMissing,
            Self::FailsToOpen,
            Self::StartsOverOnce,
            Self::StartsOverAlways,
        ];
        let for_warm = [
            Self::CrashesOnImport,
            Self::CrashesOnImportByHook,
            Self::MeetsForeignCrash,
            Self::IsDeclinedOnce,
            Self::IsUnplanned,
            Self::IsCorrected,
            Self::HasUnplannedTest,
        ];
        let for_batch = [Self::IsOneTest, Self::IsOneTest, Self::IsUnfollowedOnce];
        match kind {
            _ if !one_in(random, 5) => Self::None,
            WorkerKind::Warm => choose(random, &for_any, &for_warm),
            WorkerKind::Batch => choose(random, &for_any, &for_batch),
        }
    }

    /// Whether none of the unit's tests can run.
    pub(super) fn is_fatal(self) -> bool {
        matches!(
            self,
            Self::IsMissing
                | Self::FailsToOpen
                | Self::StartsOverAlways
                | Self::CrashesOnImport
                | Self::CrashesOnImportByHook
        )
    }
}
