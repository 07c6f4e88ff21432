//! Builds a suite's test targets, and works out how `cargo test` would start each.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use cargo_metadata::{Artifact, Message, Package};
use futures_util::future::join;
use shardwatch_reports::text;
use shardwatch_watchdog::{End, Ran, run_once, run_when_there_is_room};

use super::targets::Targets;
use crate::api::{Preparation, Prepared, Suite};
use crate::frameworks::cargo::reading::invocation::Invocation;
use crate::frameworks::cargo::running::executables::{Executable, Harness, package_variables};
use crate::frameworks::cargo::running::libraries;
use crate::model::UnitId;
use crate::paths::files;
use crate::support::executable;

/// Texts in a program that has libtest-mimic.
const MIMIC_MARKS: &[&str] = &["libtest_mimic", "libtest-mimic"];

pub(crate) struct Built {
    messages: Vec<Message>,
    /// The folder of Rust's standard library, which some tests link dynamically.
    toolchain: Vec<String>,
}

/// The inner error says why no test can be started.
pub(crate) async fn build(
    preparation: Preparation<'_>,
    invocation: &Invocation<'_>,
) -> Result<Result<Built, Prepared>> {
    let Preparation {
        host, suite, stop, ..
    } = preparation;
    let spec = invocation
        .spec(&[
            "test",
            "--no-run",
            "--message-format=json-render-diagnostics",
        ])
        .args(&invocation.flags);
    let targets = invocation
        .values_of(&["--target"])
        .map(|target| format!("--target={target}"));
    let toolchain = suite.command.iter().find(|word| word.starts_with('+'));
    let question = suite
        .spec(["rustc"])
        .args(toolchain)
        .args(["--print", "target-libdir"])
        .args(targets);
    let (ran, answer) = join(
        run_when_there_is_room(host, &spec, suite.build_timeout, stop),
        run_once(host, &question, suite.build_timeout, stop),
    )
    .await;
    let ran = ran?;
    let lines = ran.whole_stdout().context("cannot read what cargo built")?;
    let messages: Vec<Message> = lines
        .iter()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    if !ran.succeeded() {
        return failure(&ran, !messages.is_empty(), suite).map(Err);
    }
    Ok(Ok(Built {
        messages,
        toolchain: answer.map(|answer| answer.stdout).unwrap_or_default(),
    }))
}

/// What to make of a build that did not succeed.
pub(crate) fn failure(ran: &Ran, has_begun: bool, suite: &Suite) -> Result<Prepared> {
    let output = text::plain(&ran.stderr).into_owned();
    let message = match &ran.end {
        End::Stopped => return Ok(Prepared::Stopped),
        End::TimedOut => {
            let limit = text::seconds(suite.build_timeout.as_secs_f64());
            format!("the build did not finish within build-timeout ({limit})")
        }
        End::Exited(termination) if !has_begun && !termination.is_crash() => {
            bail!("cargo refused to build: {}", ran.complaint())
        }
        End::Exited(termination) => {
            let first_error = output.lines().find(|line| line.starts_with("error"));
            format!(
                "the build failed: {}",
                first_error.map_or(termination.to_string(), str::to_owned)
            )
        }
    };
    let errors = output[output.find("error").unwrap_or(0)..].to_owned();
    Ok(Prepared::BuildFailed {
        hung: ran.end == End::TimedOut,
        message,
        output,
        errors,
    })
}

/// Each executable that was built, with its path.
fn built(messages: &[Message]) -> impl Iterator<Item = (&Artifact, &Utf8PathBuf)> {
    messages.iter().filter_map(|message| match message {
        Message::CompilerArtifact(artifact) => Some((artifact, artifact.executable.as_ref()?)),
        _ => None,
    })
}

/// The test executables of the units that are to run.
pub(crate) async fn executables(
    preparation: Preparation<'_>,
    invocation: &Invocation<'_>,
    output: &Built,
) -> Result<HashMap<UnitId, Executable>> {
    let messages = &output.messages;
    let Preparation { host, suite, .. } = preparation;
    let units: HashSet<_> = preparation
        .units
        .iter()
        .map(|wanted| &wanted.unit)
        .collect();
    let targets = Targets::of(host, suite).await?;
    let mut manifests = HashMap::new();
    let mut by_unit = HashMap::new();
    for (artifact, path) in built(messages).filter(|(artifact, _)| artifact.profile.test) {
        let source = files::relative(&suite.root, artifact.target.src_path.as_str());
        let variant = targets.unit_of(&source, &artifact.package_id, &artifact.target);
        let unit = variant.unwrap_or_else(|| source.into());
        ensure!(
            suite.line.is_none() || preparation.lane_units.contains(&unit),
            "the line builds {unit}, which is no test target of the workspace that it chooses"
        );
        if !units.contains(&unit) {
            continue;
        }
        if !manifests.contains_key(&artifact.manifest_path) {
            let manifest: toml::Table =
                std::fs::read_to_string(&artifact.manifest_path)?.parse()?;
            manifests.insert(&artifact.manifest_path, manifest);
        }
        let manifest = &manifests[&artifact.manifest_path];
        let harness = if invocation.nextest.is_some() {
            Harness::LikeLibtest
        } else if has_harness(artifact, manifest) {
            Harness::Libtest
        } else if executable::has_mark(path, MIMIC_MARKS) {
            Harness::LikeLibtest
        } else {
            Harness::None
        };
        let executable = Executable {
            path: path.clone(),
            folder: artifact
                .manifest_path
                .parent()
                .unwrap_or(Utf8Path::new("."))
                .to_owned(),
            env: variables(artifact, targets.package(&artifact.package_id), messages),
            libraries: libraries::folders(path, messages, &output.toolchain),
            harness,
        };
        if let Some(twin) = by_unit.insert(unit.clone(), executable)
            && twin.path != *path
        {
            bail!(
                "`command` builds {unit} twice, as {} and {path}; give each build a lane of its own",
                twin.path
            );
        }
    }
    Ok(by_unit)
}

/// Those of the target's package, of its build script, and for the workspace's programs.
fn variables(
    artifact: &Artifact,
    package: Option<&Package>,
    messages: &[Message],
) -> Vec<(String, String)> {
    let mut env = package.map(package_variables).unwrap_or_default();
    for (program, path) in
        built(messages).filter(|(other, _)| !other.profile.test && other.target.is_bin())
    {
        for start in ["CARGO", "NEXTEST"] {
            env.push((
                format!("{start}_BIN_EXE_{}", program.target.name),
                path.to_string(),
            ));
        }
    }
    for message in messages {
        if let Message::BuildScriptExecuted(script) = message
            && script.package_id == artifact.package_id
        {
            env.extend(script.env.iter().cloned());
            env.push(("OUT_DIR".into(), script.out_dir.to_string()));
        }
    }
    env
}

/// Whether the target uses libtest. Only the manifest says so: cargo's messages do not.
fn has_harness(artifact: &Artifact, manifest: &toml::Table) -> bool {
    let target = &artifact.target;
    let kinds = [
        ("test", target.is_test()),
        ("bin", target.is_bin()),
        ("bench", target.is_bench()),
        ("example", target.is_example()),
    ];
    let is_it = |entry: &&toml::Value| {
        entry.get("name").and_then(toml::Value::as_str) == Some(&target.name)
    };
    let entry = match kinds.iter().find(|(_, is)| *is) {
        Some((kind, _)) => manifest
            .get(*kind)
            .and_then(|entries| entries.as_array()?.iter().find(is_it)),
        None => manifest.get("lib"),
    };
    entry
        .and_then(|entry| entry.get("harness")?.as_bool())
        .unwrap_or(true)
}
