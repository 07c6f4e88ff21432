//! What every command works with.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use camino::Utf8Path;
use shardwatch_shards::{Lane, find_lane, lane_deadline, longest_lane_timeout, only_lane, shell};
use shardwatch_watchdog::Host;

use crate::terminal::Console;

pub(crate) struct Context<'a> {
    pub host: &'a Host,
    pub console: &'a Console,
    /// The current folder.
    pub folder: PathBuf,
    /// The words that start this program.
    pub program: Vec<String>,
}

impl Context<'_> {
    /// The current folder, for a command that puts paths below it into reports or command lines.
    pub(crate) fn utf8_folder(&self) -> Result<&Utf8Path> {
        let folder = &self.folder;
        Utf8Path::from_path(folder)
            .with_context(|| format!("the current folder {folder:?} is not UTF-8; rename it"))
    }

    pub(crate) fn lane(&self, name: Option<&str>) -> Result<Lane> {
        find_lane(self.host, self.utf8_folder()?, name)
    }

    /// For commands that can do without a lane: the named one, the only one, or else every default.
    pub(crate) fn lane_or_defaults(&self, name: Option<&str>) -> Result<Lane> {
        match name {
            Some(_) => self.lane(name),
            None => only_lane(self.utf8_folder()?)
                .inspect(|lane| lane.tell_of_secrets(&self.host.secrets)),
        }
    }

    /// Runs `work`, which needs no lane and can block on slow storage, until a signal or
    /// `lane-timeout` comes.
    pub(crate) fn interruptible<T: Send + 'static>(
        &self,
        doing: &str,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let limit = longest_lane_timeout(self.utf8_folder().ok());
        self.host
            .interruptible(doing, lane_deadline(self.host, limit), work)
    }

    /// Waits until all output is written, for a command whose output is its result.
    pub(crate) fn deliver(&self) -> Result<()> {
        let receipt = self.console.receipt();
        self.interruptible("writing to standard output", move || {
            receipt.recv()?.context("cannot write to standard output")
        })
    }

    /// A path as the user would type it.
    pub(crate) fn shown(&self, path: impl AsRef<Path>) -> String {
        shell::path_from(&self.folder, path)
    }
}
