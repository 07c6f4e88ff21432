//! `list` and `plan`: show a lane's units and shards without running them.

use anyhow::{Result, ensure};
use serde_json::json;
use shardwatch_reports::text;
use shardwatch_shards::run::{self, Preview};
use shardwatch_shards::{Adjustments, Lane, LaneSource};

use crate::cli::{self, PlanFormat};
use crate::context::Context;
use crate::status::Status;

const GITHUB_MATRIX_JOBS: usize = 256;

fn lane_of(tests: &cli::LaneOrLine, context: &Context<'_>) -> Result<Lane> {
    let name = tests.choice.lane.as_deref();
    let folder = context.utf8_folder()?;
    let source = match &tests.line[..] {
        [] => LaneSource::find(context.host, folder, name)?,
        line => LaneSource::for_line(context.host, folder, name, line.to_vec())?,
    };
    let adjustments = Adjustments {
        split_shards: tests.split_shards,
        ..Adjustments::default()
    };
    source.into_lane(context.host, &adjustments)
}

pub(super) fn list(args: &cli::List, context: &Context<'_>) -> Result<Status> {
    let lane = lane_of(&args.tests, context)?;
    let Preview { plan, .. } = run::preview(
        context.host,
        &lane,
        args.part.shard.count,
        args.part.timings.as_deref(),
    )?;
    context.console.data(
        plan.shards[args.part.shard.number - 1]
            .iter()
            .map(|unit| format!("{unit}\n"))
            .collect::<String>(),
    );
    context.deliver()?;
    Ok(Status::Success)
}

pub(super) fn plan(args: &cli::Plan, context: &Context<'_>) -> Result<Status> {
    let lane = lane_of(&args.tests, context)?;
    let Preview { plan, warnings } =
        run::preview(context.host, &lane, args.shards, args.timings.as_deref())?;
    for warning in warnings {
        context.console.warn(&warning);
    }
    let shards = plan.shards.iter().enumerate().map(|(index, units)| {
        (
            index + 1,
            units,
            plan.seconds.as_ref().map(|all| all[index]),
        )
    });
    match args.format {
        PlanFormat::Github => {
            ensure!(
                args.shards <= GITHUB_MATRIX_JOBS,
                "a GitHub matrix holds at most {GITHUB_MATRIX_JOBS} jobs, not {}",
                args.shards
            );
            // An artifact's name cannot hold a slash, so `index` is there for that.
            let jobs: Vec<_> = shards
                .map(|(index, ..)| json!({"shard": format!("{index}/{}", args.shards), "index": index}))
                .collect();
            context
                .console
                .data(format!("{}\n", json!({"include": jobs})));
        }
        PlanFormat::Text => {
            let basis = if plan.seconds.is_some() {
                "balanced by timings; times are for one worker"
            } else {
                "no timings, so split by count"
            };
            let mut lines = vec![format!(
                "lane {}, plan {}: {basis}",
                lane.name,
                plan.fingerprint(&lane.name)
            )];
            for (index, units, seconds) in shards {
                let estimate = seconds
                    .map(|seconds| format!(", about {}", text::seconds(seconds)))
                    .unwrap_or_default();
                lines.push(format!(
                    "shard {index}/{}: {}{estimate}",
                    args.shards,
                    text::counted(units.len(), "unit")
                ));
                for unit in units {
                    let part = plan
                        .fraction(unit, index)
                        .map_or_else(String::new, |fraction| {
                            format!(" (a part, {:.0}%)", fraction * 100.0)
                        });
                    lines.push(format!("  {}{part}", text::one_line(unit)));
                }
            }
            context.console.say(lines.join("\n") + "\n");
        }
    }
    context.deliver()?;
    Ok(Status::Success)
}
