//! `compare`: what changed between two runs.

use anyhow::Result;
use shardwatch_reports::compare::{Change, Side, compare};
use shardwatch_reports::{results, text};

use crate::cli;
use crate::context::Context;
use crate::status::Status;

const MOST_SHOWN: usize = 50;

pub(super) fn run(args: &cli::Compare, context: &Context<'_>) -> Result<Status> {
    let base = args.base.clone();
    let head = args.head.clone();
    let found = context.interruptible("comparing", move || {
        Ok(compare(&results::load(&base)?, &results::load(&head)?))
    })?;
    let is_too_slow = args.fail_on == Some(cli::FailOn::Slower) && !found.slower.is_empty();
    let status = if is_too_slow || !found.broke.is_empty() {
        Status::Red
    } else if found.head_complete {
        Status::Success
    } else {
        Status::Incomplete
    };
    if args.json {
        context
            .console
            .data(serde_json::to_string_pretty(&found)? + "\n");
        context.deliver()?;
        return Ok(status);
    }
    let outcome = |side: &Side| side.outcome.to_string();
    let seconds = |side: &Side| match side.seconds {
        short if short < 0.1 => format!("{:.0}ms", short * 1000.0),
        long => text::seconds(long),
    };
    let rate = |side: &Side| {
        format!(
            "red or retried in {:.0}% of {}",
            side.flake_rate * 100.0,
            text::counted(side.samples, "sample")
        )
    };
    let sections = [
        section("broke", &found.broke, outcome),
        section("fixed", &found.fixed, outcome),
        section("still red", &found.still_red, outcome),
        section("no longer run", &found.not_run, outcome),
        section("slower", &found.slower, seconds),
        section("flaky", &found.flaky, rate),
        section("added", &found.added, outcome),
        section("removed", &found.removed, outcome),
    ];
    let caveat = if found.noise_known || found.slower.is_empty() {
        ""
    } else {
        "one sample cannot tell slower from noise; run both with --repeat\n"
    };
    let closing = if found.broke.is_empty() && is_too_slow {
        format!("{} slowed", text::counted(found.slower.len(), "test"))
    } else if found.broke.is_empty() && !found.head_complete {
        format!(
            "{} is incomplete, so it does not show that nothing broke",
            context.shown(&args.head)
        )
    } else if found.broke.is_empty() {
        "nothing broke".into()
    } else {
        format!("{} broke", text::counted(found.broke.len(), "test"))
    };
    context
        .console
        .say(format!("{}{caveat}{closing}\n", sections.concat()));
    Ok(status)
}

fn section(title: &str, changes: &[Change], show: impl Fn(&Side) -> String) -> String {
    let lines = changes.iter().take(MOST_SHOWN).map(|change| {
        let sides: Vec<_> = change.base.iter().chain(&change.head).map(&show).collect();
        let why = change
            .head
            .as_ref()
            .filter(|head| head.outcome.is_red())
            .map(|head| format!(": {}", head.message));
        let line = format!(
            "{}  {}{}",
            text::shorten(&change.id, 300),
            sides.join(" → "),
            why.unwrap_or_default()
        );
        format!("  {}\n", text::one_line(&text::shorten(&line, 500)))
    });
    let more = (changes.len() > MOST_SHOWN).then(|| {
        format!(
            "  and {} more; --json lists all\n",
            changes.len() - MOST_SHOWN
        )
    });
    if changes.is_empty() {
        String::new()
    } else {
        format!(
            "{title} ({}):\n{}",
            changes.len(),
            lines.chain(more).collect::<String>()
        )
    }
}
