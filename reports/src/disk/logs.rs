//! Keeps each unit's output under `logs/`, bounded by its head and its tail.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::ownership;
use crate::render::log_names::name;
use crate::stored::record::{Start, session_unit};

/// Written as it comes. Red tests are written at once for a while longer.
const HEAD: usize = 2 << 20;
const HEAD_IF_RED: usize = 8 << 20;
/// Held back, and written when the unit is put down.
const TAIL: usize = 256 << 10;
/// Past this, the tail is held until the run ends, however often the unit is resumed.
const MOST: usize = 16 << 20;
/// How often a log is opened before it is clear that its folder cannot be made.
const OPENINGS: usize = 5;
/// In a larger run, making every log beforehand would take longer than many of its tests.
const MOST_RESERVED: usize = 5000;

#[derive(Default)]
pub(crate) struct Logs {
    units: HashMap<String, Log>,
    begun: Begun,
    reserved: Vec<PathBuf>,
}

/// The logs that have been begun. Where the file system ignores case, the units `Gemm` and `gemm`
/// have one file, which the second must not empty.
#[derive(Default)]
pub(crate) struct Begun(HashSet<String>);

impl Begun {
    /// Notes the log, and says whether it is new.
    pub(crate) fn insert(&mut self, log: &Path) -> bool {
        self.0.insert(log.to_string_lossy().to_lowercase())
    }
}

#[derive(Default)]
struct Log {
    /// Its next write is this run's first to the file, and replaces what that holds.
    is_first: bool,
    written: usize,
    dropped: usize,
    tail: VecDeque<u8>,
}

impl Logs {
    /// Makes the run's logs, empty. Some suites fail a test during which a new name appears in the
    /// checkout.
    pub(crate) fn reserve_names(&mut self, folder: &Path, start: &Start) {
        if start.units.len() > MOST_RESERVED {
            return;
        }
        let session = session_unit(start.shard, start.shards);
        for unit in start.units.iter().map(|unit| &**unit).chain([&*session]) {
            let path = folder.join(name(unit));
            // A log that cannot be made is an error only once there is something to put in it.
            if open(folder, &path, false).is_ok() {
                self.reserved.push(path);
            }
        }
    }

    /// Removes the reserved logs that have stayed empty.
    pub(crate) fn remove_unused(&self, folder: &Path) {
        for log in &self.reserved {
            if fs::metadata(log).is_ok_and(|file| file.len() == 0) && fs::remove_file(log).is_ok() {
                remove_empty_folders_above(log, folder);
            }
        }
    }

    pub(crate) fn add(&mut self, folder: &Path, unit: &str, entry: &str, red: bool) -> Result<()> {
        let log = self.units.entry(unit.to_owned()).or_insert_with(|| Log {
            is_first: self.begun.insert(&name(unit)),
            ..Log::default()
        });
        if log.written < if red { HEAD_IF_RED } else { HEAD } {
            log.flush(folder, unit)?;
            return log.write(folder, unit, entry.as_bytes());
        }
        log.tail.extend(entry.bytes());
        let excess = log.tail.len().saturating_sub(TAIL);
        log.dropped += log.tail.drain(..excess).len();
        Ok(())
    }

    /// Writes the tails that are held back.
    pub(crate) fn flush(&mut self, folder: &Path, unit: &str) -> Result<()> {
        self.units
            .get_mut(unit)
            .map_or(Ok(()), |log| log.flush(folder, unit))
    }

    pub(crate) fn flush_all(&mut self, folder: &Path) -> Result<()> {
        self.units
            .iter_mut()
            .try_for_each(|(unit, log)| log.write_tail(folder, unit))
    }
}

impl Log {
    fn flush(&mut self, folder: &Path, unit: &str) -> Result<()> {
        if self.written < MOST {
            self.write_tail(folder, unit)
        } else {
            Ok(())
        }
    }

    fn write_tail(&mut self, folder: &Path, unit: &str) -> Result<()> {
        if self.dropped > 0 {
            let gap = format!(
                "[… {} bytes left out …]\n",
                std::mem::take(&mut self.dropped)
            );
            self.write(folder, unit, gap.as_bytes())?;
        }
        let tail = Vec::from(std::mem::take(&mut self.tail));
        if tail.is_empty() {
            Ok(())
        } else {
            self.write(folder, unit, &tail)
        }
    }

    fn write(&mut self, folder: &Path, unit: &str, bytes: &[u8]) -> Result<()> {
        let path = folder.join(name(unit));
        let is_first = std::mem::take(&mut self.is_first);
        if is_first {
            ownership::check(&path)?;
        }
        self.written += bytes.len();
        let written = open(folder, &path, is_first).and_then(|mut file| file.write_all(bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The log's folder may be new, and a test may have deleted it or be deleting it now.
fn open(folder: &Path, path: &Path, is_first: bool) -> io::Result<File> {
    let open = || open_to_write(path, is_first);
    let mut opened = open();
    for _ in 1..OPENINGS {
        if opened
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            opened = crate::disk::ignored_folder::create(folder)
                .and_then(|()| create_folder_of(path))
                .and_then(|()| open());
        }
    }
    opened
}

/// The first to write to a log empties it.
pub(crate) fn open_to_write(log: &Path, is_first: bool) -> io::Result<File> {
    if is_first {
        File::create(log)
    } else {
        File::options().create(true).append(true).open(log)
    }
}

/// This stops at the first folder that still holds something, or at `top`.
pub(crate) fn remove_empty_folders_above(log: &Path, top: &Path) {
    let mut folders = log.ancestors().skip(1).take_while(|above| *above != top);
    let _ = folders.try_for_each(fs::remove_dir);
}

pub(crate) fn create_folder_of(log: &Path) -> io::Result<()> {
    log.parent().map_or(Ok(()), fs::create_dir_all)
}
