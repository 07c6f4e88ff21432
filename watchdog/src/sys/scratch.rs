//! The run's private temporary folder. It is not in `TMPDIR`, which some suites empty.

use std::path::PathBuf;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use tempfile::TempDir;

const VARIABLE: &str = "SHARDWATCH_TMPDIR";

/// Removed when it is dropped, and by the keepers if we are killed.
pub(super) struct Scratch {
    path: Utf8PathBuf,
    _remover: TempDir,
}

impl Scratch {
    pub(super) fn create() -> Result<Self> {
        let create_in = |parent| TempDir::with_prefix_in("shardwatch-", parent);
        let folder = match std::env::var_os(VARIABLE).filter(|parent| !parent.is_empty()) {
            Some(chosen) => create_in(chosen.into()),
            // A container may have nothing writable but its usual temporary folder.
            None => create_in(default_parent()).or_else(|_| create_in(std::env::temp_dir())),
        };
        let advice = || format!("cannot make a temporary folder; set {VARIABLE} to another");
        let folder = folder.with_context(advice)?;
        Ok(Self {
            path: Utf8PathBuf::try_from(folder.path().to_owned()).with_context(advice)?,
            _remover: folder,
        })
    }

    pub(super) fn path(&self) -> &Utf8Path {
        &self.path
    }
}

fn default_parent() -> PathBuf {
    let on_windows = std::env::var_os("LOCALAPPDATA").filter(|_| cfg!(windows));
    on_windows.unwrap_or("/var/tmp".into()).into()
}
