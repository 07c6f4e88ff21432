//! What all of a run's trees share.

use std::cell::OnceCell;

use anyhow::{Context, Result};
use camino::Utf8Path;
use windows_sys::Win32::System::Diagnostics::Debug::{
    SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SEM_NOOPENFILEERRORBOX, SetErrorMode,
};

use super::janitor::Janitor;
use super::job::Job;
use crate::sys::scratch::Scratch;

pub(crate) struct Keepers {
    /// Made when it is first needed, so that a command which starts no process can do without one.
    /// The folder is removed before its janitor is dismissed.
    scratch: OnceCell<(Scratch, Janitor)>,
}

impl Keepers {
    pub(crate) fn new() -> Result<Self> {
        // Children inherit this. A dialog, as for a missing library, would wait for ever.
        // SAFETY: it takes no pointer.
        unsafe {
            SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX)
        };
        Ok(Self {
            scratch: OnceCell::new(),
        })
    }

    /// Fails if no process can be watched here.
    pub(crate) fn check(&self) -> Result<()> {
        Job::new().context("cannot make a Job Object, so tests could not be ended")?;
        self.scratch().map(drop)
    }

    /// A private folder that is removed however the run ends.
    pub(crate) fn scratch(&self) -> Result<&Utf8Path> {
        if let Some((scratch, _)) = self.scratch.get() {
            return Ok(scratch.path());
        }
        let scratch = Scratch::create()?;
        let janitor = Janitor::start(scratch.path()).context("cannot start a helper")?;
        Ok(self.scratch.get_or_init(|| (scratch, janitor)).0.path())
    }

    /// The error mode that is set above keeps Windows from writing dumps.
    pub(crate) fn forbid_core_files(&self) {}

    /// Nothing pauses a run on Windows.
    pub(crate) fn while_paused(&self, wait: impl FnOnce()) {
        wait();
    }
}
