//! Reads and appends to `journal.jsonl`, the one source of every report.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::Run;
use crate::stored::record::{Record, Start};
use crate::stored::versioned;

pub const FILE: &str = "journal.jsonl";
/// Beside a rerun's journal: those of the runs that it goes on from.
pub(crate) const RERUN_OF_FILE: &str = "rerun-of.jsonl";
/// The first line names every unit of the lane, so it can be long.
const MAX_LINE_BYTES: usize = 256 << 20;
/// Memory beyond this is given back after a long line.
const USUAL_LINE_BYTES: usize = 1 << 20;
/// Enough for the `stopped` and `end` records.
const TAIL_BYTES: u64 = 8 << 10;

/// Folds the journal in `folder`.
pub fn load(folder: &Path) -> Result<Run> {
    let mut run = Run::default();
    for record in Reader::open(folder)? {
        run.apply(record?);
    }
    Ok(run)
}

/// Whether the run ended without being stopped. Only the journal's last lines are read.
pub(crate) fn reached_its_end(folder: &Path) -> bool {
    let read_tail = || {
        let mut file = File::open(folder.join(FILE))?;
        file.seek(SeekFrom::Start(
            file.metadata()?.len().saturating_sub(TAIL_BYTES),
        ))?;
        let mut tail = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut tail)?;
        io::Result::Ok(tail)
    };
    let tail = read_tail().unwrap_or_default();
    let mut records = tail
        .trim_ascii()
        .rsplit(|&byte| byte == b'\n')
        .map(serde_json::from_slice);
    matches!(records.next(), Some(Ok(Record::End { .. })))
        && !matches!(records.next(), Some(Ok(Record::Stopped { .. })))
}

/// Writes a record in one call, so that a kill tears at most the last line.
pub(crate) fn append(journal: &mut dyn Write, record: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    check_length(&line)?;
    journal.write_all(&line)
}

fn check_length(line: &[u8]) -> io::Result<()> {
    if line.len() > MAX_LINE_BYTES {
        return Err(io::Error::other(format!(
            "a line is longer than the limit of {} MiB",
            MAX_LINE_BYTES >> 20
        )));
    }
    Ok(())
}

/// A journal's records, one at a time. The first is always a `Start`.
pub struct Reader {
    path: String,
    file: BufReader<File>,
    /// The text of the latest record, and its line's number.
    line: Vec<u8>,
    number: usize,
    first: Option<Start>,
}

impl Reader {
    pub fn open(folder: &Path) -> Result<Self> {
        Self::open_file(&folder.join(FILE))
    }

    pub(crate) fn open_file(path: &Path) -> Result<Self> {
        let mut reader = Self::with_first_line(path)?;
        reader.parse_start()?;
        Ok(reader)
    }

    /// `None` if the run died before its journal's first line was whole, and so said nothing at all.
    pub(crate) fn open_if_begun(folder: &Path) -> Result<Option<Self>> {
        let mut reader = Self::with_first_line(&folder.join(FILE))?;
        if !reader.line.ends_with(b"\n") {
            return Ok(None);
        }
        reader.parse_start()?;
        Ok(Some(reader))
    }

    fn with_first_line(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let path = path.display().to_string();
        let mut reader = Self {
            path,
            file: BufReader::new(file),
            line: Vec::new(),
            number: 0,
            first: None,
        };
        reader.read_line()?;
        Ok(reader)
    }

    fn parse_start(&mut self) -> Result<()> {
        let start = versioned::parse(&self.line);
        self.first =
            Some(start.with_context(|| format!("{} does not start as a journal does", self.path))?);
        Ok(())
    }

    pub(crate) fn start(&self) -> &Start {
        self.first.as_ref().expect("no record has been read yet")
    }

    /// The first record, apart from the others.
    pub fn split(mut self) -> (Start, Self) {
        (
            self.first
                .take()
                .expect("a reader is split before it is read"),
            self,
        )
    }

    /// The latest record as it was written, with the events and fields that this release does not
    /// know.
    pub(crate) fn text(&self) -> &[u8] {
        self.line.trim_ascii()
    }

    /// Leaves `line` empty at the end of the file.
    fn read_line(&mut self) -> Result<()> {
        self.line.clear();
        self.line.shrink_to(USUAL_LINE_BYTES);
        self.number += 1;
        let read = self
            .file
            .by_ref()
            .take(MAX_LINE_BYTES as u64 + 1)
            .read_until(b'\n', &mut self.line);
        read.and_then(|_| check_length(&self.line))
            .with_context(|| format!("cannot read {}:{}", self.path, self.number))
    }

    fn read(&mut self) -> Result<Option<Record>> {
        if let Some(start) = self.first.take() {
            return Ok(Some(Record::Start(Box::new(start))));
        }
        match self.advance()? {
            true => self.parse(),
            false => Ok(None),
        }
    }

    /// Goes to the next record without parsing it. Returns false at the end of the file.
    pub(crate) fn advance(&mut self) -> Result<bool> {
        loop {
            self.read_line()?;
            if self.line.is_empty() || !self.text().is_empty() {
                return Ok(!self.line.is_empty());
            }
        }
    }

    /// The record that `advance` has gone to. `None` if a kill has torn it.
    pub(crate) fn parse(&mut self) -> Result<Option<Record>> {
        // Parsing a `Record` first copies all its fields, and a start can name a million units.
        let parsed = if self.line.starts_with(br#"{"event":"start","#) {
            serde_json::from_slice(&self.line).map(Record::Start)
        } else {
            serde_json::from_slice(&self.line)
        };
        match parsed {
            Ok(record) => Ok(Some(record)),
            // Only the last line can have been torn by a kill.
            Err(_) if self.file.fill_buf()?.trim_ascii().is_empty() => Ok(None),
            Err(error) => bail!(
                "{}:{}: the journal is damaged: {error}",
                self.path,
                self.number
            ),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
