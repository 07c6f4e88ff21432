//! Writes `report.html`: a fixed page, and the run as JSON that its script shows as text.

mod data;

use std::io::{self, Write};

use anyhow::Result;

use crate::{Counts, Run, text};

pub(crate) const FILE: &str = "report.html";
const PAGE: &str = include_str!("page.html");
pub(crate) const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("data.js"),
    include_str!("elements.js"),
    include_str!("address.js"),
    include_str!("lists.js"),
    include_str!("tracks.js"),
    include_str!("loads.js"),
    include_str!("timeline.js"),
    include_str!("start.js"),
);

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
            &format!("{} in {}", counts(run), text::seconds(run.seconds())),
        )
        .replace("{title}", &html_escape::encode_text(&title));
    out.write_all(head.as_bytes())?;
    data::write(run, &mut ScriptSafe(out))?;
    Ok(out.write_all(tail.replace("{script}", SCRIPT).as_bytes())?)
}

/// Such as `12 pass, and 2 files that never ran`.
fn counts(run: &Run) -> String {
    let mut tests = Counts::default();
    let mut files = 0;
    for row in run.rows() {
        match data::is_no_test(run, &row) {
            true => files += usize::from(row.unit_position.is_some()),
            false => tests.add(row.outcome),
        }
    }
    match files {
        0 => tests.to_string(),
        _ => format!(
            "{tests}, and {} that never ran,",
            text::counted(files, "file")
        ),
    }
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
