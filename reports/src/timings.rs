//! Writes and reads `timings.json`.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::record::FORMAT;
use crate::{Run, versioned};

pub const FILE: &str = "timings.json";
const MAX_BYTES: u64 = 256 << 20;
const MAX_SECONDS: f64 = 1e9;

/// Seconds by unit.
pub type Timings = BTreeMap<String, f64>;

#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    seconds: Timings,
}

/// Reads a timings file, or the one in a report folder.
pub fn load(path: &Path) -> Result<Timings> {
    let path = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
    let read = || {
        ensure!(path.metadata()?.len() <= MAX_BYTES, "it is larger than the limit of {} MiB", MAX_BYTES >> 20);
        let File { seconds, .. } = versioned::parse(&std::fs::read(&path)?)?;
        let checked = seconds.into_iter().map(|(unit, seconds)| {
            ensure!((0.0..=MAX_SECONDS).contains(&seconds), "{unit} cannot have taken {seconds} seconds");
            Ok((unit.trim_start_matches("./").to_owned(), seconds))
        });
        checked.collect::<Result<_>>()
    };
    read().with_context(|| format!("cannot read timings from {}", path.display()))
}

pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    let seconds = run.unit_seconds().map(|(unit, seconds)| (unit.to_owned(), (seconds * 1e3).round() / 1e3)).collect();
    serde_json::to_writer_pretty(&mut *out, &File { format: FORMAT, seconds }).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}
