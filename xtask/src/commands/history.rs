//! `history`: what many runs tell of each test.

use anyhow::Result;
use shardwatch_reports::history::{Advice, History, Kind, PAGE_FILE, TestHistory, save};
use shardwatch_reports::text;

use crate::cli;
use crate::context::Context;
use crate::status::Status;

const MOST_SHOWN: usize = 30;
const MOST_COSTLY: usize = 5;

pub(super) fn run(args: &cli::History, context: &Context<'_>) -> Result<Status> {
    let folders = args.folders.clone();
    let out = args.out.clone();
    let history = context.interruptible("reading the runs", move || {
        let history = History::read(&folders)?;
        save(&history, &out)?;
        Ok(history)
    })?;
    if args.json {
        let mut json = Vec::new();
        history.write_json(&mut json)?;
        context.console.data(json);
    } else {
        let page = context.shown(args.out.join(PAGE_FILE));
        let closing = format!("{}; plots in {page}\n", history.headline());
        context.console.say(table(&history) + &closing);
    }
    context.deliver()?;
    Ok(Status::Success)
}

fn table(history: &History) -> String {
    let name = |test: &TestHistory| match history.has_several_lanes() {
        true => format!("{}  (lane {})", test.id, test.lane),
        false => test.id.clone(),
    };
    let with_trouble = |test: &TestHistory| {
        let rate = test.flake_rate_in_words();
        let remarks = test.remarks().into_iter();
        let remarks = remarks.map(|remark| format!("{:21}  {remark}", ""));
        let first = format!("{rate:>19}  {}", name(test));
        Vec::from_iter([first].into_iter().chain(remarks))
    };
    let with_cost = |test| vec![format!("{}   {}", name(test), test.cost.in_words())];
    let as_list_line = |test: &TestHistory| {
        let why = match test.quarantine {
            Some(Advice::Add) => format!("flaky in {}", test.flake_rate_in_words()),
            _ => format!("clean for {} runs", test.clean_runs),
        };
        vec![format!("{}  # {why} of lane {}", test.id, test.lane)]
    };
    let of_kind = |kind| history.of_kind(kind).map(with_trouble);
    let with_advice = |advice| history.with_advice(advice).map(as_list_line);
    [
        section(
            "passed over",
            history.notes.iter().map(|note| vec![note.clone()]),
        ),
        section(
            "set apart, since nearly everything failed",
            history.set_apart.iter().map(|run| vec![run.in_words()]),
        ),
        section(
            "costliest",
            history.costliest(MOST_COSTLY).into_iter().map(with_cost),
        ),
        section(
            "broken, with the flake rate before that",
            of_kind(Kind::Broken),
        ),
        section("flaky", of_kind(Kind::Flaky)),
        section(
            "worth a quarantine; paste into the `list` of an [[expect]] with strict = false",
            with_advice(Advice::Add),
        ),
        section(
            "clean long enough to leave the quarantine",
            with_advice(Advice::Remove),
        ),
    ]
    .concat()
}

/// Each of `entries` is some lines.
fn section(title: &str, mut entries: impl Iterator<Item = Vec<String>>) -> String {
    let lines = entries.by_ref().take(MOST_SHOWN).flatten();
    let mut body = String::from_iter(lines.map(|line| format!("  {}\n", text::one_line(&line))));
    if body.is_empty() {
        return body;
    }
    if let more @ 1.. = entries.count() {
        body += &format!("  # and {more} more, in history.json\n");
    }
    format!("{title}:\n{body}")
}
