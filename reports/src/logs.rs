//! Keeps each unit's output under `logs/`, bounded by its head and its tail.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};

pub(crate) const FOLDER: &str = "logs";
/// Written as it comes. Red tests are written at once for a while longer.
const HEAD: usize = 2 << 20;
const HEAD_IF_RED: usize = 8 << 20;
/// Held back, and written when the unit is put down.
const TAIL: usize = 256 << 10;
/// Past this, the tail is held until the run ends, however often the unit is resumed.
const MOST: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct Logs {
    units: HashMap<String, Log>,
}

#[derive(Default)]
struct Log {
    written: usize,
    dropped: usize,
    tail: VecDeque<u8>,
}

impl Logs {
    pub(crate) fn add(&mut self, folder: &Path, unit: &str, entry: &str, red: bool) -> Result<()> {
        let log = self.units.entry(unit.to_owned()).or_default();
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
        self.units.get_mut(unit).map_or(Ok(()), |log| log.flush(folder, unit))
    }

    pub(crate) fn flush_all(&mut self, folder: &Path) -> Result<()> {
        self.units.iter_mut().try_for_each(|(unit, log)| log.write_tail(folder, unit))
    }
}

impl Log {
    fn flush(&mut self, folder: &Path, unit: &str) -> Result<()> {
        if self.written < MOST { self.write_tail(folder, unit) } else { Ok(()) }
    }

    fn write_tail(&mut self, folder: &Path, unit: &str) -> Result<()> {
        if self.dropped > 0 {
            let gap = format!("[… {} bytes left out …]\n", std::mem::take(&mut self.dropped));
            self.write(folder, unit, gap.as_bytes())?;
        }
        let tail = Vec::from(std::mem::take(&mut self.tail));
        if tail.is_empty() { Ok(()) } else { self.write(folder, unit, &tail) }
    }

    fn write(&mut self, folder: &Path, unit: &str, bytes: &[u8]) -> Result<()> {
        let (path, first) = (path(folder, unit), self.written == 0);
        self.written += bytes.len();
        let write = || {
            if first {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
            }
            (if first { File::create(&path) } else { File::options().append(true).open(&path) })?.write_all(bytes)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The unit's own path, kept inside `logs/`, in characters that artifact stores accept.
pub(crate) fn path(folder: &Path, unit: &str) -> PathBuf {
    let mut path = folder.join(FOLDER);
    for part in Path::new(unit).components() {
        let Component::Normal(part) = part else {
            path.push("__");
            continue;
        };
        let part = part.to_string_lossy().replace(['"', ':', '<', '>', '|', '*', '?', '\r', '\n'], "_");
        path.push(&part[..part.floor_char_boundary(250)]);
    }
    path.add_extension("log");
    path
}

/// Removes a unit's log, and the folders that this leaves empty.
pub(crate) fn remove(folder: &Path, unit: &str) {
    let path = path(folder, unit);
    if fs::remove_file(&path).is_ok() {
        let _ = path.ancestors().skip(1).take_while(|above| *above != folder).try_for_each(fs::remove_dir);
    }
}
