//! Works out a configuration for a project that has none. `init` writes the very text that `ci`
//! would use.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{FILE, Lane};
use crate::discovery::{self, FINDING};
use crate::runners::{cargo, pytest};
use crate::{Host, Interrupted};

const PYTEST_MARKS: [&str; 8] = [
    "pytest.toml",
    ".pytest.toml",
    "pytest.ini",
    ".pytest.ini",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
    "setup.py",
];

/// Writes a starting configuration for the project at `folder`, and returns its path.
pub fn init(host: &Host, folder: &Path) -> Result<PathBuf> {
    if let Some(path) = super::find_file(folder).filter(|path| {
        path.parent() == Some(&project_root(folder)) || path.parent() == Some(folder)
    }) {
        bail!("{} already exists; it was left as it is", path.display());
    }
    ensure!(
        folder.to_str().is_some(),
        "the current folder {folder:?} is not UTF-8; rename it"
    );
    let root = project_root(folder);
    let text = configuration(host, &root)?;
    let path = root.join(FILE);
    let written =
        std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// The text of a configuration for the project in `root`.
pub(super) fn configuration(host: &Host, root: &Path) -> Result<String> {
    let outline = Lane::bare(root);
    let has_cargo = root.join("Cargo.toml").is_file();
    // A Rust project may hold stray Python, and a Python project a Rust extension.
    let python = match has_cargo && !PYTEST_MARKS.iter().any(|mark| root.join(mark).is_file()) {
        true => None,
        false => match pytest_lane(host, &outline) {
            Err(error)
                if has_cargo
                    && !error.is::<Interrupted>()
                    && !has_python_tests(host, &outline)? =>
            {
                None
            }
            found => found?,
        },
    };
    let lane = match python {
        Some((include, exclude)) => {
            format!(
                "runner = \"pytest\"\ninclude = {}\nexclude = {}\n",
                list(include),
                list(exclude)
            )
        }
        None if has_cargo => {
            let include = host.block_on_interruptible(
                FINDING,
                outline.lane_timeout,
                cargo::default_patterns(host, root),
            )?;
            format!(
                "runner = \"cargo\"\ncommand = [\"cargo\", \"test\"]\ninclude = {}\n",
                list(include)
            )
        }
        None => bail!(
            "there is no {FILE} here or above, and {} has no pytest or cargo tests",
            root.display()
        ),
    };
    Ok(include_str!("template.toml").replace("{lane}\n", &lane))
}

/// The nearest folder that looks like a project, not looking beyond a git checkout, or else
/// `folder`.
pub(super) fn project_root(folder: &Path) -> PathBuf {
    let is_project = |folder: &&Path| {
        PYTEST_MARKS
            .iter()
            .chain(&["Cargo.toml"])
            .any(|mark| folder.join(mark).exists())
    };
    let nearest = folder
        .ancestors()
        .find(|above| is_project(above) || above.join(".git").exists());
    nearest.filter(is_project).unwrap_or(folder).to_owned()
}

fn has_python_tests(host: &Host, lane: &Lane) -> Result<bool> {
    let root = lane.root.clone();
    host.interruptible(FINDING, lane.lane_timeout, move || {
        Ok(discovery::search(&root, "**/test_*.py").is_ok_and(|found| !found.files.is_empty()))
    })
}

/// The patterns to include and exclude, from pytest's own view of its settings, less those that
/// make no difference.
fn pytest_lane(host: &Host, lane: &Lane) -> Result<Option<(Vec<String>, Vec<String>)>> {
    let (include, mut exclude) = host.block_on_interruptible(
        FINDING,
        lane.lane_timeout,
        pytest::default_patterns(host, lane),
    )?;
    let root = lane.root.clone();
    host.interruptible(FINDING, lane.lane_timeout, move || {
        let mut useful = Vec::new();
        let mut paths = Vec::new();
        for pattern in include {
            let found = discovery::search(&root, &pattern)?;
            if !found.files.is_empty() {
                useful.push(pattern);
            }
            paths.extend(found.files);
            paths.extend(
                found
                    .unreadable
                    .into_iter()
                    .map(|(folder, _)| format!("{folder}/*")),
            );
        }
        exclude.retain(|pattern| {
            let excluded = discovery::Exclusions::new(&root, std::slice::from_ref(pattern));
            excluded.is_ok_and(|excluded| paths.iter().any(|path| excluded.covers(path)))
        });
        Ok((!useful.is_empty()).then_some((useful, exclude)))
    })
}

fn list(items: Vec<String>) -> toml::Value {
    items.into()
}
