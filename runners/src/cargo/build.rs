//! Builds a suite's test targets, and works out how `cargo test` would start each.

use std::collections::{HashMap, HashSet};
use std::pin::pin;

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use cargo_metadata::{Artifact, BuildScript, Message};
use futures_util::future::{Either, select};
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_reports::text;
use shardwatch_watchdog::{End, Ran, run_once, run_when_there_is_room};

use super::executables::{Executable, Executables};
use super::invocation::Invocation;
use super::options;
use super::targets::Targets;
use crate::batch::Batches;
use crate::files;
use crate::framework::{Preparation, Prepared};
use crate::ids::UnitId;
use crate::suite::Suite;

pub(super) async fn build(preparation: Preparation<'_>) -> Result<Prepared> {
    let Preparation {
        host, suite, stop, ..
    } = preparation;
    let invocation = Invocation::of(suite);
    let spec = invocation
        .spec(&[
            "test",
            "--no-run",
            "--message-format=json-render-diagnostics",
        ])
        .args(&invocation.flags);
    let ran = run_when_there_is_room(host, &spec, suite.build_timeout, stop).await?;
    let lines = ran.whole_stdout().context("cannot read what cargo built")?;
    let messages: Vec<Message> = lines
        .iter()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    if !ran.succeeded() {
        return failure(&ran, !messages.is_empty(), suite);
    }
    let finding = pin!(executables(preparation, &messages));
    let Either::Left((by_unit, _)) = select(finding, pin!(stop.wait())).await else {
        return Ok(Prepared::Stopped);
    };

    let config = cargo_config2::Config::load_with_cwd(&suite.root)
        .context("cannot read cargo's configuration")?;
    let arguments = [&invocation.arguments, preparation.arguments].concat();
    let mut notes = vec![Note::new(
        NoteKind::Doctests,
        "doctests are not run; `cargo test --doc` runs them",
    )];
    notes.extend(options::without_effect(&arguments));
    notes.extend(target_runner_note(&config, suite));
    let env = common_env(config, &messages);
    let executables = Executables {
        root: suite.root.clone(),
        by_unit: by_unit?,
        env,
        arguments,
    };
    Ok(Prepared::Runner {
        runner: Box::new(Batches(executables)),
        notes,
    })
}

/// What to make of a build that did not succeed.
fn failure(ran: &Ran, has_begun: bool, suite: &Suite) -> Result<Prepared> {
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
async fn executables(
    preparation: Preparation<'_>,
    messages: &[Message],
) -> Result<HashMap<UnitId, Executable>> {
    let Preparation { host, suite, .. } = preparation;
    let units: HashSet<_> = preparation
        .units
        .iter()
        .map(|wanted| &wanted.unit)
        .collect();
    // Unless targets share a source file, the file is all that there is to a unit's id.
    let mut targets = None;
    if units.iter().any(|unit| unit.has_variant()) {
        targets = Some(Targets::of(host, suite).await?);
    }
    let mut scripts = Vec::new();
    for message in messages {
        if let Message::BuildScriptExecuted(script) = message {
            scripts.push(script);
        }
    }
    let mut manifests = HashMap::new();
    let mut by_unit = HashMap::new();
    for (artifact, path) in built(messages).filter(|(artifact, _)| artifact.profile.test) {
        let source = files::relative(&suite.root, artifact.target.src_path.as_str());
        let variant = targets
            .as_ref()
            .and_then(|targets| targets.unit_of(&source, &artifact.package_id, &artifact.target));
        let unit = variant.unwrap_or_else(|| source.into());
        if !units.contains(&unit) {
            continue;
        }
        if !manifests.contains_key(&artifact.manifest_path) {
            let manifest: toml::Table =
                std::fs::read_to_string(&artifact.manifest_path)?.parse()?;
            manifests.insert(&artifact.manifest_path, manifest);
        }
        let mut executable = executable(
            artifact,
            path,
            &manifests[&artifact.manifest_path],
            &scripts,
        );
        if artifact.target.is_proc_macro() {
            executable
                .libraries
                .extend(standard_library(preparation).await?);
        }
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

/// The variables that every test gets: the `[env]` table of `.cargo/config.toml`, cargo's own path
/// and those of the workspace's programs.
fn common_env(config: cargo_config2::Config, messages: &[Message]) -> Vec<(String, String)> {
    let mut env = Vec::new();
    for (name, entry) in config.env {
        if entry.force || std::env::var_os(&name).is_none() {
            env.push((name, entry.value.to_string_lossy().into_owned()));
        }
    }
    if let Ok(cargo) = which::which("cargo") {
        env.push(("CARGO".into(), cargo.to_string_lossy().into_owned()));
    }
    for (artifact, path) in built(messages) {
        if !artifact.profile.test && artifact.target.is_bin() {
            env.push((
                format!("CARGO_BIN_EXE_{}", artifact.target.name),
                path.to_string(),
            ));
        }
    }
    env
}

/// A note if a target has a `runner`, such as valgrind. It is not applied.
fn target_runner_note(config: &cargo_config2::Config, suite: &Suite) -> Option<Note> {
    let is_runner = |name: &str| name.starts_with("CARGO_TARGET_") && name.ends_with("_RUNNER");
    let in_environment = std::env::vars_os().any(|(name, _)| is_runner(&name.to_string_lossy()))
        || suite.env.iter().any(|(name, _)| is_runner(name));
    let in_file = || {
        config
            .host_triple()
            .and_then(|host| config.runner(host))
            .is_ok_and(|runner| runner.is_some())
    };
    let text = "cargo's target `runner` is not applied; the test executables are run directly";
    (in_environment || in_file()).then(|| Note::new(NoteKind::Option, text))
}

fn executable(
    artifact: &Artifact,
    path: &Utf8Path,
    manifest: &toml::Table,
    scripts: &[&BuildScript],
) -> Executable {
    let folder = artifact
        .manifest_path
        .parent()
        .unwrap_or(&artifact.manifest_path);
    let package = manifest
        .get("package")
        .and_then(|package| package.get("name")?.as_str())
        .unwrap_or_default();
    // A package id ends in `#name@version` or `#version`.
    let version = artifact
        .package_id
        .repr
        .rsplit(['#', '@'])
        .next()
        .unwrap_or_default();
    let mut env = vec![
        ("CARGO_MANIFEST_DIR".into(), folder.to_string()),
        (
            "CARGO_MANIFEST_PATH".into(),
            artifact.manifest_path.to_string(),
        ),
        ("CARGO_PKG_NAME".into(), package.to_owned()),
        ("CARGO_PKG_VERSION".into(), version.to_owned()),
    ];
    for script in scripts
        .iter()
        .filter(|script| script.package_id == artifact.package_id)
    {
        env.extend(script.env.iter().cloned());
        env.push(("OUT_DIR".into(), script.out_dir.to_string()));
    }
    Executable {
        path: path.to_owned(),
        folder: folder.to_owned(),
        env,
        libraries: library_folders(path, scripts),
        has_harness: has_harness(artifact, manifest),
    }
}

/// The library path as cargo sets it: what build scripts put below the profile's folder, then
/// `deps`, and then that folder itself.
fn library_folders(executable: &Utf8Path, scripts: &[&BuildScript]) -> Vec<String> {
    let above: Vec<_> = executable.ancestors().skip(1).take(2).collect();
    let mut folders = Vec::new();
    for linked in scripts.iter().flat_map(|script| &script.linked_paths) {
        // It may start with a kind, as in `native=`.
        let path = linked
            .as_str()
            .split_once('=')
            .map_or(linked.as_str(), |(_, path)| path);
        if above
            .last()
            .is_some_and(|profile| Utf8Path::new(path).starts_with(profile))
        {
            folders.push(path.to_owned());
        }
    }
    folders.extend(above.iter().map(ToString::to_string));
    folders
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

/// The folder of Rust's standard library, which a procedural macro's tests link dynamically.
async fn standard_library(preparation: Preparation<'_>) -> Result<Vec<String>> {
    let Preparation {
        host, suite, stop, ..
    } = preparation;
    let toolchain = suite.command.iter().find(|word| word.starts_with('+'));
    let spec = suite
        .spec(["rustc"])
        .args(toolchain)
        .args(["--print", "target-libdir"]);
    Ok(run_once(host, &spec, suite.build_timeout, stop)
        .await?
        .stdout)
}
