//! A rerun's folder carries the journals of the runs that it goes on from, so that it alone tells
//! all that has happened in its shard.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::finding::report_folders;
use super::folder::Folder;
use super::journal::{RERUN_OF_FILE, Reader};
use crate::Run;
use crate::render::results::{self, Results};
use crate::stored::record::Start;

/// The journals in `folder`, the earliest first.
pub(crate) fn journals(folder: &Path) -> Result<Vec<Reader>> {
    let own = Reader::open(folder)?;
    if !own.start().goes_on_from_a_run() {
        return Ok(vec![own]);
    }
    let earlier = Reader::open_file(&folder.join(RERUN_OF_FILE)).with_context(|| {
        let folder = folder.display();
        format!("{folder} holds a rerun; hand on the whole folder, and not only its journal")
    })?;
    Ok(vec![earlier, own])
}

/// The first record of the earliest run that `folder` tells of.
pub fn first_start(folder: &Path) -> Result<Start> {
    Ok(journals(folder)?.remove(0).split().0)
}

/// The results at `path` and, if they are a rerun's, of the runs before it too.
pub fn results_so_far(path: &Path) -> Result<Results> {
    if !Reader::open(path).is_ok_and(|own| own.start().goes_on_from_a_run()) {
        return results::load(path);
    }
    let mut run = Run::default();
    for record in journals(path)?.into_iter().flatten() {
        run.apply(record?);
    }
    results::of(&run)
}

/// Copies the journals in `earlier` into the `folder` of its rerun.
pub(crate) fn carry(earlier: &Path, folder: &Folder) -> Result<()> {
    folder.replace(RERUN_OF_FILE, |out| {
        for mut journal in journals(earlier)? {
            while journal.next().transpose()?.is_some() {
                out.write_all(journal.text())?;
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    })
}

/// Of the report folders below `input`, that of this shard's last run.
pub fn latest_below(input: &Path, shard: usize, shards: usize) -> Option<PathBuf> {
    let folders = report_folders(&[input.to_owned()]).folders;
    let runs = folders.into_iter().filter_map(|folder| {
        let (start, _) = Reader::open(&folder).ok()?.split();
        let is_of_shard = (start.shard, start.shards) == (shard, shards) && !start.merged;
        // Two machines' clocks may differ, so the number of reruns counts first.
        let age = (start.rerun_of.len(), start.time as u64);
        (is_of_shard && !start.unplanned).then_some((age, folder))
    });
    runs.max().map(|(_, folder)| folder)
}
