//! A report folder: one writer at a time, files replaced atomically, and nobody else's files touched.

use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::{Run, html, journal, junit, logs, results, timings};

pub struct Folder {
    path: PathBuf,
    /// The folder itself, locked for as long as this process lives.
    _lock: File,
}

impl Folder {
    /// Creates the folder if need be, and takes it for this process.
    pub fn claim(path: &Path) -> Result<Self> {
        let open = || {
            if !path.is_dir() {
                fs::create_dir_all(path)?;
                fs::write(path.join(".gitignore"), "*\n")?;
            }
            File::open(path)
        };
        let lock = open().with_context(|| format!("cannot write reports to {}", path.display()))?;
        // Network file systems that cannot lock a folder still get their reports.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another run is already writing to {}; wait for it, or choose a different --out", path.display());
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes what an earlier run left, so that none of it can be taken for this run's.
    pub(crate) fn clear(&self) -> Result<()> {
        self.remove_logs();
        for name in ["junit.xml", results::FILE, "report.html", timings::FILE] {
            let path = self.path.join(name);
            if path.is_file() {
                fs::remove_file(&path).with_context(|| format!("cannot replace {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Only the journal knows which logs are ours.
    pub(crate) fn remove_logs(&self) {
        if self.path.join(logs::FOLDER).is_dir() {
            for record in journal::Reader::open(&self.path).into_iter().flatten().map_while(Result::ok) {
                if let crate::record::Record::Start(start) = record {
                    start.units.iter().for_each(|unit| logs::remove(&self.path, unit));
                }
            }
        }
    }

    /// Writes the reports that must be current while the run goes on.
    pub(crate) fn write_results(&self, run: &Run) -> Result<()> {
        self.replace("junit.xml", |out| junit::write(run, out))?;
        self.replace(results::FILE, |out| results::write(run, out))
    }

    pub fn write_reports(&self, run: &Run) -> Result<()> {
        self.write_results(run)?;
        self.replace(timings::FILE, |out| timings::write(run, out))?;
        self.replace("report.html", |out| html::write(run, out))
    }

    /// Readers see the old file or the new one, never a part.
    pub fn replace(&self, name: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        // A fixed name, so that the next run overwrites a draft that a kill left behind.
        let (path, draft) = (self.path.join(name), self.path.join(format!(".{name}.part")));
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
    logs::path(folder, unit)
}
