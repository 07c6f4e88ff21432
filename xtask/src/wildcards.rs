//! Expands the wildcards in typed paths, which Windows' shells leave to a program.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::Result;
use glob::MatchOptions;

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
        let text = word.as_ref().to_string_lossy();
        let matching = text.contains(WILDCARDS).then(|| matching_paths(&text));
        match matching {
            Some(Ok(paths)) if !paths.is_empty() => {
                words.extend(paths.iter().map(|path| path.display().to_string().into()));
            }
            _ => words.push(word),
        }
    }
}

/// Case is ignored, and a program matches with or without its `.exe`.
fn matching_paths(typed: &str) -> Result<BTreeSet<PathBuf>> {
    let options = MatchOptions {
        case_sensitive: false,
        require_literal_separator: true,
        require_literal_leading_dot: true,
    };
    // A folder stands for all that is below it anyway.
    let typed = typed.strip_suffix("**").unwrap_or(typed);
    let as_pattern = |character: char| match character {
        '[' => "[[]".to_owned(),
        _ if character.is_ascii() => character.to_string(),
        // `glob` ignores the case only of ASCII letters.
        _ => format!(
            "[{character}{}{}]",
            character.to_lowercase(),
            character.to_uppercase()
        ),
    };
    let pattern: String = typed.chars().map(as_pattern).collect();
    let mut paths = BTreeSet::new();
    for extension in ["", ".exe"] {
        for path in glob::glob_with(&format!("{pattern}{extension}"), options)? {
            paths.insert(path?);
        }
    }
    Ok(paths)
}
