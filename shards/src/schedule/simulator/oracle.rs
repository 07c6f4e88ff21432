//! What must be true of every run. It judges by the scenario, and never asks the schedule.

use shardwatch_reports::record::{Record, Start};
use shardwatch_reports::{Outcome, Run, Verdict};
use shardwatch_watchdog::Reason;

use super::process::Process;
use super::scenario::{Nature, Scenario, Test};

/// What a run leaves for the oracle.
#[derive(Default)]
pub(super) struct History {
    pub journal: Vec<Record>,
    /// The tests that a process finished while the schedule was listening, and what each did.
    pub finished: Vec<(usize, Nature)>,
    pub stop: Option<Reason>,
    pub lost_a_device: bool,
    pub had_a_recovery: bool,
}

impl History {
    /// Whether the run was wound down for the suite's limit on failures.
    pub(super) fn was_halted(&self) -> bool {
        self.journal
            .iter()
            .any(|record| matches!(record, Record::Stopped { .. }))
    }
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
        .map(|test| &scenario.tests[test])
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
        let lock_of = |test: &Test| scenario.locks[scenario.number_of(&test.unit)];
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
        let test = &scenario.tests[process.running.expect("it is in a test")];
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

/// Checks that the unit which a starting `test` must come after has given all its results.
pub(super) fn check_order(scenario: &Scenario, history: &History, test: &Test) {
    let Some(earlier) = scenario.predecessors[scenario.number_of(&test.unit)] else {
        return;
    };
    for other in scenario
        .tests
        .iter()
        .filter(|other| scenario.number_of(&other.unit) == earlier)
    {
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
    for (position, test) in scenario.tests.iter().enumerate() {
        let outcome = outcome_of(&run, test);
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
                !should_be_red(scenario, test),
                "false green: {test:?} gave {outcome}"
            );
        }
        if is_green || !was_disturbed {
            let possible = possible_outcomes(scenario, test);
            assert!(possible.contains(&outcome), "{test:?} gave {outcome}");
        }
        if !was_disturbed && !history.had_a_recovery {
            let free_retries = usize::from(test.nature == Nature::NeedsWholeDevice);
            assert!(
                results <= 1 + scenario.retries + free_retries,
                "{test:?} has {results} results"
            );
        }
    }
    let has_red_test = scenario
        .tests
        .iter()
        .any(|test| should_be_red(scenario, test));
    let runs_a_test = run.rows().any(|row| row.outcome.ran());
    if !was_disturbed && !has_red_test && runs_a_test {
        assert!(is_green, "false red: {:#?}", history.journal);
    }
    let has_reason_to_stop =
        scenario.cancelled_at.is_some() || scenario.fail_fast || history.lost_a_device;
    assert!(
        history.stop.is_none() || has_reason_to_stop,
        "it stopped: {:?}",
        history.stop
    );
}

fn check_halt(scenario: &Scenario, history: &History, run: &Run) {
    let red = run.rows().filter(|row| row.outcome.is_red()).count();
    let is_due = scenario.most_failures.is_some_and(|most| red >= most);
    if history.stop.is_none() && !history.lost_a_device {
        assert!(
            is_due || !history.was_halted(),
            "it halted after {red} failures"
        );
        assert!(
            !is_due || history.was_halted(),
            "it went on after {red} failures"
        );
    }
}

/// Reads the journal as a report does. Killed at any record, the run would not be green.
fn fold(scenario: &Scenario, history: &History) -> Run {
    let mut run = Run::default();
    run.apply(Record::Start(Box::new(Start {
        shard: 1,
        shards: 1,
        repeat: 1,
        units: scenario.units().iter().map(Into::into).collect(),
        ..Start::default()
    })));
    for record in &history.journal {
        run.apply(record.clone());
        assert_ne!(run.verdict(), Verdict::Green, "green before its end");
    }
    if history.stop.is_some() {
        let reason = "stopped".to_owned();
        run.apply(Record::Stopped { reason });
    }
    run.apply(Record::End { at: 0.0 });
    run
}

/// A test has one row. If its unit was never listed, the unit's row stands for it.
fn outcome_of(run: &Run, test: &Test) -> Outcome {
    let outcomes_named = |name: Option<&str>| -> Vec<Outcome> {
        run.rows()
            .filter(|row| *row.unit == *test.unit && row.name == name)
            .map(|row| row.outcome)
            .collect()
    };
    match (
        &outcomes_named(Some(&test.name))[..],
        &outcomes_named(None)[..],
    ) {
        ([outcome], _) => *outcome,
        ([], [Outcome::NotRun]) => Outcome::NotRun,
        outcomes => panic!("{test:?} and its unit have the outcomes {outcomes:?}"),
    }
}

fn results_of(history: &History, test: &Test) -> usize {
    let is_its_result = |record: &&Record| match record {
        Record::Finished(finished) => {
            finished.unit == *test.unit && finished.name.as_deref() == Some(&*test.name)
        }
        _ => false,
    };
    history.journal.iter().filter(is_its_result).count()
}

fn should_be_red(scenario: &Scenario, test: &Test) -> bool {
    let is_red_itself = possible_outcomes(scenario, test)
        .iter()
        .all(|outcome| outcome.is_red());
    is_red_itself || test.nature == Nature::SpoilsExit
}

/// What a test gives when it gets to run on a sound device.
fn possible_outcomes(scenario: &Scenario, test: &Test) -> Vec<Outcome> {
    match test.nature {
        _ if test.is_expected => vec![Outcome::Xfail],
        Nature::SpoilsExit if test.prints_finding => vec![Outcome::Fail],
        Nature::SpoilsExit if scenario.isolates_tests => vec![Outcome::Error],
        Nature::Passes | Nature::SpoilsExit => vec![Outcome::Pass],
        Nature::Skips => vec![Outcome::Skip],
        Nature::FailsOnce if scenario.retries > 0 => vec![Outcome::Flaky],
        Nature::Fails | Nature::FailsOnce => vec![Outcome::Fail],
        Nature::Hangs => vec![Outcome::Hang],
        Nature::Crashes => vec![Outcome::Crash],
        Nature::NeedsWholeDevice => vec![Outcome::Pass, Outcome::Flaky],
    }
}
