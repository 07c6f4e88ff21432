//! Runs a followed line: `Follow` under the supervisor.

use anyhow::Result;
use shardwatch_runners::Runner;
use shardwatch_watchdog::{Stop, Termination};

use super::context::RunContext;
use super::lane_run::LaneRun;
use super::supervisor::supervise;
use super::update::Observer;
use crate::devices::Roster;
use crate::follow::{Follow, Settings, WHOLE_LINE};
use crate::lane::selection::Pick;
use crate::schedule::Packing;

/// Whose line is followed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LineOf {
    Run,
    /// A command for `bisect`. What is in none of its files has no unit, and ends no search.
    Bisection,
}

/// Returns how the line has ended by itself, and the last that it printed. No process is left then.
pub(crate) async fn follow_line(
    run: &LaneRun<'_>,
    runner: &dyn Runner,
    picks: Vec<Pick>,
    owner: LineOf,
    observer: &mut Observer<'_>,
) -> Result<Option<(Termination, String)>> {
    let is_of_run = owner == LineOf::Run;
    let settings = Settings {
        origin: run.origin,
        scope: run.scope,
        fail_fast: run.fail_fast,
        session_unit: if is_of_run { &run.session_unit } else { "" },
        line_unit: if is_of_run { WHOLE_LINE } else { "" },
        output_is_progress: is_of_run,
        usual_times: &run.usual.tests,
        plan: runner.plan(),
    };
    let mut policy = Follow::new(run.lane, settings, picks, &run.narrowing, run.lane_units);
    let context = RunContext {
        run,
        runner,
        devices: &Roster::default(),
        halt: Stop::default(),
        slots: 1,
        packing: Packing::Off,
    };
    supervise(&context, &mut policy, observer).await?;
    Ok(policy.into_exit())
}
