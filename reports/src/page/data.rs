//! Writes the run as the JSON that the page's script reads.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::PathBuf;

use indexmap::IndexSet;
use serde::Serialize;
use serde_json::{Value, json};

use crate::record::{Start, is_session};
use crate::run::ShardState;
use crate::{Outcome, RedGroup, Row, Run, logs, text};

const MOST_SLOWEST: usize = 10;

/// Tests, spans and marks are arrays, in the order that `data.js` unpacks, since there can be
/// 100,000 of them.
pub(super) fn write(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let groups = run.red_groups();
    let mut group_numbers = HashMap::new();
    for (number, group) in groups.iter().enumerate() {
        for row in group.others.iter().chain([&group.first]) {
            group_numbers.insert(row.id(), number);
        }
    }
    let mut units: IndexSet<Cow<'_, str>> = run.units.keys().map(Cow::from).collect();
    out.write_all(b"{\"tests\":")?;
    let tests = run.rows().map(|row| {
        let is_notable = !row.outcome.allows_green() || row.outcome == Outcome::Flaky;
        let trouble = is_notable.then(|| {
            json!({
                "group": group_numbers.get(&row.id()),
                "wasCutShort": row.was_cut_short,
                "flakes": row.flakes().map(|count| format!("{count} of {} samples", row.samples.len())),
                "word": (!is_session(&row.unit) && run.units.contains_key(&*row.unit)).then(|| test_word(&row)),
            })
        });
        (
            units.insert_full(row.unit).0,
            row.name.map(text::one_line),
            row.outcome,
            row.seconds,
            row.message,
            text::plain(row.detail),
            row.device,
            row.place.map(|place| (row.shard, place.slot, place.seconds)),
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
            &span.device,
        )
    });
    write_list(out, spans)?;
    out.write_all(b",\"marks\":")?;
    let marks = run.marks.iter().map(|mark| {
        let name = mark
            .test
            .and_then(|test| run.units[mark.unit].tests.get_index(test));
        let name = name.map(|(name, _)| text::one_line(name));
        (
            mark.unit,
            name,
            mark.shard,
            mark.slot,
            mark.from,
            mark.to,
            mark.outcome,
        )
    });
    write_list(out, marks)?;
    out.write_all(b",\"about\":")?;
    let about = json!({
        "units": Vec::from_iter(units.iter().map(|unit| text::one_line(unit))),
        "logs": log_names(run),
        "shards": Vec::from_iter(run.shards.iter().map(shard)),
        "notes": run.notes(),
        "likenesses": Vec::from_iter(groups.iter().map(RedGroup::likeness)),
        "slowest": slowest(run),
        "commands": run.shards.first().map(|shard| commands(&shard.start)),
    });
    serde_json::to_writer(&mut *out, &about)?;
    out.write_all(b"}")
}

fn shard(shard: &ShardState) -> Value {
    let unfinished = (!shard.ended).then_some("the run has not ended, or was killed");
    json!({
        "label": shard.label(),
        "time": shard.start.time,
        "seconds": shard.seconds,
        "stopped": shard.stopped.as_deref().or(unfinished),
    })
}

/// By the unit's position. Only a unit in which something went wrong is sure to have a log.
fn log_names(run: &Run) -> BTreeMap<usize, PathBuf> {
    let mut names = BTreeMap::new();
    for mark in &run.marks {
        if let Some((unit, _)) = run.units.get_index(mark.unit) {
            names
                .entry(mark.unit)
                .or_insert_with(|| logs::stored_name(&run.shards[mark.shard].start, unit));
        }
    }
    names
}

fn slowest(run: &Run) -> Vec<(Cow<'_, str>, f64)> {
    let units = run.units.iter().filter(|(_, unit)| unit.seconds > 0.0);
    let mut units: Vec<_> = units
        .map(|(name, unit)| (text::one_line(name), unit.seconds))
        .collect();
    units.sort_by(|a, b| b.1.total_cmp(&a.1));
    units.truncate(MOST_SLOWEST);
    units
}

/// The test as an argument in the lane's folder.
fn test_word(row: &Row<'_>) -> String {
    let id = row.id();
    text::shell_line([if id.starts_with('-') {
        format!("./{id}")
    } else {
        id
    }])
}

/// What goes before and after a test in the lines that run it again and that bisect it.
fn commands(start: &Start) -> Value {
    let uses_lane = start.line.as_ref().is_none_or(|line| line.uses_lane);
    let lane = if uses_lane {
        format!(" --lane {}", text::shell_line([&start.lane]))
    } else {
        String::new()
    };
    let (command, last_words) = match &start.line {
        Some(line) => ("run", &line.words),
        None => ("ci", &start.arguments),
    };
    let after = if last_words.is_empty() {
        String::new()
    } else {
        format!(" -- {}", text::shell_line(last_words))
    };
    json!({
        "again": format!("shardwatch {command}{lane}"),
        "afterAgain": after,
        "bisect": format!("shardwatch bisect{lane}"),
        "usualFolder": format!("ci-reports/{}", start.lane),
    })
}

fn write_list(out: &mut impl Write, items: impl Iterator<Item: Serialize>) -> io::Result<()> {
    Ok(serde::Serializer::collect_seq(
        &mut serde_json::Serializer::new(out),
        items,
    )?)
}
