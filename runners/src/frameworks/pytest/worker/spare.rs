//! A pytest process that has been started before its first request, to import slow libraries.

use anyhow::{Context, Result};
use camino::Utf8Path;
use shardwatch_watchdog::RequestPipe;

use super::ranks::Ranks;

const CANNOT_WRITE: &str = "cannot write a file for pytest";

pub(super) struct Spare {
    ranks: Ranks,
    wake: RequestPipe,
}

impl Spare {
    /// `libraries` is the file in which earlier workers have noted what it is to import.
    pub(super) fn new(ranks: Ranks, libraries: &Utf8Path) -> Result<Self> {
        let folder = ranks.folder();
        std::fs::copy(libraries, folder.file("libraries")).context(CANNOT_WRITE)?;
        let wake = RequestPipe::create(&folder.file("wake")).context(CANNOT_WRITE)?;
        Ok(Self { ranks, wake })
    }

    pub(super) fn ranks(&self) -> &Ranks {
        &self.ranks
    }

    /// Has it read its settings and go on as any worker. The pipe must live as long as it does.
    pub(super) fn wake(self) -> Result<(Ranks, RequestPipe)> {
        self.wake.send("\n").context(CANNOT_WRITE)?;
        Ok((self.ranks, self.wake))
    }
}
