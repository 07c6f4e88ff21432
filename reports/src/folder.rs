//! A report folder: one writer at a time, files replaced atomically, and nobody else's files
//! touched.

use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use same_file::Handle;

use crate::{Run, ignored_folder, junit, logs, page, results, timings};

pub struct Folder {
    path: PathBuf,
    /// The folder itself, locked for as long as this process lives.
    lock: Handle,
}

impl Folder {
    /// Creates the folder if need be, and takes it for this process.
    pub fn claim(path: &Path) -> Result<Self> {
        let open = || {
            ignored_folder::create(path)?;
            Handle::from_path(path)
        };
        let lock = open().with_context(|| format!("cannot write reports to {}", path.display()))?;
        // Network file systems that cannot lock a folder still get their reports.
        if let Err(TryLockError::WouldBlock) = lock.as_file().try_lock() {
            bail!(
                "another run is already writing to {}; wait for it, or choose a different --out",
                path.display()
            );
        }
        Ok(Self {
            path: path.to_owned(),
            lock,
        })
    }

    /// Takes the folder that is at this path now, if the one that was claimed has been removed.
    pub(crate) fn claim_again(&mut self) -> Result<()> {
        if !Handle::from_path(&self.path).is_ok_and(|present| present == self.lock) {
            *self = Self::claim(&self.path)?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes the reports that must be current while the run goes on.
    pub(crate) fn write_results(&self, run: &Run) -> Result<()> {
        self.replace(junit::FILE, |out| junit::write(run, out))?;
        self.replace(results::FILE, |out| results::write(run, out))
    }

    pub fn write_reports(&self, run: &Run) -> Result<()> {
        self.write_results(run)?;
        // A run with no plan knows no timings, and the earlier ones are still there.
        if run.shards.iter().all(|shard| !shard.start.unplanned) {
            self.replace(timings::FILE, |out| timings::write(run, out))?;
        }
        self.replace(page::FILE, |out| page::write(run, out))
    }

    /// Readers see the old file or the new one, never a part.
    pub fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        // A fixed name, so that the next run overwrites a draft that a kill left behind.
        let path = self.path.join(name);
        let draft = self.path.join(format!(".{name}.part"));
        let attempt = || {
            let mut out = BufWriter::with_capacity(1 << 16, File::create(&draft)?);
            write(&mut out)?;
            out.flush()?;
            anyhow::Ok(fs::rename(&draft, &path)?)
        };
        attempt()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Where a unit's log is, within a report folder.
pub fn log_path(folder: &Path, unit: &str) -> PathBuf {
    folder.join(logs::name(unit))
}
