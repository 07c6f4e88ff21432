//! Writes and reads `timings.json`.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::record::FORMAT;
pub use crate::record::Timings;
use crate::{Run, versioned};

pub const FILE: &str = "timings.json";
const MAX_BYTES: u64 = 256 << 20;
const MAX_SECONDS: f64 = 1e9;

#[derive(Serialize, Deserialize)]
struct File {
    format: u32,
    seconds: Timings,
}

/// Reads a timings file, or the one in a report folder.
pub fn load(path: &Path) -> Result<Timings> {
    let path = if path.is_dir() {
        path.join(FILE)
    } else {
        path.to_owned()
    };
    let read = || {
        let File { seconds, .. } = versioned::load(&path, MAX_BYTES)?;
        let checked = seconds.into_iter().map(|(unit, seconds)| {
            ensure!(
                (0.0..=MAX_SECONDS).contains(&seconds),
                "{unit} cannot have taken {seconds} seconds"
            );
            Ok((unit.trim_start_matches("./").to_owned(), seconds))
        });
        checked.collect::<Result<_>>()
    };
    read().with_context(|| format!("cannot read timings from {}", path.display()))
}

/// Those of `timings` that are about one of `units`.
pub fn of_units(timings: &Timings, units: impl IntoIterator<Item = impl AsRef<str>>) -> Timings {
    units
        .into_iter()
        .filter_map(|unit| Some((unit.as_ref().to_owned(), *timings.get(unit.as_ref())?)))
        .collect()
}

/// What the run measured, and the earlier timing of each unit that it did not run in full.
pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    let starts = || run.shards.iter().map(|shard| &shard.start);
    let mut seconds: Timings = starts().flat_map(|start| start.timings.clone()).collect();
    let narrowed: HashSet<_> = starts()
        .flat_map(|start| &start.narrowed)
        .map(String::as_str)
        .collect();
    for (unit, measured) in run.unit_seconds() {
        if !(narrowed.contains(unit) && seconds.contains_key(unit)) {
            seconds.insert(unit.to_owned(), (measured * 1e3).round() / 1e3);
        }
    }
    serde_json::to_writer_pretty(
        &mut *out,
        &File {
            format: FORMAT,
            seconds,
        },
    )
    .map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}
