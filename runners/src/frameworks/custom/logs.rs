//! Finds what a harness has written of a test into its own files, where some keep all the detail.

use std::io::{Read, Seek, SeekFrom};

use camino::Utf8Path;
use memchr::memmem;
use walkdir::WalkDir;

/// How much of a file's end is searched, and how much is taken from the test's name on.
const SEARCHED: u64 = 4 << 20;
const TAKEN: usize = 6 << 10;

/// From the newest file in `folder` that names the test, up to where it names the `next`.
pub(super) fn excerpt(folder: &Utf8Path, name: &str, next: Option<&str>) -> Option<String> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let mut files: Vec<_> = entries
        .filter(|entry| entry.file_type().is_file())
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.into_path())))
        .collect();
    files.sort();
    files.iter().rev().find_map(|(_, path)| {
        let bytes = end_of(path).ok()?;
        let start = last_mention(&bytes, name)?;
        let entry = &bytes[start..bytes.len().min(start + TAKEN)];
        let end = next.and_then(|next| last_mention(entry, next));
        Some(String::from_utf8_lossy(&entry[..end.unwrap_or(entry.len())]).into_owned())
    })
}

fn end_of(path: &std::path::Path) -> std::io::Result<Vec<u8>> {
    let mut file = std::fs::File::open(path)?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(SEARCHED)))?;
    let mut bytes = Vec::new();
    file.take(SEARCHED).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Where the name stands whole, and is not the start of a longer one.
fn last_mention(bytes: &[u8], name: &str) -> Option<usize> {
    let is_whole = |start: &usize| {
        let after = bytes.get(start + name.len());
        after.is_none_or(|byte| b"\"'\r\n".contains(byte))
    };
    memmem::rfind_iter(bytes, name).find(is_whole)
}
