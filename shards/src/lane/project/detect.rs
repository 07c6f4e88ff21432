//! Works out the lanes of a project that has no configuration.

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use shardwatch_runners::{Detected, FRAMEWORKS, Framework};
use shardwatch_watchdog::Host;

use crate::lane::config::{FILE, Lane};

/// The lane of the project in the folder of `outline`, a lane with only defaults.
pub(super) fn only_lane(host: &Host, mut outline: Lane) -> Result<Lane> {
    let mut found = suites(host, &outline)?;
    if found.len() > 1 {
        let names: Vec<_> = found
            .iter()
            .map(|(framework, _)| framework.name())
            .collect();
        bail!(
            "{} has tests for {}, and a lane has one runner; \
             `shardwatch init` writes a lane for each",
            outline.root(),
            names.join(" and for ")
        );
    }
    let (framework, detected) = found.remove(0);
    outline.framework = framework;
    outline.suite.command = detected.command.unwrap_or_default();
    outline.suite.include = detected.include;
    outline.suite.exclude = detected.exclude.unwrap_or_default();
    Ok(outline)
}

/// The text of a configuration with a lane for each of that project's frameworks. They name no
/// files, so they will also have the tests that are added later.
pub(super) fn configuration(host: &Host, outline: &Lane) -> Result<String> {
    let mut text = String::new();
    for (framework, detected) in suites(host, outline)? {
        let without_files = Detected {
            command: detected.command,
            include: Vec::new(),
            exclude: None,
        };
        let keys = lane_keys(framework.name(), without_files);
        text += &if text.is_empty() {
            from_template(&keys)
        } else {
            format!("\n[lanes.{}]\n{keys}", framework.name())
        };
    }
    Ok(text)
}

/// Each framework that finds tests there, and at least one.
fn suites(host: &Host, outline: &Lane) -> Result<Vec<(&'static dyn Framework, Detected)>> {
    let root = outline.root();
    let inquiry = outline.inquiry(host);
    let folder = root.to_owned();
    let candidates = inquiry.search(move || {
        let may_have_tests = |framework: &&&dyn Framework| framework.may_have_tests_in(&folder);
        let found: Vec<_> = FRAMEWORKS.iter().filter(may_have_tests).collect();
        // The default framework's own settings may still name some.
        Ok(if found.is_empty() {
            vec![&FRAMEWORKS[0]]
        } else {
            found
        })
    })?;
    let has_rival = candidates.len() > 1;
    let mut found = Vec::new();
    for framework in candidates {
        if let Some(detected) = framework.detect(&inquiry, has_rival)? {
            found.push((*framework, detected));
        }
    }
    ensure!(
        !found.is_empty(),
        "there is no {FILE} here or above, and no runner finds tests in {root}; see `shardwatch run`"
    );
    Ok(found)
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
