//! Runs a lane's units: a `Schedule` under the supervisor.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Finished, Record};
use shardwatch_runners::{Runner, Scope};
use shardwatch_watchdog::Stop;

use super::context::RunContext;
use super::controller::ControllerSupervisor;
use super::lane_run::LaneRun;
use super::line::{LineOf, follow_line};
use super::ready::Ready;
use super::supervisor::supervise;
use super::update::{Observer, Update};
use super::width::Width;
use crate::lane::selection::{Pick, Tests};
use crate::plan::Part;
use crate::schedule::{Assignment, RecordedRun, RunPurpose, Schedule, Settings, borrow};

/// Runs `picks` in order or, with `recorded_runs`, each where and when an earlier run did. When this
/// returns, no worker is left.
pub(crate) async fn run_lane(
    run: &LaneRun<'_>,
    ready: &Ready,
    picks: Vec<Pick>,
    mut recorded_runs: Option<Vec<RecordedRun>>,
    observer: &mut Observer<'_>,
) -> Result<()> {
    let lane = run.lane;
    let runner = &*ready.runner;
    let devices = &ready.devices;
    if lane.is_followed() {
        follow_line(run, runner, picks, LineOf::Run, observer).await?;
        return Ok(());
    }
    let controller_starts_first = match runner.controller() {
        Some(controller) => {
            controller.begin(&Vec::from_iter(picks.iter().map(|pick| &pick.unit)))?
        }
        None => false,
    };
    // Nobody takes a selection's verdict for the lane's.
    let stands_for_lane = matches!(run.scope, Scope::Whole | Scope::Shard)
        && picks.iter().all(|pick| pick.tests == Tests::All);
    let assignments = assign(runner, picks, observer)?;
    if let Some(recorded_runs) = &mut recorded_runs {
        recorded_runs.resize(assignments.len(), RecordedRun::default());
    }
    let Width {
        slots,
        jobs_per_device,
        packing,
    } = Width::of(lane, devices, recorded_runs.as_deref());
    // A later trial may have more slots.
    if run.scope != Scope::Trial && !may_use_several_devices(run, &assignments) {
        devices.keep_only(slots);
    }
    let settings = Settings {
        slots,
        devices: &devices.ids,
        bad_devices: devices.bad_count,
        jobs_per_device,
        packing,
        gives_every_device: slots == 1 && lane.runs_ranks(),
        origin: run.origin,
        repeat: run.repeat,
        fail_fast: run.fail_fast,
        purpose: match run.scope {
            Scope::Trial => RunPurpose::Trial,
            _ => RunPurpose::Verdict,
        },
        takes_unplanned_units: run.takes_unplanned_units,
        lane_units: run.lane_units,
        session_unit: &run.session_unit,
        usual: &run.usual,
        pools: runner.pools(),
        request_size: runner.request_size(),
        failure_sets_exit_status: runner.failure_sets_exit_status(),
    };
    let mut schedule = Schedule::new(lane, settings, assignments, recorded_runs);
    let context = RunContext {
        run,
        runner,
        devices,
        halt: Stop::default(),
        packing,
        slots,
    };
    let Some(controller) = runner.controller() else {
        supervise(&context, &mut schedule, observer).await?;
        return match stands_for_lane {
            true => record_too_little_ran(run, runner, observer),
            false => Ok(()),
        };
    };
    let observer = RefCell::new(observer);
    let tell = |update: Update<'_>| (observer.borrow_mut())(update);
    let controller_supervisor = ControllerSupervisor::new(&context, controller, &tell);
    let tests = async {
        let supervised = supervise(&context, &mut schedule, &mut &tell).await;
        (supervised, schedule.is_green_so_far())
    };
    controller_supervisor
        .run_beside(controller_starts_first, tests)
        .await
}

fn record_too_little_ran(
    run: &LaneRun<'_>,
    runner: &dyn Runner,
    observer: &mut Observer<'_>,
) -> Result<()> {
    match runner.why_too_little_ran() {
        Some(reason) if run.stop.get().is_none() => {
            let finished = Finished::of_unit(&run.session_unit, Outcome::NotRun, &reason);
            observer(Update::Record(Record::Finished(finished)))
        }
        _ => Ok(()),
    }
}

fn may_use_several_devices(run: &LaneRun<'_>, assignments: &[Assignment]) -> bool {
    let mut dependencies = assignments.iter().flat_map(|one| &one.dependencies);
    run.lane.devices_for_one_test() > 1
        || dependencies.any(|needs| needs.is_serial || needs.claims_a_pool_twice())
}

/// Adds what the runner knows of each unit, and the units that they need.
fn assign(
    runner: &dyn Runner,
    picks: Vec<Pick>,
    observer: &mut Observer<'_>,
) -> Result<Vec<Assignment>> {
    let mut assignments = Vec::with_capacity(picks.len());
    for Pick {
        unit, tests, part, ..
    } in picks
    {
        let has_tests = runner.has_tests(&unit);
        ensure!(
            has_tests || tests == Tests::All,
            "{unit} is a single test; name it without `::`"
        );
        // Only the build shows that a unit which the plan has divided is a single test.
        if !has_tests && part.as_ref().is_some_and(|part| !part.is_first()) {
            observer(Update::Record(Part::empty_record(&unit)))?;
            continue;
        }
        assignments.push(Assignment {
            dependencies: runner.dependencies(&unit),
            is_borrowed: false,
            unit,
            wanted: tests,
            part,
            has_tests,
        });
    }
    borrow(&mut assignments, |unit| runner.dependencies(unit));
    Ok(assignments)
}
