//! Keeps a few of a report folder's earlier runs, each in a numbered folder under `.earlier`.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::moving::move_file;
use super::{journal, logs, other_shards};
use crate::render::{junit, log_names, page, results, timings};
use crate::stored::record::{Record, Start};

pub(crate) const FOLDER: &str = ".earlier";
/// How many of the latest runs are kept. The last run of the whole lane is kept besides.
const KEPT: usize = 3;
/// Under this name, a step that publishes `**/*.xml` does not take an earlier run's results for the
/// present one's.
const HIDDEN_JUNIT: &str = "junit.xml.earlier";

/// Each file's name in the report folder and among the earlier runs. The journal is last, so that
/// it is still there to say which logs are ours if a kill comes in between.
const FILES: [(&str, &str); 6] = [
    (junit::FILE, HIDDEN_JUNIT),
    (results::FILE, results::FILE),
    (page::FILE, page::FILE),
    (other_shards::FILE, other_shards::FILE),
    (journal::RERUN_OF_FILE, journal::RERUN_OF_FILE),
    (journal::FILE, journal::FILE),
];

/// Whether `folder` holds any report of ours.
pub(crate) fn holds_a_run(folder: &Path) -> bool {
    FILES.iter().any(|(name, _)| folder.join(name).is_file())
}

/// The folders of the runs that came before the one in `folder`, the latest first.
pub fn runs(folder: &Path) -> Vec<PathBuf> {
    numbers(folder)
        .into_iter()
        .map(|number| path_of(folder, number))
        .collect()
}

/// Moves the run in `folder` among the earlier ones, and returns where it went. Its timings also
/// stay where they are.
pub(crate) fn set_aside(folder: &Path) -> Result<Option<PathBuf>> {
    if !holds_a_run(folder) {
        return Ok(None);
    }
    let number = numbers(folder)
        .first()
        .map_or(1, |latest| latest.saturating_add(1));
    let kept = path_of(folder, number);
    let move_all = || {
        fs::create_dir_all(&kept)?;
        fs::write(folder.join(FOLDER).join(".gitignore"), "*\n")?;
        for (name, kept_name) in FILES {
            if name == journal::FILE {
                move_logs(folder, &kept)?;
            }
            move_if_there(&folder.join(name), &kept.join(kept_name))?;
        }
        if folder.join(timings::FILE).is_file() {
            fs::copy(folder.join(timings::FILE), kept.join(timings::FILE))?;
        }
        io::Result::Ok(())
    };
    move_all().with_context(|| format!("cannot move the earlier run to {}", kept.display()))?;
    Ok(Some(kept))
}

/// Undoes `set_aside`.
pub(crate) fn put_back(kept: &Path, folder: &Path) -> Result<()> {
    let move_all = || {
        move_logs(kept, folder)?;
        for (name, kept_name) in FILES {
            ignore_absence(fs::remove_file(folder.join(name)))?;
            move_if_there(&kept.join(kept_name), &folder.join(name))?;
        }
        fs::remove_dir_all(kept)
    };
    move_all().with_context(|| format!("cannot bring the earlier run back from {}", kept.display()))
}

/// Removes the earlier runs that are no longer worth keeping. One that cannot be removed does no
/// harm.
pub(crate) fn prune(folder: &Path) {
    let mut kept = 0;
    let mut has_whole_lane = false;
    let mut has_plain_lane = false;
    let is_ours = |path: &PathBuf| holds_a_run(path) || path.join(HIDDEN_JUNIT).is_file();
    for path in runs(folder).into_iter().filter(is_ours) {
        let Some(start) = start_if_it_has_results(&path) else {
            let _ = fs::remove_dir_all(&path);
            continue;
        };
        // Arguments such as `-k` may narrow a run or be part of the usual line, so the last of each
        // kind is kept.
        let is_whole_lane = !start.partial && journal::reached_its_end(&path);
        let is_plain_lane = is_whole_lane && start.arguments.is_empty();
        if kept < KEPT || (is_whole_lane && !has_whole_lane) || (is_plain_lane && !has_plain_lane) {
            kept += 1;
            has_whole_lane |= is_whole_lane;
            has_plain_lane |= is_plain_lane;
        } else {
            let _ = fs::remove_dir_all(&path);
        }
    }
}

/// The first record of the run in `folder`, if any test got a result in it.
pub fn start_if_it_has_results(folder: &Path) -> Option<Start> {
    let (start, records) = journal::Reader::open(folder).ok()?.split();
    let mut records = records.map_while(Result::ok);
    records
        .any(|record| matches!(record, Record::Finished(_) | Record::Started { .. }))
        .then_some(start)
}

fn numbers(folder: &Path) -> Vec<u64> {
    let entries = fs::read_dir(folder.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    let mut numbers: Vec<u64> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    numbers.sort_unstable_by(|a, b| b.cmp(a));
    numbers
}

fn path_of(folder: &Path, number: u64) -> PathBuf {
    folder.join(FOLDER).join(number.to_string())
}

/// Only the journal in `from` knows which of the logs there are ours.
fn move_logs(from: &Path, to: &Path) -> io::Result<()> {
    if !from.join(log_names::FOLDER).is_dir() || !from.join(journal::FILE).is_file() {
        return Ok(());
    }
    for record in journal::Reader::open(from)
        .into_iter()
        .flatten()
        .map_while(Result::ok)
    {
        let Record::Start(start) = record else {
            continue;
        };
        for unit in &start.units {
            let name = log_names::stored_name(&start, unit);
            let log = from.join(&name);
            if log.is_file() {
                logs::create_folder_of(&to.join(&name))?;
                move_file(&log, &to.join(&name))?;
                logs::remove_empty_folders_above(&log, from);
            }
        }
        if !start.merged {
            break;
        }
    }
    Ok(())
}

fn move_if_there(from: &Path, to: &Path) -> io::Result<()> {
    ignore_absence(move_file(from, to))
}

fn ignore_absence(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
