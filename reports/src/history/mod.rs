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
mod summary;
mod test;

use std::path::Path;

use anyhow::Result;

pub use self::runs::{RunSummary, SetApart};
pub use self::summary::History;
pub use self::test::{Advice, Kind, TestHistory};
use crate::disk::folder::Folder;
use crate::disk::ownership;

pub const PAGE_FILE: &str = "history.html";
const JSON_FILE: &str = "history.json";

/// Writes the JSON and the page into the folder `out`.
pub fn save(history: &History, out: &Path) -> Result<()> {
    ownership::check(&out.join(JSON_FILE))?;
    ownership::check(&out.join(PAGE_FILE))?;
    let folder = Folder::claim(out)?;
    folder.replace(JSON_FILE, |out| history.write_json(out))?;
    folder.replace(PAGE_FILE, |out| page::write(history, out))
}
