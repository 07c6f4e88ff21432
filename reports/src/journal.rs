//! Reads and appends to `journal.jsonl`, the one source of every report.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::record::{Record, Start};
use crate::{Run, versioned};

pub const FILE: &str = "journal.jsonl";

/// Folds the journal in `folder`.
pub fn load(folder: &Path) -> Result<Run> {
    let mut run = Run::default();
    for record in Reader::open(folder)? {
        run.apply(record?);
    }
    Ok(run)
}

/// Whether the run died before its journal's first line was whole, and so said nothing at all.
pub(crate) fn never_began(folder: &Path) -> bool {
    let mut first = Vec::new();
    File::open(folder.join(FILE)).and_then(|file| BufReader::new(file).read_until(b'\n', &mut first)).is_ok()
        && !first.ends_with(b"\n")
}

/// Writes a record in one call, so that a kill tears at most the last line.
pub(crate) fn append(journal: &mut dyn Write, record: &Record) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    journal.write_all(&line)
}

/// A journal's records, one at a time. The first is always a `Start`.
pub struct Reader {
    path: String,
    lines: BufReader<File>,
    number: usize,
    first: Option<Start>,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let (path, mut lines, mut first) = (path.display().to_string(), BufReader::new(file), Vec::new());
        lines.read_until(b'\n', &mut first).with_context(|| format!("cannot read {path}"))?;
        let first = versioned::parse(&first).with_context(|| format!("{path} does not start as a journal does"))?;
        Ok(Self { path, lines, number: 1, first: Some(first) })
    }

    /// The first record, apart from the others.
    pub fn split(mut self) -> (Start, Self) {
        (self.first.take().expect("a reader is split before it is read"), self)
    }

    fn read(&mut self) -> Result<Option<Record>> {
        if let Some(start) = self.first.take() {
            return Ok(Some(Record::Start(start)));
        }
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() {
            line.clear();
            self.number += 1;
            if self.lines.read_until(b'\n', &mut line).with_context(|| format!("cannot read {}", self.path))? == 0 {
                return Ok(None);
            }
        }
        match serde_json::from_slice(&line) {
            Ok(record) => Ok(Some(record)),
            // Only the last line can have been torn by a kill.
            Err(_) if self.lines.fill_buf()?.trim_ascii().is_empty() => Ok(None),
            Err(error) => bail!("{}:{}: the journal is damaged: {error}", self.path, self.number),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
