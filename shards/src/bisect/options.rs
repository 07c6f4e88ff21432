//! What a bisection is asked, and what it tells as it goes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use camino::Utf8PathBuf;
use shardwatch_reports::record::Finished;

#[derive(Clone)]
pub struct Options {
    pub from: Option<PathBuf>,
    pub tries: usize,
    pub reset: Option<String>,
    pub budget: Option<Duration>,
    pub out: PathBuf,
    /// As typed, relative to `folder`.
    pub files: Vec<String>,
    pub folder: Utf8PathBuf,
    /// Empty to run the lane itself.
    pub command: Vec<String>,
    /// How this program was called, for the line that reproduces the ending.
    pub program: Vec<String>,
}

/// What a bisection over commits is asked as well.
pub struct CommitOptions {
    /// A revision at which all was well.
    pub good: String,
    /// Look for a slowdown, and not for a red result.
    pub slower: bool,
    /// A shell line that builds a commit.
    pub build: Option<String>,
}

/// What a bisection tells whoever started it.
pub enum Progress<'a> {
    /// The latest run in `--from` had nothing to look for, so this one before it is used.
    FromEarlierRun(&'a Path),
    /// Why the first trial cannot start yet.
    Waiting(&'a str),
    Trial(&'a Trial),
    /// A commit has been tried, with this result.
    Commit {
        number: usize,
        title: &'a str,
        result: &'a str,
        seconds: f64,
    },
}

/// One run of a candidate set.
pub struct Trial {
    pub number: usize,
    pub what: String,
    /// By how much its time limit was multiplied.
    pub stretch: u32,
    /// If it reproduced.
    pub ending: Option<Finished>,
    /// It ended in the same way in another place.
    pub elsewhere: bool,
    pub seconds: f64,
    /// About how many will follow, once that can be said.
    pub left: Option<usize>,
}
