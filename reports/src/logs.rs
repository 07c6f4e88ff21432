//! Keeps each unit's output under `logs/`, bounded by its head and its tail.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::record::Start;

pub(crate) const FOLDER: &str = "logs";
/// Written as it comes. Red tests are written at once for a while longer.
const HEAD: usize = 2 << 20;
const HEAD_IF_RED: usize = 8 << 20;
/// Held back, and written when the unit is put down.
const TAIL: usize = 256 << 10;
/// Past this, the tail is held until the run ends, however often the unit is resumed.
const MOST: usize = 16 << 20;
/// How often a log is opened before it is clear that its folder cannot be made.
const OPENINGS: usize = 5;

/// Characters that artifact stores refuse in a name.
const REFUSED: [char; 9] = ['"', ':', '<', '>', '|', '*', '?', '\r', '\n'];
/// The most that file systems allow in a name, less room for `.log`.
const LONGEST_PART: usize = 250;
/// Stands for `..` and `/`.
const OUTSIDE: &str = "__";
const HASH_DIGITS: usize = 16;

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
        let is_first = self.written == 0;
        self.written += bytes.len();
        let written = open(folder, &path, is_first).and_then(|mut file| file.write_all(bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

/// The log's folder may be new, and a test may have deleted it or be deleting it now.
fn open(folder: &Path, path: &Path, is_first: bool) -> io::Result<File> {
    let open = || {
        if is_first {
            File::create(path)
        } else {
            File::options().create(true).append(true).open(path)
        }
    };
    let mut opened = open();
    for _ in 1..OPENINGS {
        if opened
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        {
            opened = crate::ignored_folder::create(folder)
                .and_then(|()| create_folder_of(path))
                .and_then(|()| open());
        }
    }
    opened
}

pub(crate) fn create_folder_of(log: &Path) -> io::Result<()> {
    log.parent().map_or(Ok(()), fs::create_dir_all)
}

/// A unit's log within a report folder: the unit's own path under `logs/`. No two units get the
/// same one.
pub(crate) fn name(unit: &str) -> PathBuf {
    name_with(unit, |part, is_folder| {
        // A folder `x.log` would stand where the log of the unit `x` does.
        let could_clash =
            (is_folder && part.ends_with(".log")) || part == OUTSIDE || ends_in_a_hash(part);
        if !could_clash && !part.contains(REFUSED) && part.len() <= LONGEST_PART {
            return part.to_owned();
        }
        let hash: String = Sha256::digest(part)
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        format!(
            "{}~{}",
            acceptable(part, LONGEST_PART - HASH_DIGITS - 1),
            &hash[..HASH_DIGITS]
        )
    })
}

/// Where the run that `start` opens put a unit's log. Runs with no identity added no hash to a
/// name.
pub(crate) fn stored_name(start: &Start, unit: &str) -> PathBuf {
    match start.identity {
        Some(_) => name(unit),
        None => name_with(unit, |part, _| acceptable(part, LONGEST_PART)),
    }
}

/// `rename` is given each part of the unit's path, and whether that part is a folder.
fn name_with(unit: &str, rename: impl Fn(&str, bool) -> String) -> PathBuf {
    let mut path = PathBuf::from(FOLDER);
    let mut parts = Path::new(unit).components().peekable();
    while let Some(part) = parts.next() {
        match part {
            Component::Normal(part) => {
                path.push(rename(&part.to_string_lossy(), parts.peek().is_some()))
            }
            _ => path.push(OUTSIDE),
        }
    }
    path.add_extension("log");
    path
}

fn acceptable(part: &str, longest: usize) -> String {
    part[..part.floor_char_boundary(longest)].replace(REFUSED, "_")
}

fn ends_in_a_hash(part: &str) -> bool {
    part.rsplit_once('~')
        .is_some_and(|(_, end)| end.len() == HASH_DIGITS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_log_stands_in_the_place_of_another_or_of_its_folder() {
        let long = "x".repeat(LONGEST_PART);
        let renamed = name("a:0")
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap()
            .to_owned();
        let units = [
            "a:0",
            "a_0",
            "a*0",
            &renamed,
            "x",
            "x.log",
            "x.log/y",
            "../t",
            "__/t",
            &long,
            &format!("{long}y"),
        ];
        for unit in units {
            let clashing: Vec<_> = units
                .iter()
                .filter(|other| name(other).starts_with(name(unit)))
                .collect();
            assert_eq!(clashing, [&unit]);
            assert!(name(unit).iter().all(|part| part.len() <= 255), "{unit}");
        }
        assert_eq!(
            name("tests/test_a.py"),
            Path::new("logs/tests/test_a.py.log")
        );
    }
}
