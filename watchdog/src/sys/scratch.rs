//! The run's private temporary folder, which a test that empties `TMPDIR` can take away.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use tempfile::TempDir;

use super::family;

const VARIABLE: &str = if cfg!(windows) { "TMP" } else { "TMPDIR" };

/// Removed when it is dropped, and by the keepers if we are killed.
pub(super) struct Scratch(TempDir);

impl Scratch {
    pub(super) fn create() -> Result<Self> {
        // An empty variable counts as unset, as it does for Python and mktemp.
        let parent = Some(std::env::temp_dir()).filter(|parent| *parent != Path::new(""));
        let parent = std::path::absolute(parent.unwrap_or_else(|| PathBuf::from("/tmp")))?;
        ensure!(
            parent.to_str().is_some(),
            "the temporary folder {parent:?} is not UTF-8; set {VARIABLE} to another"
        );
        let folder = TempDir::with_prefix_in("shardwatch-", &parent);
        Ok(Self(folder.with_context(|| {
            format!(
                "cannot make a folder in {}; set {VARIABLE} to another",
                parent.display()
            )
        })?))
    }

    /// Makes the folder again if it has been removed. It keeps its path, which the keepers know.
    pub(super) fn path(&self) -> Result<&Utf8Path> {
        let path = self.0.path();
        family::ensure_private_folder(path)
            .with_context(|| format!("cannot make {} again", path.display()))?;
        Ok(path.try_into()?)
    }
}
