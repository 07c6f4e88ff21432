//! Reads a file that a user has typed, up to a limit.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;

pub(super) fn read_text(path: &Utf8Path, most_bytes: u64) -> Result<String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|file| file.take(most_bytes + 1).read_to_string(&mut text));
    read.with_context(|| format!("cannot read {path} as UTF-8 text"))?;
    ensure!(
        text.len() as u64 <= most_bytes,
        "{path} is larger than the limit of {} MiB",
        most_bytes >> 20
    );
    Ok(text)
}
