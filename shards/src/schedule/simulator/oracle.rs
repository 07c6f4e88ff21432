//! What must be true of every run. It judges by the scenario, and never asks the schedule.

use std::collections::BTreeSet;

use shardwatch_reports::record::{Finished, Record, Start};
use shardwatch_reports::{Outcome, Run, Verdict};
use shardwatch_watchdog::Reason;

use super::nature::{Nature, Quirk, WorkerKind};
use super::process::Process;
use super::scenario::{Figures, Flaw, Scenario, Test};

/// What a run leaves for the oracle.
#[derive(Default)]
pub(super) struct History {
    pub journal: Vec<Record>,
    /// The tests that a process finished while the schedule was listening, and what each did.
    pub finished: Vec<(usize, Nature)>,
    pub stop: Option<Reason>,
    pub lost_a_device: bool,
    pub had_a_recovery: bool,
    /// Some reading of the devices' memory has had no figures.
    pub was_blind: bool,
    /// Some test is red, and is due no further attempt.
    has_final_red: bool,
    /// The kinds of input that the schedule was given.
    pub played: BTreeSet<&'static str>,
}

impl History {
    /// Adds to the journal, which is also printed when one seed is replayed.
    pub(super) fn record(&mut self, record: Record) {
        if crate::seeds::is_only_one() {
            println!("{record:?}");
        }
        self.journal.push(record);
    }

    pub(super) fn conclude(&mut self, finished: Finished, is_retried: bool) {
        let is_earlier_red = |record: &Record| match record {
            Record::Finished(other) => other.id() == finished.id() && other.outcome.is_red(),
            _ => false,
        };
        self.has_final_red |= match finished.outcome {
            Outcome::Skip | Outcome::NotRun => self.journal.iter().any(is_earlier_red),
            outcome => outcome.is_red() && !is_retried,
        };
        self.record(Record::Finished(finished));
    }

    /// Whether the run was wound down because the suite asked for that.
    pub(super) fn was_halted(&self) -> bool {
        self.journal
            .iter()
            .any(|record| matches!(record, Record::Stopped { .. }))
    }
}

/// Checks what must hold whenever the schedule has answered an input.
pub(super) fn check_step(scenario: &Scenario, history: &History) {
    let must_stop = scenario.fail_fast && history.has_final_red;
    assert!(!must_stop || history.stop.is_some(), "--fail-fast is late");
}

/// Checks the limits on what may run at once, given the processes that are in a test.
pub(super) fn check_company(scenario: &Scenario, processes: &[&Process]) {
    assert!(
        processes.len() <= scenario.slots,
        "more tests run than `jobs` allows"
    );
    let tests: Vec<_> = processes
        .iter()
        .filter_map(|process| process.running)
        .map(|(test, _)| &scenario.tests[test])
        .collect();
    for test in &tests {
        assert!(
            !test.runs_alone || tests.len() == 1,
            "{test:?} does not run alone"
        );
        let of_its_group = tests.iter().filter(|other| other.group == test.group);
        assert!(
            test.group.is_none() || of_its_group.count() == 1,
            "{test:?} runs beside its group"
        );
        let lock_of = |test: &Test| scenario.unit(&test.unit).lock;
        let with_its_lock = tests.iter().filter(|other| lock_of(other) == lock_of(test));
        assert!(
            lock_of(test).is_none() || with_its_lock.count() == 1,
            "{test:?} shares its lock"
        );
        let of_its_unit = tests.iter().filter(|other| other.unit == test.unit);
        assert!(
            scenario.split_files || of_its_unit.count() == 1,
            "{} is split",
            test.unit
        );
    }
    for process in processes {
        let test = &scenario.tests[process.running.expect("it is in a test").0];
        let Some(count) = test.devices else { continue };
        assert!(
            process.devices.len() == count || (test.runs_alone && process.devices.len() > count),
            "{test:?} has {:?}",
            process.devices
        );
        let shares_one = |other: &&&Process| {
            other
                .devices
                .iter()
                .any(|device| process.devices.contains(device))
        };
        assert_eq!(
            processes.iter().filter(shares_one).count(),
            1,
            "{test:?} shares a device"
        );
    }
    for device in processes.iter().flat_map(|process| &process.devices) {
        let users = processes
            .iter()
            .filter(|process| process.devices.contains(device));
        assert!(
            users.count() <= scenario.jobs_per_device,
            "{device:?} has too many jobs"
        );
    }
}

/// For a test that finds too little memory free. That needs a wrong figure, or none.
pub(super) fn check_crowding(scenario: &Scenario, history: &History, test: &Test) {
    assert!(
        scenario.figures != Figures::Right || history.was_blind,
        "{test:?} does not fit, though every figure is right"
    );
}

/// Checks that the unit which a starting `test` must come after has given all its results.
pub(super) fn check_order(scenario: &Scenario, history: &History, test: &Test) {
    let Some(earlier) = &scenario.unit(&test.unit).predecessor else {
        return;
    };
    if scenario.unit(earlier).quirk.is_fatal() {
        return;
    }
    for other in scenario.tests_of(earlier) {
        // With a device gone, a test that needs several may never have a result.
        let is_given_up = history.lost_a_device && other.devices.is_some_and(|count| count > 1);
        assert!(
            results_of(history, other) > 0 || is_given_up,
            "{test:?} starts before {other:?}"
        );
    }
}

pub(super) fn check_finished_run(scenario: &Scenario, history: &History) {
    let run = fold(scenario, history);
    let is_green = run.verdict() == Verdict::Green;
    let was_disturbed = history.stop.is_some() || history.lost_a_device || history.was_halted();
    check_halt(scenario, history, &run);
    check_fail_fast(scenario, history, &run);
    for (position, test) in scenario.tests.iter().enumerate() {
        let outcome = outcome_of(scenario, &run, test);
        let results = results_of(history, test);
        if history
            .finished
            .iter()
            .any(|(finished, _)| *finished == position)
        {
            // A finding's test is not finished until a process's exit has judged it.
            let awaits_exit = test.prints_finding && was_disturbed;
            assert!(
                results > 0 || awaits_exit,
                "the result of {test:?} was lost"
            );
        }
        // A failure on a device that turns out bad gets another attempt, whatever `retries` says.
        let was_given_another_device =
            history.lost_a_device && test.nature == Nature::FailsOnce && outcome == Outcome::Flaky;
        if was_given_another_device {
            continue;
        }
        if is_green {
            assert!(
                allows_green(scenario, test),
                "false green: {test:?} gave {outcome}"
            );
        }
        if is_green || !(was_disturbed || is_in_a_halting_unit(scenario, test)) {
            let possible = possible_outcomes(scenario, test);
            assert!(possible.contains(&outcome), "{test:?} gave {outcome}");
        }
        if !was_disturbed && !history.had_a_recovery {
            // One for trouble beside neighbours, and one for an `oom` after other units.
            let free_retries = match test.nature {
                Nature::NeedsWholeDevice | Nature::TakesTooMuchMemory => 1,
                Nature::FaultsDevice | Nature::FaultsAndHangs => 1,
                Nature::Crashes | Nature::CrashesSlowly if !scenario.device_deaths.is_empty() => 1,
                Nature::IsKilledForMemory => 2,
                _ => 0,
            };
            assert!(
                results <= 1 + scenario.retries + free_retries,
                "{test:?} has {results} results"
            );
        }
    }
    let is_sound = |test| allows_green(scenario, test) && !is_in_a_halting_unit(scenario, test);
    let runs_a_test = run.rows().any(|row| row.outcome.ran());
    let is_all_sound = scenario.flaw.is_none() && scenario.tests.iter().all(is_sound);
    if !was_disturbed && is_all_sound && runs_a_test {
        assert!(is_green, "false red: {:#?}", history.journal);
    }
    let has_reason_to_stop = scenario.cancelled_at.is_some()
        || scenario.fail_fast
        || history.lost_a_device
        || scenario.flaw.is_some();
    assert!(
        history.stop.is_none() || has_reason_to_stop,
        "it stopped: {:?}",
        history.stop
    );
}

fn check_halt(scenario: &Scenario, history: &History, run: &Run) {
    let red = run.rows().filter(|row| row.outcome.is_red()).count();
    let is_due = scenario.most_failures.is_some_and(|most| red >= most);
    let mut quirks = scenario.units.iter().map(|unit| unit.quirk);
    let may_halt_anyway = scenario.halted_at.is_some()
        || quirks.any(|quirk| quirk == Quirk::CrashesOnImportByHook)
        || scenario
            .tests
            .iter()
            .any(|test| test.nature == Nature::HaltsRun);
    // The limit is known only once a process has opened a unit.
    let is_limit_exact = scenario.flaw.is_none()
        && !scenario
            .units
            .iter()
            .any(|unit| unit.quirk.is_fatal() || unit.quirk == Quirk::IsOneTest);
    if history.stop.is_none() && !history.lost_a_device {
        assert!(
            is_due || may_halt_anyway || !history.was_halted(),
            "it halted after {red} failures"
        );
        assert!(
            !is_due || !is_limit_exact || history.was_halted(),
            "it went on after {red} failures"
        );
    }
}

fn check_fail_fast(scenario: &Scenario, history: &History, run: &Run) {
    // A retry that was due, and that would have decided, can be lost with its run or its device.
    let may_have_lost_a_retry = history.was_halted() || history.lost_a_device;
    if scenario.fail_fast && run.verdict() == Verdict::Red && !may_have_lost_a_retry {
        assert!(history.stop.is_some(), "--fail-fast did not stop a red run");
    }
}

/// Reads the journal as a report does.
fn fold(scenario: &Scenario, history: &History) -> Run {
    let mut run = Run::default();
    run.apply(Record::Start(Box::new(Start {
        shard: 1,
        shards: 1,
        repeat: 1,
        units: scenario.planned_units().iter().map(Into::into).collect(),
        ..Start::default()
    })));
    for record in &history.journal {
        run.apply(record.clone());
    }
    if history.stop.is_some() {
        let reason = "stopped".to_owned();
        run.apply(Record::Stopped { reason });
    }
    run.apply(Record::End { at: 0.0 });
    run
}

/// A test has one row. If its unit was never listed, the unit's row stands for it.
fn outcome_of(scenario: &Scenario, run: &Run, test: &Test) -> Outcome {
    let quirk = scenario.unit(&test.unit).quirk;
    let outcomes_named = |name: Option<&str>| -> Vec<Outcome> {
        run.rows()
            .filter(|row| *row.unit == *test.unit && row.name == name)
            .map(|row| row.outcome)
            .collect()
    };
    match (
        &outcomes_named(test.name.as_deref())[..],
        &outcomes_named(None)[..],
    ) {
        ([outcome], _) => *outcome,
        ([], [of_unit]) if !of_unit.allows_green() => Outcome::NotRun,
        // The run has ended before anything found the test.
        ([], []) if matches!(quirk, Quirk::IsUnplanned | Quirk::IsCorrected) => Outcome::NotRun,
        outcomes => panic!("{test:?} and its unit have the outcomes {outcomes:?}"),
    }
}

fn results_of(history: &History, test: &Test) -> usize {
    let is_its_result = |record: &&Record| match record {
        Record::Finished(finished) => {
            finished.unit == *test.unit && finished.name.as_deref() == test.name.as_deref()
        }
        _ => false,
    };
    history.journal.iter().filter(is_its_result).count()
}

fn is_in_a_halting_unit(scenario: &Scenario, test: &Test) -> bool {
    let mut of_its_unit = scenario.tests_of(&test.unit);
    of_its_unit.any(|other| other.nature == Nature::HaltsUnit)
}

fn allows_green(scenario: &Scenario, test: &Test) -> bool {
    let possible = possible_outcomes(scenario, test);
    possible.iter().any(|outcome| outcome.allows_green()) && test.nature != Nature::SpoilsExit
}

/// What a test gives in a run that nothing cuts short, on a sound device.
fn possible_outcomes(scenario: &Scenario, test: &Test) -> Vec<Outcome> {
    match test.nature {
        _ if scenario.unit(&test.unit).quirk.is_fatal() => vec![Outcome::NotRun],
        _ if scenario.flaw == Some(Flaw::CrashesInStartUp) => vec![Outcome::NotRun],
        _ if test.is_expected => vec![Outcome::Xfail],
        Nature::SpoilsExit if test.prints_finding => vec![Outcome::Fail],
        Nature::SpoilsExit if scenario.isolates_tests && scenario.kind == WorkerKind::Batch => {
            vec![Outcome::Error]
        }
        Nature::Passes
        | Nature::SpoilsExit
        | Nature::HasOwnLimit
        | Nature::MakesProgress
        | Nature::HaltsRun
        | Nature::HaltsUnit => vec![Outcome::Pass],
        Nature::Skips => vec![Outcome::Skip],
        Nature::FailsOnce if scenario.retries > 0 => vec![Outcome::Flaky],
        Nature::Fails | Nature::FailsOnce | Nature::FailsThenSkips => vec![Outcome::Fail],
        Nature::Hangs => vec![Outcome::Hang],
        Nature::NeedsBrokenFixture => vec![Outcome::Hang, Outcome::NotRun],
        Nature::HasUnstableId => vec![Outcome::NotRun],
        Nature::Crashes | Nature::CrashesSlowly => vec![Outcome::Crash],
        Nature::FaultsDevice | Nature::FaultsAndHangs => vec![Outcome::DeviceFault],
        Nature::StartsTooManyProcesses | Nature::BreaksProtocol => vec![Outcome::Error],
        Nature::TakesTooMuchMemory | Nature::IsKilledForMemory => vec![Outcome::Oom],
        Nature::NeedsWholeDevice if scenario.packing.is_some() => vec![Outcome::Pass],
        Nature::NeedsWholeDevice => vec![Outcome::Pass, Outcome::Flaky],
    }
}
