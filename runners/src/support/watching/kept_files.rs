//! Keeps a harness's own reports through a trial or a diagnostic run, which would overwrite them.

use std::fs;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use crate::api::Scope;

/// Puts the files back as they were when it is dropped.
pub(crate) struct KeptFiles {
    /// Where the copies go. A run that counts keeps nothing.
    scratch: Option<Utf8PathBuf>,
    /// Each file, and its copy if it was there.
    files: Vec<(Utf8PathBuf, Option<tempfile::TempPath>)>,
}

impl KeptFiles {
    pub(crate) fn new(scope: Scope, scratch: &Utf8Path) -> Self {
        Self {
            scratch: (scope == Scope::Trial).then(|| scratch.to_owned()),
            files: Vec::new(),
        }
    }

    /// A file that is kept already stays as it was then.
    pub(crate) fn keep(&mut self, paths: impl IntoIterator<Item = Utf8PathBuf>) -> Result<()> {
        let Some(scratch) = &self.scratch else {
            return Ok(());
        };
        for path in paths {
            if self.files.iter().any(|(kept, _)| *kept == path) {
                continue;
            }
            let mut copy = None;
            if path.is_file() {
                let file = tempfile::NamedTempFile::new_in(scratch)?.into_temp_path();
                fs::copy(&path, &file).with_context(|| format!("cannot keep a copy of {path}"))?;
                copy = Some(file);
            }
            self.files.push((path, copy));
        }
        Ok(())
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
