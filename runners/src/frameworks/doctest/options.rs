//! What is known of doctest's options. Each has a long and a short name, with or without `dt-`.

use anyhow::{Result, ensure};

const FILTERS: [&str; 16] = [
    "test-case",
    "tc",
    "test-case-exclude",
    "tce",
    "test-suite",
    "ts",
    "test-suite-exclude",
    "tse",
    "source-file",
    "sf",
    "source-file-exclude",
    "sfe",
    "subcase",
    "sc",
    "subcase-exclude",
    "sce",
];
const QUERIES: [&str; 14] = [
    "list-test-cases",
    "ltc",
    "list-test-suites",
    "lts",
    "list-reporters",
    "lr",
    "count",
    "c",
    "no-run",
    "nr",
    "help",
    "h",
    "version",
    "v",
];

pub(super) struct Arguments {
    /// For every process.
    pub kept: Vec<String>,
    pub runs_skipped: bool,
    pub junit: Option<String>,
    pub notes: Vec<String>,
}

impl Arguments {
    pub(super) fn read(mut words: Vec<String>) -> Result<Self> {
        ensure!(
            take(&mut words, &QUERIES).is_none(),
            "with those arguments, doctest runs no test"
        );
        ensure!(
            take(&mut words, &["first", "f", "last", "l"]).is_none(),
            "doctest's --first and --last cannot be used in a lane; use a filter or --shard"
        );
        let mut notes = Vec::new();
        let reporters = take(&mut words, &["reporters", "r"]);
        let mut junit = take(&mut words, &["out", "o"]);
        if let Some(file) = junit.take_if(|_| reporters.as_deref() != Some("junit")) {
            notes.push(format!(
                "doctest does not write {file}; the results are in the report folder"
            ));
        }
        if take(&mut words, &["abort-after", "aa"]).is_some() {
            notes.push("doctest's --abort-after has no effect; use --fail-fast".into());
        }
        // These would take away the XML, or the exit status.
        take(&mut words, &["quiet", "q", "no-exitcode", "ne"]);
        let runs_skipped = take(&mut words, &["no-skip", "ns"])
            .is_some_and(|value| matches!(&*value, "" | "1" | "true" | "on" | "yes"));
        if runs_skipped {
            words.push("--dt-no-skip".into());
        }
        Ok(Self {
            kept: words,
            runs_skipped,
            junit,
            notes,
        })
    }
}

/// As `Framework::selecting_arguments`.
pub(super) fn filters(mut words: Vec<String>) -> Vec<String> {
    words.retain(|word| split(word).is_some_and(|(name, _)| FILTERS.contains(&name)));
    words.sort();
    words
}

/// Removes the options with these `names`, and returns the last one's value.
fn take(words: &mut Vec<String>, names: &[&str]) -> Option<String> {
    let taken = words.extract_if(.., |word| {
        split(word).is_some_and(|(name, _)| names.contains(&name))
    });
    Some(split(&taken.last()?)?.1.to_owned())
}

/// An option's name and its value.
fn split(word: &str) -> Option<(&str, &str)> {
    let option = word.strip_prefix('-')?.trim_start_matches('-');
    let option = option.strip_prefix("dt-").unwrap_or(option);
    Some(option.split_once('=').unwrap_or((option, "")))
}
