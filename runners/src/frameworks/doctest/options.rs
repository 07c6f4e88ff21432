//! What is known of doctest's options. Each has a long and a short name, with or without `dt-`.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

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
const RANGE: [&str; 4] = ["first", "f", "last", "l"];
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
    /// The line's own reporters. It has none if it is to be quiet.
    pub reporters: Vec<String>,
    /// Where they are to write.
    pub report: Option<String>,
    /// Of the tests that pass the filters, these are to run.
    pub numbers: RangeInclusive<usize>,
    /// After so many failed assertions, the run is to stop.
    pub abort_after: Option<usize>,
}

impl Arguments {
    pub(super) fn read(mut words: Vec<String>) -> Result<Self> {
        ensure!(
            take(&mut words, &QUERIES).is_none(),
            "with those arguments, doctest runs no test"
        );
        let first = take_number(&mut words, &RANGE[..2])?.unwrap_or(0);
        let last = take_number(&mut words, &RANGE[2..])?.unwrap_or(usize::MAX);
        let reporters = take(&mut words, &["reporters", "r"]).unwrap_or("console".into());
        let mut reporters = Vec::from_iter(reporters.split(',').map(str::to_lowercase));
        let report = take(&mut words, &["out", "o"]);
        let abort_after = take_number(&mut words, &["abort-after", "aa"])?;
        // These would take away the XML, or the exit status.
        take(&mut words, &["no-exitcode", "ne"]);
        if take_switch(&mut words, &["quiet", "q"]) {
            reporters.clear();
        }
        let runs_skipped = take_switch(&mut words, &["no-skip", "ns"]);
        if runs_skipped {
            words.push("--dt-no-skip".into());
        }
        Ok(Self {
            kept: words,
            runs_skipped,
            report,
            reporters,
            numbers: first..=last,
            abort_after: abort_after.filter(|count| *count > 0),
        })
    }

    /// The file that this reporter, and no other, is to write.
    pub(super) fn file_of(&self, reporter: &str) -> Option<&str> {
        self.report
            .as_deref()
            .filter(|_| self.reporters == [reporter])
    }
}

/// As `Framework::selecting_arguments`.
pub(super) fn filters(mut words: Vec<String>) -> Vec<String> {
    let selects = |name: &str| FILTERS.contains(&name) || RANGE.contains(&name);
    words.retain(|word| split(word).is_some_and(|(name, _)| selects(name)));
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

fn take_switch(words: &mut Vec<String>, names: &[&str]) -> bool {
    take(words, names).is_some_and(|value| matches!(&*value, "" | "1" | "true" | "on" | "yes"))
}

fn take_number(words: &mut Vec<String>, names: &[&str]) -> Result<Option<usize>> {
    let number = take(words, names).map(|text| text.parse());
    number
        .transpose()
        .with_context(|| format!("doctest's --{} needs a number", names[0]))
}

/// An option's name and its value.
fn split(word: &str) -> Option<(&str, &str)> {
    let option = word.strip_prefix('-')?.trim_start_matches('-');
    let option = option.strip_prefix("dt-").unwrap_or(option);
    Some(option.split_once('=').unwrap_or((option, "")))
}
