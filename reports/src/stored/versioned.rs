//! Opens stored JSON that carries a `format` number.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::record::FORMAT;

/// Reads a file of at most `limit` bytes. A pipe or a device does not tell its size beforehand.
pub(crate) fn load<T: DeserializeOwned>(path: &Path, limit: u64) -> Result<T> {
    let file = File::open(path)?;
    let mut size = file.metadata()?.len();
    let mut json = Vec::new();
    if size <= limit {
        size = file.take(limit + 1).read_to_end(&mut json)? as u64;
    }
    ensure!(
        size <= limit,
        "it is larger than the limit of {} MiB",
        limit >> 20
    );
    parse(&json)
}

/// Checks the version first, so that a file from a later release is named as such and not as
/// malformed.
pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let json = std::str::from_utf8(json).map_err(|_| anyhow::anyhow!("it is not UTF-8 text"))?;
    let json = json.trim_start_matches('\u{feff}');
    let Version { format } = serde_json::from_str(json)?;
    ensure!(
        format == FORMAT,
        "it has format {format} and this release reads format {FORMAT}; upgrade shardwatch"
    );
    Ok(serde_json::from_str(json)?)
}
