//! Writes and reads `results.json`.

use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::json;

use crate::stored::identity::Identity;
use crate::stored::record::{FORMAT, Note};
use crate::stored::versioned;
use crate::{Counts, Outcome, Run, Sample, Table, Verdict};

pub(crate) const FILE: &str = "results.json";
const MAX_BYTES: u64 = 2 << 30;

/// One entry of `tests`.
#[derive(Debug, Serialize, Deserialize)]
pub struct TestResult<'a> {
    pub unit: Cow<'a, str>,
    pub id: String,
    pub outcome: Outcome,
    pub seconds: f64,
    pub message: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    device: Option<Cow<'a, str>>,
    /// See `Finished::at_shared_end`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub at_shared_end: bool,
    /// Only under `--repeat`.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub samples: Cow<'a, [Sample]>,
}

impl TestResult<'_> {
    /// Whether this is no test, but the `not-run` that stands for a shard which did not reach its
    /// end.
    pub fn stands_for_a_shard(&self) -> bool {
        let label = self
            .id
            .strip_prefix("shard ")
            .and_then(|label| label.split_once('/'));
        let is_label = label.is_some_and(|(shard, shards)| {
            shard.parse::<usize>().and(shards.parse::<usize>()).is_ok()
        });
        is_label && self.outcome == Outcome::NotRun
    }
}

#[derive(Debug, Deserialize)]
pub struct Results {
    #[serde(default)]
    pub lane: String,
    pub verdict: Option<Verdict>,
    /// Absent in files from before it was added.
    complete: Option<bool>,
    #[serde(default)]
    pub shards: Vec<ShardResult>,
    pub tests: Vec<TestResult<'static>>,
}

/// What is read of one entry of `shards`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ShardResult {
    shard: String,
    fingerprint: String,
    pub unplanned: bool,
    pub commit: Option<String>,
    /// Absent for a shard that left no report, and in files from before it was added.
    pub command: Option<Command>,
}

/// What a shard was asked to run, with a mark in the place of each secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct Command {
    /// What `run` was given.
    pub line: Option<Vec<String>>,
    /// What `ci` has passed on to the framework.
    pub arguments: Vec<String>,
}

impl Results {
    /// Whether these are the results of one shard among several.
    pub fn is_one_shard(&self) -> bool {
        matches!(&self.shards[..], [only] if only.shard != "1/1")
    }

    /// Whether these are the results of the shard `K/N` alone.
    pub fn has_only_shard(&self, label: &str) -> bool {
        matches!(&self.shards[..], [only] if only.shard == label)
    }

    /// Whether these are the results of the shard `K/N` in the plan with that `fingerprint`.
    pub fn is_of_shard(&self, label: &str, fingerprint: &str) -> bool {
        self.has_only_shard(label) && self.shards[0].fingerprint == fingerprint
    }

    /// Whether nobody knows which units some shard had.
    pub fn has_unplanned_shard(&self) -> bool {
        self.shards.iter().any(|shard| shard.unplanned)
    }

    /// Whether the run would have been green if nothing were red.
    pub fn is_complete(&self) -> bool {
        self.complete.unwrap_or_else(|| {
            self.verdict != Some(Verdict::Incomplete)
                && self
                    .tests
                    .iter()
                    .all(|test| test.outcome != Outcome::NotRun)
        })
    }
}

/// Whether `load` would find a file.
pub fn are_in(path: &Path) -> bool {
    path.is_file() || path.join(FILE).is_file()
}

/// Reads a report folder's `results.json`, or that file itself.
pub fn load(path: &Path) -> Result<Results> {
    let path = if path.is_file() {
        path.to_owned()
    } else {
        path.join(FILE)
    };
    versioned::load(&path, MAX_BYTES).with_context(|| format!("cannot read {}", path.display()))
}

/// As `load` would read them.
pub(crate) fn of(run: &Run) -> Result<Results> {
    let mut text = Vec::new();
    write(run, &mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    #[derive(Serialize)]
    struct File<'a> {
        format: u32,
        lane: &'a str,
        verdict: Verdict,
        complete: bool,
        counts: Counts,
        seconds: f64,
        shards: Vec<serde_json::Value>,
        notes: Vec<Note>,
        #[serde(skip_serializing_if = "Table::is_empty")]
        device_bytes: Table<u64>,
        #[serde(serialize_with = "tests")]
        tests: &'a Run,
    }
    let shards = run.shards.iter().map(|shard| {
        let identity = shard.start.identity.as_ref();
        json!({
            "shard": shard.label(),
            "id": identity.map(|identity| &identity.id),
            "commit": identity.and_then(Identity::commit),
            "machine": identity.map(|identity| &identity.machine),
            "selection": identity.map(|identity| &identity.selection),
            "command": identity.map(|_| Command {
                line: shard.start.line.as_ref().map(|line| line.words.clone()),
                arguments: shard.start.arguments.clone(),
            }),
            "devices": shard.devices,
            "fingerprint": shard.start.fingerprint,
            "seconds": shard.seconds,
            "unplanned": shard.start.unplanned,
            "ended": shard.ended,
            "stopped": shard.stopped,
        })
    });
    let file = File {
        format: FORMAT,
        lane: run.lane(),
        verdict: run.verdict(),
        complete: run.gap().is_none(),
        counts: run.counts(),
        seconds: run.seconds(),
        shards: shards.collect(),
        notes: run.notes(),
        device_bytes: Table::from_iter(run.unit_peaks().map(|(unit, bytes)| (unit.into(), bytes))),
        tests: run,
    };
    serde_json::to_writer_pretty(&mut *out, &file).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

fn tests<S: Serializer>(run: &&Run, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(run.rows().map(|row| {
        TestResult {
            id: row.id(),
            outcome: row.outcome,
            seconds: row.seconds,
            line: row.line,
            at_shared_end: row.at_shared_end,
            device: row.device.map(Cow::from),
            samples: if run.shards[row.shard].start.repeat > 1 {
                row.samples
            } else {
                &[]
            }
            .into(),
            unit: row.unit,
            message: row.message,
        }
    }))
}
