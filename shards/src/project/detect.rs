//! Works out a configuration for a project that has none. `init` writes the very text that `ci`
//! would use.

use anyhow::{Result, bail};
use camino::Utf8Path;
use shardwatch_runners::{Detected, FRAMEWORKS};
use shardwatch_watchdog::Host;

use crate::config::{FILE, Lane};

/// The text of a configuration for the project in the folder of `outline`, a lane with only
/// defaults.
pub(super) fn configuration(host: &Host, outline: &Lane) -> Result<String> {
    let root = outline.root();
    let mut candidates: Vec<_> = FRAMEWORKS
        .iter()
        .filter(|framework| framework.is_project(root))
        .collect();
    // A folder with nothing but test files is taken for the default framework's, whatever has been built in it.
    if candidates.iter().all(|framework| !framework.has_files()) {
        candidates.insert(0, &FRAMEWORKS[0]);
    }
    let has_rival = candidates.len() > 1;
    let deadline = outline.deadline(host);
    for framework in candidates {
        if let Some(detected) = framework.detect(
            host,
            &outline.suite,
            has_rival,
            outline.timeouts.test.after,
            &deadline,
        )? {
            return Ok(from_template(&lane_keys(framework.name(), detected)));
        }
    }
    bail!(
        "there is no {FILE} here or above, and no runner finds tests in {root}; see `shardwatch run`"
    )
}

/// A whole configuration whose one lane has these `keys`.
pub(super) fn from_template(keys: &str) -> String {
    include_str!("template.toml").replace("{lane}\n", keys)
}

pub(super) fn lane_keys(runner: &str, detected: Detected) -> String {
    let mut keys = format!("runner = \"{runner}\"\n");
    let lists = [
        ("command", detected.command),
        (
            "include",
            Some(detected.include).filter(|list| !list.is_empty()),
        ),
        ("exclude", detected.exclude),
    ];
    for (key, list) in lists {
        if let Some(list) = list {
            keys += &format!("{key} = {}\n", toml::Value::from(list));
        }
    }
    keys
}

/// The nearest folder that looks like a project, not looking beyond a git checkout, or else
/// `folder`.
pub(super) fn project_root(folder: &Utf8Path) -> &Utf8Path {
    let is_project = |folder: &&Utf8Path| {
        FRAMEWORKS
            .iter()
            .any(|framework| framework.is_project(folder))
    };
    let nearest = folder
        .ancestors()
        .find(|above| is_project(above) || above.join(".git").exists());
    nearest.filter(is_project).unwrap_or(folder)
}
