//! Finds report folders at any depth, which is where downloads of artifacts put them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{earlier, journal};

#[derive(Default)]
pub(crate) struct Found {
    pub folders: Vec<PathBuf>,
    /// What is not there, or cannot be read.
    pub errors: Vec<walkdir::Error>,
}

/// The report folders at or below `inputs`, without the earlier runs that each of them keeps.
pub(crate) fn report_folders(inputs: &[PathBuf]) -> Found {
    let mut found = Found::default();
    for entry in inputs.iter().flat_map(|input| walk(input)) {
        match entry {
            Ok(entry) if entry.file_name() == journal::FILE && !entry.file_type().is_dir() => {
                let folder = entry.path().parent().map(Path::to_owned);
                found.folders.extend(folder);
            }
            Ok(_) => {}
            Err(error) => found.errors.push(error),
        }
    }
    found
}

fn walk(input: &Path) -> impl Iterator<Item = Result<walkdir::DirEntry, walkdir::Error>> {
    let mut visited = HashSet::new();
    WalkDir::new(input)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(move |entry| {
            let is_earlier_run = entry.depth() > 0 && entry.file_name() == earlier::FOLDER;
            // A link such as `latest` leads to a folder that is no second run.
            let is_new = !entry.file_type().is_dir()
                || visited.insert(entry.path().canonicalize().unwrap_or_default());
            is_new && !is_earlier_run
        })
}
