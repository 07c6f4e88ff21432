//! Expands the wildcards in typed paths, which Windows' shells leave to a program.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Component, Path, PathBuf};

use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use crate::cli::Command;

/// Brackets are ordinary characters, as they are to `cmd`.
const WILDCARDS: [char; 2] = ['*', '?'];
const ANY_FOLDERS: &str = "**";

/// What follows `--` is another program's, and stays as it is.
pub(crate) fn expand_in(command: &mut Command) {
    match command {
        Command::Run(args) => expand(&mut args.options.selection),
        Command::Ci(args) => expand(&mut args.options.selection),
        Command::Bisect(args) => expand(&mut args.files),
        Command::Merge(args) => expand(&mut args.folders),
        _ => {}
    }
}

/// A word stays if it matches nothing or a folder cannot be read, so that it is refused by its own
/// name.
fn expand<Word: From<String> + AsRef<OsStr>>(words: &mut Vec<Word>) {
    for word in std::mem::take(words) {
        let has_wildcard = word.as_ref().to_string_lossy().contains(WILDCARDS);
        let matching = has_wildcard.then(|| matching_paths(Path::new(&word)));
        match matching {
            Some(Ok(paths)) if !paths.is_empty() => {
                words.extend(paths.iter().map(|path| path.display().to_string().into()));
            }
            _ => words.push(word),
        }
    }
}

fn matching_paths(pattern: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = vec![PathBuf::new()];
    let mut parts = pattern.components().peekable();
    while let Some(part) = parts.next() {
        let text = part.as_os_str().to_string_lossy();
        let is_pattern = matches!(part, Component::Normal(_)) && text.contains(WILDCARDS);
        if text == ANY_FOLDERS {
            // A folder stands for all that is below it anyway.
            if parts.peek().is_some() {
                paths = folders_within(&paths)?;
            }
        } else if is_pattern {
            paths = matching_entries(&paths, &text)?;
        } else {
            paths.iter_mut().for_each(|path| path.push(part));
        }
    }
    paths.retain(|path| path.exists() || path.with_added_extension("exe").exists());
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The folders themselves, and all below them that are not hidden.
fn folders_within(folders: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let is_wanted = |entry: &DirEntry| {
        let is_hidden = entry.depth() > 0 && entry.file_name().to_string_lossy().starts_with('.');
        entry.file_type().is_dir() && !is_hidden
    };
    let mut paths = Vec::new();
    for folder in folders.iter().filter(|folder| from_here(folder).is_dir()) {
        let walk = WalkDir::new(from_here(folder)).follow_links(true);
        for entry in walk.into_iter().filter_entry(is_wanted) {
            let path = entry?.into_path();
            paths.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    Ok(paths)
}

/// The system knows no folder by the empty path.
fn from_here(folder: &Path) -> PathBuf {
    Path::new(".").join(folder)
}

/// Case is ignored, and a program matches with or without its `.exe`.
fn matching_entries(folders: &[PathBuf], pattern: &str) -> io::Result<Vec<PathBuf>> {
    let expression = regex::escape(pattern)
        .replace(r"\*", ".*")
        .replace(r"\?", ".");
    let matcher = Regex::new(&format!(r"(?i)^{expression}(\.exe)?$")).map_err(io::Error::other)?;
    let mut paths = Vec::new();
    for folder in folders {
        for name in names_in(folder)? {
            let text = name.to_string_lossy();
            let is_hidden = text.starts_with('.') && !pattern.starts_with('.');
            if !is_hidden && matcher.is_match(&text) {
                paths.push(folder.join(&name));
            }
        }
    }
    Ok(paths)
}

/// What is no folder has none.
fn names_in(folder: &Path) -> io::Result<Vec<OsString>> {
    let folder = from_here(folder);
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let entries = folder.read_dir()?;
    entries.map(|entry| Ok(entry?.file_name())).collect()
}
