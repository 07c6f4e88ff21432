//! What must be true of every followed run. It judges by the scenario, and never asks the policy.

use shardwatch_reports::record::{Record, Start};
use shardwatch_reports::{Outcome, Run, Verdict};

use super::scenario::{HarnessPlan, Import, LastStep, Nature, Scenario, Test};
use super::world::History;

pub(super) fn check(scenario: &Scenario, history: &History) {
    let run = fold(history);
    let is_green = run.verdict() == Verdict::Green;
    // With no stand-in, a loss may leave tests unrun.
    let can_go_on = scenario.harnesses.iter().all(|plan| plan.has_stand_in);
    let is_whole = history.stop.is_none() && can_go_on && !ends_early(scenario);
    for (plan, starts) in scenario.harnesses.iter().zip(&history.starts) {
        for (test, starts) in plan.tests.iter().zip(starts) {
            let (due_outcome, due_starts) = due(scenario, plan, test);
            assert!(
                *starts <= due_starts || !can_go_on,
                "{test:?} ran {starts} times"
            );
            if is_whole || is_green {
                assert_eq!(
                    (outcome_of(&run, test), *starts),
                    (due_outcome, due_starts),
                    "{test:?}"
                );
            }
        }
    }
    let should_be_green = should_be_green(scenario);
    assert!(should_be_green || !is_green, "it is falsely green");
    if is_whole {
        assert_eq!(
            is_green,
            should_be_green,
            "it is falsely {:?}",
            run.verdict()
        );
    }
}

/// Whether a steered harness may leave tests unrun, as it would without us.
fn ends_early(scenario: &Scenario) -> bool {
    let plan = &scenario.harnesses[0];
    let fails = |test: &Test| due(scenario, plan, test).0 == Outcome::Fail;
    let stops = plan.stops_at_a_failure && plan.tests.iter().any(fails);
    scenario.is_steered && (stops || plan.fails_a_gate)
}

/// The test's outcome in a run that is not cut short, and how often it is started there.
fn due(scenario: &Scenario, plan: &HarnessPlan, test: &Test) -> (Outcome, usize) {
    let retries = if plan.has_stand_in {
        scenario.retries
    } else {
        0
    };
    let red = match test.nature {
        Nature::Passes => return (Outcome::Pass, 1),
        Nature::Skips => return (Outcome::Skip, 1),
        Nature::FailsOnce if retries > 0 => return (Outcome::Flaky, 2),
        _ if test.is_expected => return (Outcome::Xfail, 1),
        Nature::Fails | Nature::FailsOnce => Outcome::Fail,
        Nature::Crashes => Outcome::Crash,
        Nature::Hangs | Nature::HangsInPython | Nature::TimesOut => Outcome::Hang,
        Nature::PoisonsDevice => Outcome::DeviceFault,
    };
    (red, retries + 1)
}

fn should_be_green(scenario: &Scenario) -> bool {
    let is_sound = |plan: &HarnessPlan| {
        !plan.fails_a_gate
            && plan
                .units
                .iter()
                .all(|(_, import)| *import == Import::Works)
            && plan
                .tests
                .iter()
                .all(|test| due(scenario, plan, test).0.allows_green())
    };
    let mut tests = scenario.harnesses.iter().flat_map(|plan| &plan.tests);
    scenario.harnesses.iter().all(is_sound)
        && tests.any(|test| test.nature != Nature::Skips)
        && matches!(
            scenario.last_step,
            LastStep::PassesOnTheStatus | LastStep::HidesTheStatus
        )
}

fn fold(history: &History) -> Run {
    let mut run = Run::default();
    run.apply(Record::Start(Box::new(Start {
        shard: 1,
        shards: 1,
        repeat: 1,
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

fn outcome_of(run: &Run, test: &Test) -> Outcome {
    let own = run
        .rows()
        .filter(|row| *row.unit == *test.unit && row.name == Some(&test.name));
    match Vec::from_iter(own.map(|row| row.outcome))[..] {
        [outcome] => outcome,
        ref outcomes => panic!("{test:?} has the outcomes {outcomes:?}"),
    }
}
