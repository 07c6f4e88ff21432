//! What many runs tell of each test: whether it is flaky or broken, where, and what it costs.
//!
//! `reading` gathers each attempt from the journals, and `runs` puts the shards together. `streaks`,
//! `places` and `cost` each answer one question about a test. `docs/design/history.md` has the method.

mod cost;
mod page;
mod places;
mod reading;
mod runs;
mod streaks;
mod test;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

pub use self::runs::{RunSummary, SetApart};
pub use self::test::{Advice, Kind, TestHistory};
use crate::disk::folder::Folder;
use crate::disk::ownership;
use crate::stored::record::FORMAT;

pub const PAGE_FILE: &str = "history.html";
const JSON_FILE: &str = "history.json";

/// As `history.json` holds it.
#[derive(Serialize)]
pub struct History {
    format: u32,
    /// The earliest first.
    pub runs: Vec<RunSummary>,
    pub set_apart: Vec<SetApart>,
    /// On what could not be read.
    pub notes: Vec<String>,
    /// The broken, the flaky and the steady, and within each kind the worst first.
    pub tests: Vec<TestHistory>,
}

impl History {
    /// Of the report folders at or below `inputs`, and of the earlier runs that they keep.
    pub fn read(inputs: &[PathBuf]) -> Result<Self> {
        let mut read = reading::read(inputs)?;
        let runs = runs::Runs::of(&read.shard_runs);
        let all = std::mem::take(&mut read.tests).into_iter();
        let mut tests = Vec::from_iter(all.filter_map(|test| TestHistory::of(test, &read, &runs)));
        tests.sort_by(TestHistory::worst_first);
        Ok(Self {
            format: FORMAT,
            runs: runs.summaries,
            set_apart: runs.set_apart,
            notes: read.notes,
            tests,
        })
    }

    pub fn write_json(&self, out: &mut dyn Write) -> Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        Ok(writeln!(out)?)
    }

    pub fn save(&self, out: &Path) -> Result<()> {
        ownership::check(&out.join(JSON_FILE))?;
        ownership::check(&out.join(PAGE_FILE))?;
        let folder = Folder::claim(out)?;
        folder.replace(JSON_FILE, |out| self.write_json(out))?;
        folder.replace(PAGE_FILE, |out| page::write(self, out))
    }

    pub fn has_several_lanes(&self) -> bool {
        self.runs.iter().any(|run| run.lane != self.runs[0].lane)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &TestHistory> {
        self.tests.iter().filter(move |test| test.kind == kind)
    }

    pub fn with_advice(&self, advice: Advice) -> impl Iterator<Item = &TestHistory> {
        let tests = self.tests.iter();
        tests.filter(move |test| test.quarantine == Some(advice))
    }

    /// The `most` that have taken longest over all runs.
    pub fn costliest(&self, most: usize) -> Vec<&TestHistory> {
        let takes_time = |test: &&TestHistory| test.cost.seconds >= 0.01;
        let mut tests = Vec::from_iter(self.tests.iter().filter(takes_time));
        tests.sort_by(|one, other| other.cost.total_seconds.total_cmp(&one.cost.total_seconds));
        tests.truncate(most);
        tests
    }

    /// Such as `10 runs of 3 tests: 1 broken, 1 flaky`.
    pub fn headline(&self) -> String {
        format!(
            "{} of {}: {} broken, {} flaky",
            crate::text::counted(self.runs.len(), "run"),
            crate::text::counted(self.tests.len(), "test"),
            self.of_kind(Kind::Broken).count(),
            self.of_kind(Kind::Flaky).count(),
        )
    }
}
