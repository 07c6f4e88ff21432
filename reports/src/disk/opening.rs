//! A report folder from the start of a command until its run is planned.
//!
//! Planning can be slow, and the job can be killed meanwhile. So the earlier run is moved aside
//! first, and reports that say that nothing has run take its place.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::folder::{Folder, log_path};
use super::{earlier, journal, ownership, reruns};
use crate::render::{log_names, results};
use crate::stored::record::{Record, Start};
use crate::text::Secrets;
use crate::{Name, Run};

pub struct Opening {
    path: PathBuf,
    /// The first record of a run that has no plan yet.
    unplanned: Start,
    /// A folder that holds no run is not claimed until there is something to write.
    folder: Option<Folder>,
    /// Where the run that was in the folder has gone.
    earlier: Option<PathBuf>,
    secrets: Secrets,
}

impl Opening {
    /// Leaves the folder as it is for now. `start` needs no units.
    pub(crate) fn later(path: &Path, start: Start) -> Self {
        Self {
            path: path.to_owned(),
            unplanned: Start {
                unplanned: true,
                ..start
            },
            folder: None,
            earlier: None,
            secrets: Secrets::default(),
        }
    }

    /// When this returns, no earlier run in the folder can be taken for the new one. `start` needs
    /// no units.
    pub fn begin(path: &Path, start: Start, secrets: Secrets) -> Result<Self> {
        let mut opening = Self {
            secrets,
            ..Self::later(path, start)
        };
        if earlier::holds_a_run(path) {
            let records = [Record::Start(Box::new(opening.unplanned.clone()))];
            write_run(opening.claim()?, &records)?;
        }
        Ok(opening)
    }

    /// Where the run that was in the folder is now.
    pub fn earlier_run(&self) -> Option<&Path> {
        self.earlier.as_deref()
    }

    /// Where to read `path`, which may name the run that was in the folder, or its `results.json`.
    pub fn follow(&self, path: &Path) -> PathBuf {
        let folder = if path.ends_with(results::FILE) {
            path.with_file_name(".")
        } else {
            path.to_owned()
        };
        match (
            &self.earlier,
            folder.canonicalize(),
            self.path.canonicalize(),
        ) {
            (Some(earlier), Ok(named), Ok(own)) if named == own => earlier.clone(),
            _ => path.to_owned(),
        }
    }

    /// Fails if another tool's file stands where the log of one of these `units` belongs.
    pub fn check_logs(&self, units: &[Name]) -> Result<()> {
        if !self.path.join(log_names::FOLDER).is_dir() {
            return Ok(());
        }
        let mut logs = units.iter().map(|unit| log_path(&self.path, unit));
        logs.try_for_each(|log| ownership::check(&log))
    }

    /// Brings the earlier run back, for a command that is refused or has nothing to run.
    pub fn undo(self) -> Result<()> {
        match &self.earlier {
            Some(kept) => earlier::put_back(kept, &self.path),
            None => Ok(()),
        }
    }

    /// Leaves reports that say why no run was planned.
    pub fn stop(self, mut reason: String) -> Result<Run> {
        self.secrets.mask_in_place(&mut reason);
        let records = [
            Record::Start(Box::new(self.unplanned.clone())),
            Record::Stopped { reason },
        ];
        write_run(&self.into_folder()?, &records)
    }

    /// Takes in the journals of the run in the folder `earlier`, from which this one goes on.
    pub fn go_on_from(&mut self, earlier: &Path) -> Result<()> {
        reruns::carry(earlier, self.claim()?)
    }

    /// The folder, for the planned run to write to.
    pub fn into_folder(mut self) -> Result<Folder> {
        self.claim()?;
        earlier::prune(&self.path);
        Ok(self.folder.expect("it has just been claimed"))
    }

    /// Takes the folder and moves any run in it aside, unless that has been done.
    pub(crate) fn claim(&mut self) -> Result<&Folder> {
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => {
                let folder = Folder::claim(&self.path)?;
                ownership::check_reports(&self.path)?;
                self.earlier = earlier::set_aside(&self.path)?;
                folder
            }
        };
        Ok(self.folder.insert(folder))
    }
}

fn write_run(folder: &Folder, records: &[Record]) -> Result<Run> {
    let mut run = Run::default();
    folder.replace(journal::FILE, |out| {
        for record in records {
            journal::append(out, record)?;
            run.apply(record.clone());
        }
        Ok(())
    })?;
    folder.write_results(&run)?;
    Ok(run)
}
