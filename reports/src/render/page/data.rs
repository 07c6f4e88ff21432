//! Writes the run as the JSON that the page's script reads.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::MAIN_SEPARATOR;

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use crate::model::attempts::Attempt;
use crate::model::run::{ShardState, highest};
use crate::render::log_names;
use crate::stored::record::{Start, is_session};
use crate::{Outcome, RedGroup, Row, Run, text};

const MOST_RANKED: usize = 10;

/// What the page needs to know of a test that is not plainly green.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trouble<'a> {
    /// It stands for tests that were never listed.
    is_no_test: bool,
    attempts: Vec<AttemptRow<'a>>,
    group: Option<usize>,
    was_cut_short: bool,
    flakes: Option<String>,
    word: Option<String>,
}

/// An attempt's outcome, seconds, device and place.
type AttemptRow<'a> = (Outcome, f64, &'a str, Option<(usize, u32, f32)>);

/// Whether the row is of a file that never ran, or of a shard that did not finish.
pub(super) fn is_no_test(run: &Run, row: &Row<'_>) -> bool {
    let holds_tests = row.unit_position.is_none() || run.shards[row.shard].start.units_hold_tests;
    row.outcome == Outcome::NotRun && row.name.is_none() && holds_tests
}

fn attempts<'a>(row: &Row<'a>) -> Vec<AttemptRow<'a>> {
    let of_attempt = |attempt: &'a Attempt| {
        let place = attempt.place;
        (
            attempt.outcome,
            attempt.seconds,
            attempt.device.as_str(),
            place.map(|place| (row.shard, place.slot, place.seconds)),
        )
    };
    row.attempts.iter().map(of_attempt).collect()
}

/// Tests, spans and marks are arrays, in the order that `data.js` unpacks, since there can be
/// a million of them.
pub(super) fn write(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let groups = run.red_groups();
    let mut group_numbers = HashMap::new();
    for (number, group) in groups.iter().enumerate() {
        for row in group.others.iter().chain([&group.first]) {
            group_numbers.insert(row.id(), number);
        }
    }
    // Rows that stand for shards have names that are no unit's.
    let mut other_names: IndexSet<Cow<'_, str>> = IndexSet::new();
    out.write_all(b"{\"tests\":")?;
    let tests = run.rows().map(|row| {
        let position = row.unit_position;
        let is_notable = !row.outcome.allows_green() || row.outcome == Outcome::Flaky;
        let trouble = is_notable.then(|| Trouble {
            is_no_test: is_no_test(run, &row),
            attempts: attempts(&row),
            group: row
                .outcome
                .is_red()
                .then(|| group_numbers.get(&row.id()).copied())
                .flatten(),
            was_cut_short: row.was_cut_short,
            flakes: row
                .flakes()
                .map(|count| format!("{count} of {} samples", row.samples.len())),
            word: (position.is_some() && !is_session(&row.unit)).then(|| test_word(&row)),
        });
        (
            position.unwrap_or_else(|| run.units.len() + other_names.insert_full(row.unit).0),
            row.name.map(text::one_line),
            row.outcome,
            row.seconds,
            row.message,
            text::plain(row.detail),
            row.device,
            row.place
                .map(|place| (row.shard, place.slot, place.seconds)),
            trouble,
        )
    });
    write_list(out, tests)?;
    out.write_all(b",\"spans\":")?;
    let spans = run.spans.iter().map(|span| {
        (
            span.unit,
            span.shard,
            span.slot,
            span.from,
            span.to,
            span.gravest,
            Some(&span.device).filter(|device| !device.is_empty()),
        )
    });
    write_list(out, spans)?;
    out.write_all(b",\"marks\":")?;
    let marks = run.marks.iter().map(|mark| {
        (
            mark.unit,
            mark.test.as_deref().map(text::one_line),
            mark.shard,
            mark.slot,
            mark.from,
            mark.to,
            mark.outcome,
        )
    });
    write_list(out, marks)?;
    out.write_all(b",\"units\":")?;
    let units = run.units.keys().map(|unit| unit.as_str());
    let names = units.chain(other_names.iter().map(|name| &**name));
    write_list(out, names.map(text::one_line))?;
    out.write_all(b",\"about\":")?;
    let about = json!({
        "logs": log_names(run),
        "shards": Vec::from_iter(run.shards.iter().map(shard)),
        "notes": run.notes(),
        "likenesses": Vec::from_iter(groups.iter().map(RedGroup::likeness)),
        "slowest": slowest(run),
        "largest": largest(run),
        "commands": run.shards.first().map(|shard| commands(&shard.start)),
    });
    serde_json::to_writer(&mut *out, &about)?;
    out.write_all(b"}")
}

fn shard(shard: &ShardState) -> Value {
    let unfinished = (!shard.ended).then_some("the run has not ended, or was killed");
    let loads = shard.loads.iter().map(|load| {
        (
            &load.device,
            load.at,
            load.used_bytes,
            load.total_bytes,
            load.busy_percent,
        )
    });
    json!({
        "label": shard.label(),
        "loads": Vec::from_iter(loads),
        "time": shard.start.time,
        "seconds": shard.seconds,
        "stopped": shard.stopped.as_deref().or(unfinished),
    })
}

/// By the unit's position. Only a unit in which something went wrong is sure to have a log.
fn log_names(run: &Run) -> BTreeMap<usize, String> {
    let mut names = BTreeMap::new();
    for mark in &run.marks {
        if let Some((unit, _)) = run.units.get_index(mark.unit) {
            names.entry(mark.unit).or_insert_with(|| {
                let path = log_names::stored_name(&run.shards[mark.shard].start, unit);
                path.to_string_lossy().replace(MAIN_SEPARATOR, "/")
            });
        }
    }
    names
}

fn slowest(run: &Run) -> Vec<(Cow<'_, str>, f64)> {
    let times = run.units.iter().map(|(name, unit)| {
        let seconds = unit.parts().map(|part| part.seconds).sum();
        (name.as_str(), seconds)
    });
    highest(times.filter(|(_, seconds)| *seconds > 0.0), MOST_RANKED)
        .into_iter()
        .map(|(name, seconds)| (text::one_line(name), seconds))
        .collect()
}

fn largest(run: &Run) -> Vec<(Cow<'_, str>, u64)> {
    let units = run.largest_units(MOST_RANKED).into_iter();
    units
        .map(|(name, bytes)| (text::one_line(name), bytes))
        .collect()
}

/// The test as an argument in the lane's folder.
fn test_word(row: &Row<'_>) -> String {
    let id = row.id();
    text::shell_words([if id.starts_with('-') {
        format!("./{id}")
    } else {
        id
    }])
}

/// What goes before and after a test in the lines that run it again and that bisect it.
fn commands(start: &Start) -> Value {
    let uses_lane = start.line.as_ref().is_none_or(|line| line.uses_lane);
    let lane = if uses_lane {
        format!(" --lane {}", text::shell_words([&start.lane]))
    } else {
        String::new()
    };
    let (command, trailing_words) = match &start.line {
        Some(line) => ("run", &line.words),
        None => ("ci", &start.arguments),
    };
    let after = if trailing_words.is_empty() {
        String::new()
    } else {
        format!(" -- {}", text::shell_words(trailing_words))
    };
    let program = start
        .program
        .as_ref()
        .map_or("shardwatch".into(), text::shell_words);
    let limit = |name: &str, seconds: Option<f64>| {
        seconds.map_or(String::new(), |seconds| format!(" --{name}={seconds}"))
    };
    let limits =
        limit("test-timeout", start.test_timeout) + &limit("file-timeout", start.file_timeout);
    json!({
        "again": format!("{program} {command}{lane}{limits}"),
        "afterAgain": after,
        "bisect": format!("{program} bisect{lane}"),
        "usualFolder": format!("ci-reports/{}", start.lane),
    })
}

fn write_list(out: &mut impl Write, items: impl Iterator<Item: Serialize>) -> io::Result<()> {
    Ok(serde::Serializer::collect_seq(
        &mut serde_json::Serializer::new(out),
        items,
    )?)
}
