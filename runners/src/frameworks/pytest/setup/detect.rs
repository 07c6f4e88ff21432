//! Works out what a plain `pytest` would collect, from pytest's own view of its settings.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use camino::Utf8Path;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use shardwatch_watchdog::{End, Host, Interrupted, Termination, run_once};

use super::plugin;
use crate::api::{Detected, Inquiry, Suite};
use crate::command_line::words::{self, Value};
use crate::paths::files::{self, Exclusions};

/// What `describe.py` prints.
#[derive(Deserialize)]
pub(crate) struct Settings<L = IgnoredAny> {
    /// What a line means, if one was asked about.
    pub line: Option<L>,
    /// Where pytest looks.
    paths: Vec<String>,
    /// Patterns for the names of test files, and of folders that are passed over.
    files: Vec<String>,
    pruned: Vec<String>,
}

pub(crate) fn detect(inquiry: &Inquiry<'_>, has_rival: bool) -> Result<Option<Detected>> {
    let asked: Result<Settings> = inquiry.wait_for(ask_pytest(
        inquiry.host,
        inquiry.suite,
        inquiry.start_up_limit,
    ));
    let root = inquiry.suite.root.clone();
    match asked {
        Ok(settings) => inquiry.search(move || patterns(&root, &settings)),
        // A Rust project may have a `pyproject.toml` and no pytest.
        Err(error) if has_rival && !error.is::<Interrupted>() => {
            let has_tests = move || {
                Ok(files::search(&root, "**/test_*.py").is_ok_and(|found| !found.files.is_empty()))
            };
            if inquiry.search(has_tests)? {
                Err(error)
            } else {
                Ok(None)
            }
        }
        Err(error) => Err(error),
    }
}

pub(crate) async fn ask_pytest<L: DeserializeOwned>(
    host: &Host,
    suite: &Suite,
    limit: Duration,
) -> Result<Settings<L>> {
    let words = plugin::pytest_command(suite);
    let mut spec = suite
        .spec(&words)
        .args(finding_options(&suite.arguments))
        .args(["-p".into(), plugin::module("tools.describe")]);
    if suite.line.is_some() {
        spec = spec.env("SHARDWATCH_LINE", "1");
    }
    let ran = run_once(
        host,
        &plugin::add_to(spec, host.scratch()?)?,
        limit,
        &host.cancelled,
    )
    .await?;
    if suite.line.is_some() && ran.end == End::Exited(Termination::Exited(plugin::USAGE_ERROR)) {
        bail!(
            "pytest rejects its arguments or settings, and {}",
            ran.complaint()
        );
    }
    let answer = ran
        .stdout
        .iter()
        .rev()
        // A launcher may put the rank before each line.
        .find_map(|line| serde_json::from_str(&line[line.find('{')?..]).ok());
    answer.with_context(|| format!("{}: {}", plugin::cannot_start(&words), ran.complaint()))
}

/// Those among `arguments` that can make pytest find other files. The value of an option that only
/// a `conftest.py` knows would be taken for a path.
fn finding_options(arguments: &[String]) -> Vec<String> {
    let mut found = Vec::new();
    if !words::values(arguments, &["--doctest-modules"], Value::None).is_empty() {
        found.push("--doctest-modules".into());
    }
    for name in [
        "--doctest-glob",
        "-o",
        "--override-ini",
        "-c",
        "--config-file",
        "-p",
    ] {
        for value in words::values(arguments, &[name], Value::Required) {
            found.extend([name.into(), value]);
        }
    }
    found
}

/// The patterns to include and exclude, less those that make no difference.
pub(crate) fn patterns<L>(root: &Utf8Path, settings: &Settings<L>) -> Result<Option<Detected>> {
    let mut candidates = Vec::new();
    let mut exclude = Vec::new();
    for path in settings
        .paths
        .iter()
        .map(|path| files::relative(root, path))
    {
        let below = |pattern: &String| {
            files::relative(root, &format!("{}/**/{pattern}", globset::escape(&path)))
        };
        if root.join(&path).is_file() {
            candidates.push(path);
        } else {
            // One pattern for all, so that `init` keeps those that match nothing yet.
            candidates.push(match &settings.files[..] {
                [only] => below(only),
                several => below(&format!("{{{}}}", several.join(","))),
            });
            exclude.extend(
                settings
                    .pruned
                    .iter()
                    .map(|pattern| format!("{}/**", below(pattern))),
            );
        }
    }
    let mut include = Vec::new();
    let mut paths = Vec::new();
    for pattern in candidates {
        let found = files::search(root, &pattern)?;
        if !found.files.is_empty() {
            include.push(pattern);
        }
        paths.extend(found.files);
        paths.extend(
            found
                .unreadable
                .into_iter()
                .map(|(folder, _)| format!("{folder}/*")),
        );
    }
    // pytest does go where it is sent. A worker leaves out the rest of what such a pattern covers.
    let sent_to: Vec<_> = settings
        .paths
        .iter()
        .map(|path| format!("{}/*", files::relative(root, path)))
        .collect();
    exclude.retain(|pattern| {
        let Ok(excluded) = Exclusions::new(root, std::slice::from_ref(pattern)) else {
            return false;
        };
        let covers_any = |paths: &[String]| paths.iter().any(|path| excluded.covers(path));
        covers_any(&paths) && !covers_any(&sent_to)
    });
    Ok((!include.is_empty()).then_some(Detected {
        command: None,
        include,
        exclude: Some(exclude),
    }))
}
