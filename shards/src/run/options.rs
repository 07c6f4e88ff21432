//! What the command line asks of a run.

use std::path::PathBuf;

use camino::Utf8PathBuf;

use crate::plan::Shard;

pub struct Options {
    pub shard: Shard,
    pub timings: Option<PathBuf>,
    pub out: PathBuf,
    /// Units, folders and test ids, relative to `folder`.
    pub selection: Vec<String>,
    pub folder: Utf8PathBuf,
    pub rerun: Option<PathBuf>,
    pub repeat: usize,
    pub fail_fast: bool,
    pub allow_empty: bool,
    pub stream_output: bool,
    /// The words that start shardwatch.
    pub program: Vec<String>,
    /// For the test framework.
    pub arguments: Vec<String>,
}
