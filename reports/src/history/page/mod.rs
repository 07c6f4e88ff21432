//! Writes `history.html`. It has no script, and all users' text passes through `escaped`.

mod plots;

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;

use super::runs::RunSummary;
use super::summary::History;
use super::test::{Advice, Kind, TestHistory};
use crate::render::page::STYLE;
use crate::text;

const MOST_LISTED: usize = 200;
const MOST_COSTLY: usize = 20;
const MOST_BARS: usize = 200;

pub(super) fn write(history: &History, out: &mut dyn Write) -> Result<()> {
    let headline = history.headline();
    let own_style = include_str!("history.css");
    write!(
        out,
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>History of {headline}</title>
<link rel="icon" href="data:,">
<style>
{STYLE}{own_style}</style>
</head>
<body>
<header><h1>History of {headline}</h1>
<p>Each plot goes from the earliest run to the latest. Of a test's outcomes, a low bar is a pass,
a middle one a pass on a retry, and a full one a failure.</p></header>
"#
    )?;
    write_list(out, "notes", "Could not be read", &history.notes)?;
    write_runs(out, &history.runs)?;
    let mut write_section = |id, title, tests: Vec<&TestHistory>| {
        write_tests(out, id, title, &tests, history.has_several_lanes())
    };
    write_section("broken", "Broken", history.of_kind(Kind::Broken).collect())?;
    write_section("flaky", "Flaky", history.of_kind(Kind::Flaky).collect())?;
    write_section("costliest", "Costliest", history.costliest(MOST_COSTLY))?;
    for (id, title, advice) in [
        ("add", "Worth a quarantine", Advice::Add),
        (
            "remove",
            "Clean long enough to leave the quarantine",
            Advice::Remove,
        ),
    ] {
        let ids = history
            .with_advice(advice)
            .map(|test| escaped(&test.id) + "\n");
        let ids = String::from_iter(ids);
        if !ids.is_empty() {
            writeln!(
                out,
                r#"<section id="{id}"><h2>{title}</h2><pre tabindex="0">{ids}</pre></section>"#
            )?;
        }
    }
    let set_apart = Vec::from_iter(history.set_apart.iter().map(|run| run.in_words()));
    write_list(
        out,
        "set-apart",
        "Set apart, since nearly everything failed",
        &set_apart,
    )?;
    Ok(writeln!(out, "</body>\n</html>")?)
}

fn escaped(words: &str) -> String {
    html_escape::encode_text(&text::one_line(words)).into_owned()
}

fn write_list(out: &mut dyn Write, id: &str, title: &str, items: &[String]) -> io::Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    writeln!(out, r#"<section id="{id}"><h2>{title}</h2><ul>"#)?;
    for item in items.iter().take(MOST_LISTED) {
        writeln!(out, "<li>{}</li>", escaped(item))?;
    }
    writeln!(out, "</ul>{}</section>", the_rest(items.len()))
}

fn the_rest(count: usize) -> String {
    match count.saturating_sub(MOST_LISTED) {
        0 => String::new(),
        more => format!("<p>And {more} more, in history.json.</p>"),
    }
}

fn write_runs(out: &mut dyn Write, all: &[RunSummary]) -> io::Result<()> {
    let mut by_lane: BTreeMap<&str, Vec<&RunSummary>> = BTreeMap::new();
    for run in all {
        by_lane.entry(&run.lane).or_default().push(run);
    }
    for (lane, runs) in by_lane {
        let highest = |figure: fn(&RunSummary) -> f64| {
            let groups = runs.chunks(runs.len().div_ceil(MOST_BARS));
            let bars = groups.map(|group| group.iter().map(|run| figure(run)).fold(0.0, f64::max));
            let bars = Vec::from_iter(bars);
            (bars.iter().copied().fold(0.0, f64::max), bars)
        };
        let (most_red, red) = highest(|run| run.red as f64);
        let (most_seconds, seconds) = highest(|run| run.seconds);
        writeln!(
            out,
            r#"<section><h2>Lane {}: {}, from {} to {}</h2><div class="runs">
<figure>{}<figcaption>Red tests in each run, up to {most_red}</figcaption></figure>
<figure>{}<figcaption>All tests' time in each run, up to {}</figcaption></figure>
</div></section>"#,
            escaped(lane),
            text::counted(runs.len(), "run"),
            &text::timestamp(runs[0].time)[..10],
            &text::timestamp(runs[runs.len() - 1].time)[..10],
            plots::bars("bad", "Red tests in each run", &red),
            plots::bars("good", "Time in each run", &seconds),
            text::seconds(most_seconds),
        )?;
    }
    Ok(())
}

fn write_tests(
    out: &mut dyn Write,
    id: &str,
    title: &str,
    tests: &[&TestHistory],
    names_lanes: bool,
) -> io::Result<()> {
    if tests.is_empty() {
        return Ok(());
    }
    writeln!(out, r#"<section id="{id}"><h2>{title}</h2>"#)?;
    for test in tests.iter().take(MOST_LISTED) {
        let mut remarks = test.remarks();
        if names_lanes {
            remarks.insert(0, format!("lane {}", test.lane));
        }
        let seconds = Vec::from_iter(test.points.iter().map(|point| f64::from(point.seconds)));
        writeln!(
            out,
            r#"<div class="entry"><div><p class="id">{}</p><p class="message">{}</p></div>
<figure>{}<figcaption>flakes in {}</figcaption></figure>
<figure>{}<figcaption>{}</figcaption></figure></div>"#,
            escaped(&text::shorten(&test.id, 300)),
            escaped(&remarks.join("; ")),
            plots::fates(&test.points),
            test.flake_rate_in_words(),
            plots::bars("good", "Its time in each run", &seconds),
            test.cost.in_words(),
        )?;
    }
    writeln!(out, "{}</section>", the_rest(tests.len()))
}
