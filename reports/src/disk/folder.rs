//! A report folder: one writer at a time, files replaced atomically, and nobody else's files
//! touched.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, bail};
use same_file::Handle;

use super::ignored_folder;
use super::moving::{move_and_keep_name, move_file};
use crate::Run;
use crate::render::{junit, log_names, page, results, timings};

pub struct Folder {
    path: PathBuf,
    /// Locked for as long as this process lives.
    lock: Handle,
}

impl Folder {
    /// Creates the folder if need be, and takes it for this process.
    pub fn claim(path: &Path) -> Result<Self> {
        let open = || {
            ignored_folder::create(path)?;
            if cfg!(windows) {
                File::options()
                    .create(true)
                    .append(true)
                    .open(lock_path(path))?;
            }
            Handle::from_path(lock_path(path))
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
        if !Handle::from_path(lock_path(&self.path)).is_ok_and(|present| present == self.lock) {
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

    /// As `write_results`, while tests run. Some suites fail a test during which a new name appears
    /// in the checkout, so the drafts stay until `write_reports`.
    ///
    /// This fails as soon as `is_too_late` is set, and leaves the old file.
    pub(crate) fn refresh_results(&self, run: &Run, is_too_late: &AtomicBool) -> Result<()> {
        self.replace_by(move_and_keep_name, junit::FILE, |out| {
            junit::write(run, &mut Abortable { out, is_too_late })
        })?;
        self.replace_by(move_and_keep_name, results::FILE, |out| {
            results::write(run, &mut Abortable { out, is_too_late })
        })
    }

    /// Two threads share the work, since a cancelled job has only seconds for a million tests.
    pub fn write_reports(&self, run: &Run) -> Result<()> {
        let write_junit = || self.replace(junit::FILE, |out| junit::write(run, out));
        thread::scope(|scope| {
            let helper = thread::Builder::new().spawn_scoped(scope, write_junit);
            let others = self.write_all_but_junit(run);
            let junit = match helper {
                Ok(helper) => helper.join().expect("writing JUnit does not panic"),
                // A machine that is out of processes still gets its reports.
                Err(_) => write_junit(),
            };
            junit.and(others)
        })
    }

    fn write_all_but_junit(&self, run: &Run) -> Result<()> {
        self.replace(results::FILE, |out| results::write(run, out))?;
        // A run with no plan knows no timings, and the earlier ones are still there.
        if run.shards.iter().any(|shard| !shard.start.unplanned) {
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
        self.replace_by(move_file, name, write)
    }

    fn replace_by(
        &self,
        put_in_place: fn(&Path, &Path) -> io::Result<()>,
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
            anyhow::Ok(put_in_place(&draft, &path)?)
        };
        attempt()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// What is locked to claim `folder`. Windows cannot lock a folder itself.
fn lock_path(folder: &Path) -> PathBuf {
    if cfg!(windows) {
        folder.join(".lock")
    } else {
        folder.to_owned()
    }
}

struct Abortable<'a> {
    out: &'a mut dyn Write,
    is_too_late: &'a AtomicBool,
}

impl Write for Abortable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_too_late.load(Ordering::Relaxed) {
            return Err(io::Error::other("a newer report is due"));
        }
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Where a unit's log is, within a report folder.
pub fn log_path(folder: &Path, unit: &str) -> PathBuf {
    folder.join(log_names::name(unit))
}
