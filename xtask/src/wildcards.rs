//! Expands the wildcards in typed paths, which Windows' shells leave to a program.

use std::ffi::OsStr;

use glob::MatchOptions;

use crate::cli::Command;

/// As a Unix shell does, except that case is ignored.
const MATCHING: MatchOptions = MatchOptions {
    case_sensitive: false,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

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

/// A word that matches nothing stays, so that it is refused by its own name.
fn expand<Word: From<String> + AsRef<OsStr>>(words: &mut Vec<Word>) {
    for word in std::mem::take(words) {
        let paths = matching_paths(&word.as_ref().to_string_lossy());
        if paths.is_empty() {
            words.push(word);
        } else {
            words.extend(paths.into_iter().map(Word::from));
        }
    }
}

/// Nothing if a folder could not be read, since some of what was meant would be left out.
fn matching_paths(word: &str) -> Vec<String> {
    if !word.contains(['*', '?']) {
        return Vec::new();
    }
    let Ok(paths) = glob::glob_with(word, MATCHING) else {
        return Vec::new();
    };
    let paths = paths.map(|path| path.ok()?.into_os_string().into_string().ok());
    paths.collect::<Option<_>>().unwrap_or_default()
}
