//! Keeps a harness's own reports through a trial or a diagnostic run, which would overwrite them.

use std::fs;

use anyhow::{Context, Result};
use camino::Utf8PathBuf;

use crate::api::{Preparation, Scope};

/// Puts the files back as they were when it is dropped.
#[derive(Default)]
pub(crate) struct KeptFiles {
    /// Each file, and its copy if it was there.
    files: Vec<(Utf8PathBuf, Option<tempfile::TempPath>)>,
}

impl KeptFiles {
    /// Keeps nothing in a run that counts.
    pub(crate) fn of(preparation: Preparation<'_>, paths: Vec<Utf8PathBuf>) -> Result<Self> {
        let mut kept = Self::default();
        if preparation.scope != Scope::Trial {
            return Ok(kept);
        }
        for path in paths {
            let mut copy = None;
            if path.is_file() {
                let file = tempfile::NamedTempFile::new_in(preparation.host.scratch()?)?;
                let file = file.into_temp_path();
                fs::copy(&path, &file).with_context(|| format!("cannot keep a copy of {path}"))?;
                copy = Some(file);
            }
            kept.files.push((path, copy));
        }
        Ok(kept)
    }
}

impl Drop for KeptFiles {
    fn drop(&mut self) {
        for (path, copy) in &self.files {
            // A trial that could not write the file has not changed it either.
            let _ = match copy {
                Some(copy) => fs::copy(copy, path).map(drop),
                None => fs::remove_file(path),
            };
        }
    }
}
