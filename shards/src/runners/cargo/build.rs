//! Builds a lane's test targets, and works out how `cargo test` would start each.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, bail};
use cargo_metadata::{Artifact, BuildScript, Message};
use shardwatch_reports::record::{Note, unit_path};
use shardwatch_reports::text;

use super::targets::Targets;
use super::{Cargo, Executable, Invocation, libtest};
use crate::config::Lane;
use crate::runners::Prepared;
use crate::selection::Pick;
use crate::stop::Stop;
use crate::watchdog::{CommandLine, End, run_once, run_when_there_is_room};
use crate::{Host, discovery};

pub(in crate::runners) async fn build(
    host: &Host,
    lane: &Lane,
    picks: &[Pick],
    arguments: &[String],
    stop: &Stop,
) -> Result<Prepared> {
    let invocation = Invocation::of(lane);
    let command = invocation
        .command(&[
            "test",
            "--no-run",
            "--message-format=json-render-diagnostics",
        ])
        .args(&invocation.flags);
    let ran = run_when_there_is_room(&host.keepers, &command, lane.build_timeout, stop).await?;
    let lines = ran.whole_stdout().context("cannot read what cargo built")?;
    let messages: Vec<Message> = lines
        .iter()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect();
    match &ran.end {
        _ if ran.succeeded() => {}
        End::Stopped => return Ok(Prepared::Stopped),
        End::TimedOut => {
            let message = format!(
                "the build did not finish within build-timeout ({})",
                text::seconds(lane.build_timeout.as_secs_f64())
            );
            return Ok(Prepared::BuildFailed {
                hung: true,
                message,
                output: ran.stderr,
            });
        }
        End::Exited(exit) if messages.is_empty() && !exit.is_crash() => {
            bail!("cargo refused to build: {}", ran.complaint())
        }
        End::Exited(exit) => {
            let output = text::plain(&ran.stderr).into_owned();
            let first = output
                .lines()
                .find(|line| line.starts_with("error"))
                .map_or(exit.to_string(), str::to_owned);
            return Ok(Prepared::BuildFailed {
                hung: false,
                message: format!("the build failed: {first}"),
                output,
            });
        }
    }

    let scripts: Vec<_> = messages
        .iter()
        .filter_map(|message| {
            if let Message::BuildScriptExecuted(script) = message {
                Some(script)
            } else {
                None
            }
        })
        .collect();
    let units: HashSet<_> = picks.iter().map(|pick| &pick.unit).collect();
    // Unless targets share a source file, the file is all that there is to a unit's id.
    let mut targets = None;
    if units.iter().any(|unit| unit_path(unit) != *unit) {
        targets = tokio::select! {
            targets = Targets::of(host, lane) => Some(targets?),
            _ = stop.wait() => return Ok(Prepared::Stopped),
        };
    }
    let config = cargo_config2::Config::load_with_cwd(&lane.root)
        .context("cannot read cargo's configuration")?;
    let arguments = [&invocation.arguments, arguments].concat();
    let mut notes = vec![Note::new(
        "doctests",
        "doctests are not run; `cargo test --doc` runs them",
    )];
    notes.extend(libtest::options_without_effect(&arguments));
    notes.extend(target_runner_note(&config, lane));
    let mut env = configured_env(config);
    env.extend(
        which::which("cargo")
            .ok()
            .map(|path| ("CARGO".into(), path.to_string_lossy().into_owned())),
    );
    let mut executables = HashMap::new();
    let mut manifests = HashMap::new();
    let mut binaries = Vec::new();
    for message in &messages {
        let Message::CompilerArtifact(
            artifact @ Artifact {
                executable: Some(path),
                ..
            },
        ) = message
        else {
            continue;
        };
        if !artifact.profile.test {
            binaries.extend(artifact.target.is_bin().then(|| {
                (
                    format!("CARGO_BIN_EXE_{}", artifact.target.name),
                    path.to_string(),
                )
            }));
            continue;
        }
        let unit = match &targets {
            Some(targets) => targets.unit_of(&lane.root, &artifact.package_id, &artifact.target),
            None => None,
        };
        let unit = unit
            .unwrap_or_else(|| discovery::relative(&lane.root, artifact.target.src_path.as_str()));
        if !units.contains(&unit) {
            continue;
        }
        if !manifests.contains_key(&artifact.manifest_path) {
            let manifest: toml::Table =
                std::fs::read_to_string(&artifact.manifest_path)?.parse()?;
            manifests.insert(artifact.manifest_path.clone(), manifest);
        }
        let mut executable = executable(
            artifact,
            path.as_std_path(),
            &manifests[&artifact.manifest_path],
            &scripts,
        );
        if artifact.target.is_proc_macro() {
            executable
                .libraries
                .extend(standard_library(host, lane, stop).await?);
        }
        if let Some(twin) = executables
            .insert(unit.clone(), executable)
            .filter(|twin| twin.path != path.as_str())
        {
            bail!(
                "`command` builds {unit} twice, as {} and {path}; give each build a lane of its own",
                twin.path
            );
        }
    }
    env.extend(binaries);
    executables
        .values_mut()
        .for_each(|executable| drop(executable.env.splice(..0, env.iter().cloned())));
    Ok(Prepared::Runner {
        runner: Box::new(Cargo {
            root: lane.root.clone(),
            executables,
            arguments,
        }),
        notes,
    })
}

/// A target's `runner`, such as valgrind, is not applied, and whoever set one must not think that
/// it was.
fn target_runner_note(config: &cargo_config2::Config, lane: &Lane) -> Option<Note> {
    let is_runner = |name: &str| name.starts_with("CARGO_TARGET_") && name.ends_with("_RUNNER");
    let in_environment = std::env::vars_os().any(|(name, _)| is_runner(&name.to_string_lossy()))
        || lane.env.iter().any(|(name, _)| is_runner(name));
    let in_file = || {
        config
            .host_triple()
            .and_then(|host| config.runner(host))
            .is_ok_and(|runner| runner.is_some())
    };
    (in_environment || in_file()).then(|| {
        Note::new(
            "option",
            "cargo's target `runner` is not applied; the test executables are run directly",
        )
    })
}

fn executable(
    artifact: &Artifact,
    path: &Path,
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
        env.extend(
            script
                .env
                .iter()
                .cloned()
                .chain([("OUT_DIR".into(), script.out_dir.to_string())]),
        );
    }
    // As cargo does: `deps`, the profile's folder, and what build scripts put below that.
    let built: Vec<_> = path.ancestors().skip(1).take(2).collect();
    let linked = scripts
        .iter()
        .flat_map(|script| &script.linked_paths)
        .map(|path| {
            path.as_str()
                .split_once('=')
                .map_or(path.as_str(), |(_, path)| path)
        });
    let linked = linked.map(Path::new).filter(|path| {
        built
            .last()
            .is_some_and(|profile| path.starts_with(profile))
    });
    let libraries = linked
        .chain(built.iter().copied())
        .map(|path| path.to_string_lossy().into_owned())
        .collect();
    Executable {
        path: path.to_string_lossy().into_owned(),
        folder: folder.into(),
        env,
        libraries,
        harness: has_harness(artifact, manifest),
    }
}

/// Only the manifest says so: cargo's messages do not.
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

/// The `[env]` table of `.cargo/config.toml`.
fn configured_env(config: cargo_config2::Config) -> Vec<(String, String)> {
    let applies = config
        .env
        .into_iter()
        .filter(|(name, entry)| entry.force || std::env::var_os(name).is_none());
    applies
        .map(|(name, entry)| (name, entry.value.to_string_lossy().into_owned()))
        .collect()
}

/// A procedural macro's tests link the standard library dynamically.
async fn standard_library(host: &Host, lane: &Lane, stop: &Stop) -> Result<Vec<String>> {
    let toolchain = lane
        .command
        .iter()
        .filter(|word| word.starts_with('+'))
        .take(1);
    let command = CommandLine::new(["rustc"], &lane.root)
        .args(toolchain)
        .args(["--print", "target-libdir"]);
    Ok(run_once(
        &host.keepers,
        &CommandLine {
            env: lane.env.clone(),
            ..command
        },
        lane.build_timeout,
        stop,
    )
    .await?
    .stdout)
}
