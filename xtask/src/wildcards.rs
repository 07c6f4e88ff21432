//! Expands the wildcards in typed paths, which Windows' shells leave to a program.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use regex::Regex;

use crate::cli::Command;

/// Brackets are ordinary characters, as they are to `cmd`.
const WILDCARDS: [char; 2] = ['*', '?'];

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
    for part in pattern.components() {
        let text = part.as_os_str().to_string_lossy();
        let is_pattern = matches!(part, Component::Normal(_)) && text.contains(WILDCARDS);
        if is_pattern {
            paths = matching_entries(&paths, &text)?;
        } else {
            paths.iter_mut().for_each(|path| path.push(part));
        }
    }
    paths.retain(|path| path.exists() || path.with_added_extension("exe").exists());
    paths.sort();
    Ok(paths)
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
    let is_no_folder =
        |error: &io::Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
    match Path::new(".").join(folder).read_dir() {
        Err(error) if is_no_folder(&error) => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.file_name())).collect(),
    }
}
