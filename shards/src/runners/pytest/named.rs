//! Works out which files the user asked for by name. pytest runs those whether or not
//! `python_files` matches them.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::config::Lane;
use crate::discovery;
use crate::selection::Pick;

/// For the plugin's `named.py`.
#[derive(Default, Serialize)]
pub(super) struct Named<'a> {
    /// On the command line or in `include`.
    outright: Vec<&'a str>,
    /// By a pattern that says more about a file's name than its extension, such as `check_*.py`.
    /// These yield to a `python_files` that the user has set.
    by_pattern: Vec<&'a str>,
}

impl<'a> Named<'a> {
    pub(super) fn among(picks: &'a [Pick], lane: &Lane) -> Result<Self> {
        let mut files = std::collections::HashSet::new();
        let mut patterns = Vec::new();
        for pattern in &lane.include {
            if discovery::names_a_file(&lane.root, pattern) {
                files.insert(discovery::relative(&lane.root, pattern));
            } else if describes_a_name(pattern) {
                patterns.push(discovery::matcher(&lane.root, pattern)?);
            }
        }
        let mut named = Self::default();
        // A shell's `tests/*.py` names `conftest.py` too, which is never a test file.
        for pick in picks
            .iter()
            .filter(|pick| !Path::new(&pick.unit).ends_with("conftest.py"))
        {
            if pick.is_named || files.contains(&pick.unit) {
                named.outright.push(&pick.unit);
            } else if !has_usual_name(&pick.unit)
                && patterns.iter().any(|matches| matches(&pick.unit))
            {
                named.by_pattern.push(&pick.unit);
            }
        }
        Ok(named)
    }
}

fn file_name(path: &str) -> &str {
    path.trim().rsplit('/').next().unwrap_or(path)
}

/// `[!_]*.py` and `*.py` stand for a folder's helpers as well, and `check_*.py` does not.
fn describes_a_name(pattern: &str) -> bool {
    let Some(stem) = file_name(pattern).strip_suffix(".py") else {
        return false;
    };
    !stem.contains("[!")
        && !stem.contains("[^")
        && stem.contains(char::is_alphabetic)
        && !stem.starts_with('[')
}

/// Whether pytest's default `python_files` matches.
fn has_usual_name(unit: &str) -> bool {
    file_name(unit).starts_with("test_") || unit.ends_with("_test.py")
}
