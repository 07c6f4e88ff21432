//! Works out a configuration for a project that has none. `init` writes the very text that `ci` would use.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{FILE, Lane};
use crate::runners::{cargo, pytest};
use crate::{Host, discovery};

const PYTEST_MARKS: [&str; 8] =
    ["pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py"];

/// Writes a starting configuration for the project at `folder`, and returns its path.
pub fn init(host: &Host, folder: &Path) -> Result<PathBuf> {
    if let Some(path) = super::find_file(folder)
        .filter(|path| path.parent() == Some(&project_root(folder)) || path.parent() == Some(folder))
    {
        bail!("{} already exists; it was left as it is", path.display());
    }
    let (root, text) = configuration(host, folder)?;
    let path = root.join(FILE);
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// The project's folder, and the text of a configuration for it.
pub(super) fn configuration(host: &Host, folder: &Path) -> Result<(PathBuf, String)> {
    let root = project_root(folder);
    let has_cargo = root.join("Cargo.toml").is_file();
    // A Rust project may hold stray Python, and a Python project a Rust extension.
    let python = match has_cargo && !PYTEST_MARKS.iter().any(|mark| root.join(mark).is_file()) {
        true => None,
        false => match pytest_lane(host, &root) {
            Err(_) if has_cargo && !has_python_tests(&root) => None,
            found => found?,
        },
    };
    let lane = match python {
        Some((include, exclude)) => {
            format!("runner = \"pytest\"\ninclude = {}\nexclude = {}\n", list(include), list(exclude))
        }
        None if has_cargo => {
            let include = host.block_on(cargo::default_patterns(host, &root))?;
            format!("runner = \"cargo\"\ncommand = [\"cargo\", \"test\"]\ninclude = {}\n", list(include))
        }
        None => bail!("there is no {FILE} here or above, and {} has no pytest or cargo tests", root.display()),
    };
    Ok((root, include_str!("template.toml").replace("{lane}\n", &lane)))
}

/// The nearest folder that looks like a project, not looking beyond a git checkout, or else `folder`.
fn project_root(folder: &Path) -> PathBuf {
    let is_project = |folder: &&Path| PYTEST_MARKS.iter().chain(&["Cargo.toml"]).any(|mark| folder.join(mark).exists());
    let nearest = folder.ancestors().find(|above| is_project(above) || above.join(".git").exists());
    nearest.filter(is_project).unwrap_or(folder).to_owned()
}

fn has_python_tests(root: &Path) -> bool {
    discovery::matching_files(root, "**/test_*.py").is_ok_and(|files| !files.is_empty())
}

/// The patterns to include and exclude, from pytest's own view of its settings, less those that make no difference.
fn pytest_lane(host: &Host, root: &Path) -> Result<Option<(Vec<String>, Vec<String>)>> {
    let (mut include, mut exclude) = host.block_on(pytest::default_patterns(host, &Lane::bare(root)))?;
    let mut files = Vec::new();
    include.retain(|pattern| {
        let before = files.len();
        files.extend(discovery::matching_files(root, pattern).unwrap_or_default());
        files.len() > before
    });
    exclude.retain(|pattern| {
        let excluded = discovery::Exclusions::new(root, std::slice::from_ref(pattern));
        excluded.is_ok_and(|excluded| files.iter().any(|file| excluded.covers(file)))
    });
    Ok((!files.is_empty()).then_some((include, exclude)))
}

fn list(items: Vec<String>) -> toml::Value {
    items.into()
}
