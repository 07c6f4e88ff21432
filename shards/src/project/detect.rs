//! Works out a configuration for a project that has none. `init` writes the very text that `ci`
//! would use.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_runners::{Detected, FRAMEWORKS, Framework};
use shardwatch_watchdog::Host;

use crate::config::{self, FILE, Lane};

/// Writes a starting configuration for the project at `folder`, and returns its path.
pub fn init(host: &Host, folder: &Utf8Path) -> Result<Utf8PathBuf> {
    let root = project_root(folder);
    if let Some(path) = config::find_file(folder)
        && [Some(root), Some(folder)].contains(&path.parent())
    {
        bail!("{path} already exists; it was left as it is");
    }
    let text = configuration(host, &config::default_lane(root))?;
    let path = root.join(FILE);
    let written = File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot create {path}"))?;
    Ok(path)
}

/// The text of a configuration for the project in the folder of `outline`, a lane with only
/// defaults.
pub(super) fn configuration(host: &Host, outline: &Lane) -> Result<String> {
    let root = outline.root();
    let mut candidates: Vec<_> = FRAMEWORKS
        .iter()
        .filter(|framework| is_project_of(**framework, root))
        .collect();
    // A folder with nothing but test files is taken for the default framework's.
    if candidates.is_empty() {
        candidates.push(&FRAMEWORKS[0]);
    }
    let has_rival = candidates.len() > 1;
    let deadline = outline.deadline(host);
    for framework in candidates {
        if let Some(detected) = framework.detect(
            host,
            &outline.suite,
            has_rival,
            outline.timeouts.test,
            &deadline,
        )? {
            let keys = lane_keys(framework.name(), detected);
            return Ok(include_str!("template.toml").replace("{lane}\n", &keys));
        }
    }
    let detectable = FRAMEWORKS
        .iter()
        .filter(|framework| !framework.project_files().is_empty());
    let names: Vec<_> = detectable.map(|framework| framework.name()).collect();
    bail!(
        "there is no {FILE} here or above, and {root} has no {} tests",
        names.join(" or ")
    )
}

fn lane_keys(runner: &str, detected: Detected) -> String {
    let mut keys = format!("runner = \"{runner}\"\n");
    let lists = [
        ("command", detected.command),
        ("include", Some(detected.include)),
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
            .any(|framework| is_project_of(*framework, folder))
    };
    let nearest = folder
        .ancestors()
        .find(|above| is_project(above) || above.join(".git").exists());
    nearest.filter(is_project).unwrap_or(folder)
}

fn is_project_of(framework: &dyn Framework, folder: &Utf8Path) -> bool {
    framework
        .project_files()
        .iter()
        .any(|name| folder.join(name).is_file())
}
