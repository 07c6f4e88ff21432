//! Writes `report.html`: a fixed page, and the run as JSON that its script shows as text.

use std::collections::HashMap;
use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::{Outcome, Run, text};

pub(crate) const FILE: &str = "report.html";
const PAGE: &str = include_str!("page/page.html");
const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = include_str!("page/page.js");

pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    let shard = run
        .shard()
        .map(|shard| format!(", shard {shard}"))
        .unwrap_or_default();
    let title = format!(
        "Lane {}{shard}: {}",
        text::one_line(run.lane()),
        run.verdict()
    );
    let (head, tail) = PAGE
        .split_once("{data}")
        .expect("the page has a place for its data");
    let head = head
        .replace("{style}", STYLE)
        .replace("{verdict}", &run.verdict().to_string())
        .replace(
            "{counts}",
            &format!("{} in {}", run.counts(), text::seconds(run.seconds())),
        )
        .replace("{title}", &html_escape::encode_text(&title));
    out.write_all(head.as_bytes())?;
    write_data(run, &mut ScriptSafe(out))?;
    Ok(out.write_all(tail.replace("{script}", SCRIPT).as_bytes())?)
}

/// Tests and spans are arrays, in the order that `page.js` unpacks, since there can be 100,000 of
/// them.
fn write_data(run: &Run, out: &mut impl Write) -> io::Result<()> {
    let shards = run.shards.iter().map(
        |shard| json!({"label": shard.label(), "seconds": shard.seconds, "stopped": shard.stopped}),
    );
    let mut units = Vec::new();
    let mut indices = HashMap::new();
    let mut unit_index = |unit: &str| match indices.get(unit) {
        Some(&index) => index,
        None => {
            units.push(text::one_line(unit).into_owned());
            *indices.entry(unit.to_owned()).or_insert(units.len() - 1)
        }
    };
    out.write_all(b"{\"tests\":")?;
    write_list(
        out,
        run.rows().map(|row| {
            let place = row
                .place
                .filter(|_| row.outcome.is_red() || row.outcome == Outcome::Flaky);
            let flakes = row
                .flakes()
                .map(|count| format!("{count} of {} samples", row.samples.len()));
            let name = row.name.map(text::one_line);
            let detail = text::plain(row.detail);
            let place = place.map(|(slot, at)| (row.shard, slot, at));
            (
                unit_index(&row.unit),
                name,
                row.outcome,
                row.seconds,
                row.message,
                detail,
                row.device,
                flakes,
                place,
            )
        }),
    )?;
    out.write_all(b",\"spans\":")?;
    let spans = run.spans().map(|(unit, s)| {
        (
            unit_index(unit),
            s.shard,
            s.slot,
            s.from,
            s.to,
            s.gravest,
            &s.device,
        )
    });
    write_list(out, spans)?;
    out.write_all(b",\"about\":")?;
    let about = json!({"units": units, "shards": shards.collect::<Vec<_>>(), "notes": run.notes()});
    serde_json::to_writer(&mut *out, &about)?;
    out.write_all(b"}")
}

fn write_list(out: &mut impl Write, items: impl Iterator<Item: Serialize>) -> io::Result<()> {
    Ok(serde::Serializer::collect_seq(
        &mut serde_json::Serializer::new(out),
        items,
    )?)
}

/// JSON with no `<`, which could otherwise end the script element that holds it.
struct ScriptSafe<'a>(&'a mut dyn Write);

impl Write for ScriptSafe<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (index, part) in bytes.split(|&byte| byte == b'<').enumerate() {
            if index > 0 {
                self.0.write_all(b"\\u003c")?;
            }
            self.0.write_all(part)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
