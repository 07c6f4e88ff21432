//! What each shard keeps of all the others, so that `merge` can account for one that never reports.
//!
//! It is `other-shards.json`, which `merge` reads from one shard and only if some shard is missing.
//! Format 1 also allows it in the journal's first record, so that is read too.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::Name;
use crate::render::timings::Timings;
use crate::stored::record::{FORMAT, Start};
use crate::stored::versioned;

pub(crate) const FILE: &str = "other-shards.json";
const MAX_BYTES: u64 = 1 << 30;

#[derive(Default, Serialize, Deserialize)]
pub struct OtherShards {
    /// Every shard's units.
    pub plan: Vec<Vec<Name>>,
    /// Earlier timings of the units that this shard does not have.
    pub timings: Timings,
}

#[derive(Serialize, Deserialize)]
struct File<Contents> {
    format: u32,
    fingerprint: String,
    shards: Contents,
}

impl OtherShards {
    /// Writes this into the `folder` of the shard that begins with `start`.
    pub fn keep(self, start: &Start, folder: &Folder) -> Result<()> {
        let file = File {
            format: FORMAT,
            fingerprint: start.fingerprint.clone(),
            shards: self,
        };
        folder.replace(FILE, |out| Ok(serde_json::to_writer(out, &file)?))
    }

    /// What the shard in `folder`, whose journal begins with `start`, has kept. It has no plan if
    /// the file was not handed on with the journal.
    pub(crate) fn load(start: &Start, folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        if path.is_file() {
            let file: File<Self> = versioned::load(&path, MAX_BYTES)
                .with_context(|| format!("cannot read {}", path.display()))?;
            if file.fingerprint == start.fingerprint {
                return Ok(file.shards);
            }
        }
        Ok(Self {
            plan: start.plan.clone(),
            timings: Timings {
                units: start.other_timings.clone(),
                tests: start.other_test_timings.clone(),
                ..Timings::default()
            },
        })
    }
}
