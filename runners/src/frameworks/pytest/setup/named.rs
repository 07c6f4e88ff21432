//! Works out which files the user asked for by name. pytest runs those whether or not
//! `python_files` matches them.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use crate::api::{Suite, Wanted};
use crate::model::UnitId;
use crate::paths::files;

/// For the plugin's `named.py`.
#[derive(Default, Serialize)]
pub(crate) struct Named<'a> {
    /// On the command line or in `include`.
    outright: Vec<&'a str>,
    /// By a pattern that says more about a file's name than its extension, such as `check_*.py`.
    /// These yield to a `python_files` that the user has set.
    by_pattern: Vec<&'a str>,
}

impl<'a> Named<'a> {
    /// `wanted` are those of the lane's `units` that are to run.
    pub(crate) fn among(units: &'a [UnitId], wanted: &[Wanted], suite: &Suite) -> Result<Self> {
        let mut literal = HashSet::new();
        let mut patterns = Vec::new();
        for pattern in &suite.include {
            if files::names_a_file(&suite.root, pattern) {
                literal.insert(files::relative(&suite.root, pattern));
            } else if describes_a_name(&files::with_slashes(pattern)) {
                patterns.push(files::matcher(&suite.root, pattern)?);
            }
        }
        let typed = wanted.iter().filter(|wanted| wanted.is_named);
        literal.extend(typed.map(|wanted| wanted.unit.to_string()));
        let mut named = Self::default();
        // A shell's `tests/*.py` names `conftest.py` too, which is never a test file.
        for unit in units
            .iter()
            .filter(|unit| !unit.path().ends_with("conftest.py"))
        {
            if literal.contains(&**unit) {
                named.outright.push(unit);
            } else if !has_usual_name(unit) && patterns.iter().any(|matches| matches(unit)) {
                named.by_pattern.push(unit);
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

/// Those of `files` that pytest would take for test files by default.
pub fn usual_test_files(files: &[String]) -> Vec<String> {
    files
        .iter()
        .filter(|file| file.ends_with(".py") && has_usual_name(file))
        .cloned()
        .collect()
}
