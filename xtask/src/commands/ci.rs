//! `ci` and `run`: run a configured lane, or a user's own line.

use anyhow::Result;
use shardwatch_reports::Verdict;
use shardwatch_shards::run::{self, Ended, Options};
use shardwatch_shards::{Adjustments, Jobs, LaneSource, lane_with_rules_for, shell};

use crate::cli;
use crate::context::Context;
use crate::status::Status;
use crate::views::{Hints, Live, summary};

pub(super) fn ci(args: cli::Ci, context: &Context<'_>) -> Result<Status> {
    let name = args.choice.lane.as_deref();
    let source = LaneSource::find(context.host, context.utf8_folder()?, name)?;
    run_lane(source, args.options, args.arguments, context)
}

pub(super) fn run(args: cli::Run, context: &Context<'_>) -> Result<Status> {
    let name = args.lane.as_deref();
    let source = LaneSource::for_line(context.host, context.utf8_folder()?, name, args.line)?;
    run_lane(source, args.options, Vec::new(), context)
}

fn run_lane(
    source: LaneSource,
    args: cli::RunOptions,
    arguments: Vec<String>,
    context: &Context<'_>,
) -> Result<Status> {
    let mut options = Options {
        shard: args.part.shard,
        timings: args.part.timings,
        out: args.out.unwrap_or_else(|| source.outline().default_out()),
        selection: args.selection,
        folder: context.utf8_folder()?.to_owned(),
        rerun: args.rerun,
        repeat: args.repeat,
        fail_fast: args.fail_fast,
        allow_empty: args.allow_empty,
        stream_output: args.no_capture,
        arguments,
        program: context.program.clone(),
    };
    let adjustments = Adjustments {
        jobs: args.no_capture.then_some(Jobs::Count(1)).or(args.jobs),
        scheduler_option: match (args.no_capture, args.repeat) {
            (true, _) => Some("--no-capture"),
            (_, 2..) => Some("--repeat"),
            _ => None,
        },
        is_replay: false,
        retries: args.retries,
        split_shards: args.split_shards,
        test_timeout: args.test_timeout,
        file_timeout: args.file_timeout,
        lane_timeout: args.lane_timeout,
        arguments: options.arguments.clone(),
    };
    let is_line = matches!(source, LaneSource::Line(_));
    let opening = run::open(context.host, &source.outline().name, &options)?;
    let lane = match source.into_lane(context.host, &adjustments) {
        Ok(lane) => lane,
        Err(error) if is_line => return Err(run::refuse(opening, &options, error)),
        Err(error) => return Err(run::abandon(opening, error)),
    };
    // One test with nothing beside it may as well be heard as it runs.
    options.stream_output |= lane.is_one_command() || lane.has_own_console();
    let hints = Hints {
        context,
        lane: Some(&lane),
        out: &options.out,
        arguments: &context.host.secrets.mark_words(&options.arguments),
    };
    let mut live = Live::new(&hints, options.stream_output);
    let ended = run::run(context.host, &lane, &options, opening, &mut |update| {
        live.show(update)
    });
    drop(live);
    let Ended::Ran { run, error } = ended? else {
        context.console.say(
            "nothing was red or unfinished in that run, so there is nothing to run again\n".into(),
        );
        return Ok(Status::Success);
    };
    if run.verdict() == Verdict::Red
        && lane.has_no_configuration()
        && let Some(name) = lane_with_rules_for(context.utf8_folder()?, &run)
    {
        let name = shell::words([name]);
        context.console.warn(&format!(
            "ci-config.toml has rules for these tests, which `run` takes only with --lane {name}"
        ));
    }
    // When nothing could start, the error is the whole story.
    if error.is_none() || run.rows().any(|row| !row.samples.is_empty()) {
        summary::show(&run, &hints);
    }
    error.map_or(Ok(run.verdict().into()), Err)
}
