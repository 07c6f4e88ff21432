//! `probe`: says whether the devices compute.

use anyhow::Result;
use serde_json::json;
use shardwatch_gpu_probes::Health;
use shardwatch_reports::text;
use shardwatch_shards::devices;

use crate::cli;
use crate::context::Context;
use crate::status::Status;

pub(super) fn run(args: &cli::Probe, context: &Context<'_>) -> Result<Status> {
    let findings = devices::survey(
        context.host,
        &context.lane_or_defaults(args.lane.as_deref())?,
    )?;
    // One bad device is bad news however many are good, while a missing driver matters only if
    // nothing else is there.
    let healths = || findings.iter().map(|finding| finding.health);
    let health = healths().max().filter(|worst| {
        *worst > Health::Refused || !healths().any(|health| health == Health::Healthy)
    });
    let health = health.unwrap_or(Health::Healthy);
    if args.json {
        let answer = format!("{:#}\n", json!({"health": health, "devices": findings}));
        context.console.data(&*context.host.secrets.mask(&answer));
        context.deliver()?;
    } else {
        context.console.say(
            findings
                .iter()
                .map(|finding| format!("{}\n", text::plain(&finding.to_string())))
                .collect(),
        );
    }
    Ok(match health {
        Health::Healthy => Status::Success,
        Health::Absent | Health::Refused => Status::Incomplete,
        Health::OutOfMemory | Health::Broken | Health::Hung => Status::Red,
    })
}
