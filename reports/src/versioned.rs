//! Opens stored JSON that carries a `format` number.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::record::FORMAT;

/// Checks the version first, so that a file from a later release is named as such and not as malformed.
pub(crate) fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let json = std::str::from_utf8(json).map_err(|_| anyhow::anyhow!("it is not UTF-8 text"))?;
    let json = json.trim_start_matches('\u{feff}');
    let Version { format } = serde_json::from_str(json)?;
    ensure!(format == FORMAT, "it has format {format} and this release reads format {FORMAT}; upgrade shardwatch");
    Ok(serde_json::from_str(json)?)
}
