//! Gets a suite's test executables, from a build or an archive, and all that running them needs.

use std::cell::Cell;
use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;

use anyhow::{Context, Result};
use cargo_config2::Config;
use futures_util::future::{Either, select};
use shardwatch_watchdog::on_a_thread;

use super::build;
use super::targets::Targets;
use crate::api::{Isolation, Preparation, Prepared};
use crate::command_line::line;
use crate::frameworks::cargo::reading::archive::Archive;
use crate::frameworks::cargo::reading::invocation::{self, Invocation};
use crate::frameworks::cargo::reading::options;
use crate::frameworks::cargo::running::executables::{
    Executable, Executables, Harness, package_variables,
};
use crate::model::UnitId;
use crate::paths::files;
use crate::support::batch::Batches;

pub(crate) async fn prepare(preparation: Preparation<'_>) -> Result<Prepared> {
    let invocation = Invocation::of(preparation.suite);
    let mut built = None;
    if invocation.archive().is_none() {
        match build::build(preparation, &invocation).await? {
            Ok(output) => built = Some(output),
            Err(failure) => return Ok(failure),
        }
    }
    let rest = async {
        let by_unit = match (built, invocation.archive()) {
            (Some(built), _) => build::executables(preparation, &invocation, &built).await?,
            (None, archive) => unpack(preparation, archive.context("nothing was built")?).await?,
        };
        finish(preparation, &invocation, by_unit).await
    };
    match select(pin!(preparation.stop.wait()), pin!(rest)).await {
        Either::Left(_) => Ok(Prepared::Stopped),
        Either::Right((prepared, _)) => prepared,
    }
}

async fn unpack(
    preparation: Preparation<'_>,
    archive: Archive,
) -> Result<HashMap<UnitId, Executable>> {
    let Preparation { host, suite, .. } = preparation;
    let folder = host.scratch()?.join("archive");
    let unpacked = folder.join("target");
    let unpacking = move || archive.unpack(&folder).and_then(|()| archive.contents());
    let contents = on_a_thread("unpacking the archive", unpacking).await?;
    let targets = Targets::of(host, suite).await?;
    let mut by_unit = HashMap::new();
    for package in &contents.metadata.packages {
        for target in &package.targets {
            let source = files::relative(&suite.root, target.src_path.as_str());
            let unit = targets
                .unit_of(&source, &package.id, target)
                .unwrap_or(source.into());
            let manifest = &package.manifest_path;
            let executable = Executable {
                path: contents
                    .path_of(package, target, &unpacked)
                    .with_context(|| format!("the archive has no executable for {unit}"))?,
                folder: manifest.parent().unwrap_or(manifest).to_owned(),
                env: [
                    package_variables(package),
                    contents.variables(package, &unpacked),
                ]
                .concat(),
                libraries: contents.libraries(&unpacked),
                harness: Harness::LikeLibtest,
            };
            by_unit.insert(unit, executable);
        }
    }
    Ok(by_unit)
}

async fn finish(
    preparation: Preparation<'_>,
    invocation: &Invocation<'_>,
    by_unit: HashMap<UnitId, Executable>,
) -> Result<Prepared> {
    let suite = preparation.suite;
    let config = invocation::configuration(suite)?;
    let arguments = [&invocation.arguments, preparation.arguments].concat();
    let mut notes = options::without_effect(suite, &arguments)?;
    if invocation.values_of(&["--config"]).any(may_concern_tests) {
        let complaint = "cargo's --config reaches only the build; \
            a `runner` or `env` belongs in .cargo/config.toml";
        return Err(suite.cannot_honour(complaint.into()));
    }
    let wrapper = invocation.wrapper();
    if !line::suits_each_test(wrapper) {
        return Err(suite.cannot_honour(format!(
            "`{}` in `command` reaches only the build; put it before shardwatch",
            wrapper[0]
        )));
    }
    let mut env = common_env(&config);
    let mut selection = None;
    if let Some(nextest) = &invocation.nextest {
        notes.extend(nextest.notes(suite)?);
        env.extend(nextest.variables(suite));
        selection = nextest.selection(preparation).await?;
    }
    let executables = Executables {
        root: suite.root.clone(),
        by_unit,
        before: [
            wrapper,
            &target_runner(&config, invocation)
                .context("cannot find out cargo's target `runner`")?,
        ]
        .concat(),
        env,
        doctests: invocation
            .spec(&["test", "--doc"])
            .args(&invocation.flags)
            .args(["--"])
            .args(&arguments),
        arguments,
        is_nextest: invocation.nextest.is_some(),
        selection,
        runs_singly: Rc::new(Cell::new(suite.isolation == Isolation::Test)),
    };
    Ok(Prepared::with_notes(Batches::new(executables), notes))
}

/// Whether a value of `--config` is a file, or sets a `runner` or a variable.
fn may_concern_tests(setting: &str) -> bool {
    setting
        .split_once('=')
        .is_none_or(|(key, _)| key.trim().starts_with("env") || setting.contains("runner"))
}

/// The variables that every test gets: the `[env]` table of `.cargo/config.toml`, and cargo's own path.
fn common_env(config: &Config) -> Vec<(String, String)> {
    let mut env = Vec::new();
    for (name, entry) in &config.env {
        if entry.force || std::env::var_os(name).is_none() {
            env.push((name.clone(), entry.value.to_string_lossy().into_owned()));
        }
    }
    if let Ok(cargo) = which::which("cargo") {
        env.push(("CARGO".into(), cargo.to_string_lossy().into_owned()));
    }
    env
}

/// The words of the program, such as valgrind, that cargo would start each executable with.
fn target_runner(config: &Config, invocation: &Invocation<'_>) -> Result<Vec<String>> {
    let chosen = config.build_target_for_cli(invocation.values_of(&["--target"]))?;
    let target = match (chosen.first(), config.host_triple()) {
        (Some(target), _) => target,
        (None, Ok(host)) => host,
        // With no toolchain, nothing says what this machine is called.
        (None, Err(_)) => return Ok(Vec::new()),
    };
    let Some(runner) = config.runner(target)? else {
        return Ok(Vec::new());
    };
    let words = std::iter::once(runner.path.into_os_string()).chain(runner.args);
    Ok(words
        .map(|word| word.to_string_lossy().into_owned())
        .collect())
}
