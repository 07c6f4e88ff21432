//! All that is known of the runs and their tests.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::reading;
use super::runs::{RunSummary, Runs, SetApart};
use super::test::{Advice, Kind, TestHistory};
use crate::stored::record::FORMAT;
use crate::text;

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
        let runs = Runs::of(&read.shard_runs);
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
            text::counted(self.runs.len(), "run"),
            text::counted(self.tests.len(), "test"),
            self.of_kind(Kind::Broken).count(),
            self.of_kind(Kind::Flaky).count(),
        )
    }
}
