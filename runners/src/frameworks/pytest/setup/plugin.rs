//! Our pytest plugin, which ships inside the binary, and how pytest is started with it.

use std::collections::BTreeSet;
use std::env::consts::EXE_SUFFIX;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use include_dir::{Dir, File, include_dir};
use shardwatch_watchdog::Spec;

use crate::api::Suite;
use crate::model::UnitId;
use crate::paths::files;
use crate::support::watching::FOLLOW;

const PACKAGE: &str = "shardwatch_pytest";
/// Holds the package, within the run's temporary folder.
const FOLDER: &str = "python";
/// Holds it once more, with the module that each Python imports as it starts.
const OBSERVER_FOLDER: &str = "observer";
const SITE_MODULE: &str = "sitecustomize.py";
/// On Windows, `python3` is mostly an advertisement for a shop.
const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// pytest's exit status for arguments that it rejects.
pub(crate) const USAGE_ERROR: i32 = 4;

static SOURCE: Dir<'_> =
    include_dir!("$CARGO_MANIFEST_DIR/src/frameworks/pytest/shardwatch_pytest");

/// The plugin's Python files.
fn modules(package: &'static Dir<'_>) -> Vec<&'static File<'static>> {
    let is_python = |file: &&File<'_>| file.path().extension() == Some("py".as_ref());
    let own = package.files().filter(is_python);
    own.chain(package.dirs().flat_map(modules)).collect()
}

/// The name by which Python imports one of the plugin's modules.
pub(crate) fn module(name: &str) -> String {
    format!("{PACKAGE}.{name}")
}

/// The suite's command or, by default, pytest in the Python that we were installed with.
pub(crate) fn pytest_command(suite: &Suite) -> Vec<String> {
    if !suite.command.is_empty() {
        return suite.command.clone();
    }
    vec![
        python_beside_us().unwrap_or(PYTHON.into()),
        "-m".into(),
        "pytest".into(),
    ]
}

/// The Python of the virtual environment that holds us and pytest, unless another is active.
fn python_beside_us() -> Option<String> {
    let own = Utf8PathBuf::try_from(std::env::current_exe().ok()?).ok()?;
    let is_in_environment = own.parent()?.with_file_name("pyvenv.cfg").exists();
    let is_usable = is_in_environment
        && own.with_file_name(format!("pytest{EXE_SUFFIX}")).exists()
        && std::env::var_os("VIRTUAL_ENV").is_none();
    is_usable.then(|| own.with_file_name(PYTHON).into_string())
}

/// Has `spec` find the plugin, which is written into `scratch` the first time.
pub(crate) fn add_to(spec: Spec, scratch: &Utf8Path) -> Result<Spec> {
    let mut spec = add_folder(spec, &scratch.join(FOLDER))?;
    // A lane may run within a followed line.
    spec.unset.push(FOLLOW.into());
    Ok(spec)
}

/// Has every Python below `spec` watch for a harness, and reach us through `line_folder`.
pub(crate) fn add_observer_to(spec: Spec, scratch: &Utf8Path, line_folder: &str) -> Result<Spec> {
    let folder = scratch.join(OBSERVER_FOLDER);
    let mut spec = add_folder(spec, &folder)?;
    let module = folder.join(PACKAGE).join("follow").join(SITE_MODULE);
    std::fs::copy(module, folder.join(SITE_MODULE)).context("cannot write a temporary file")?;
    // A wrapper such as `env` would put the user's folders in the place of ours.
    for word in &mut spec.words {
        if let Some(own) = word.strip_prefix("PYTHONPATH=") {
            let separator = if cfg!(windows) { ';' } else { ':' };
            *word = format!("PYTHONPATH={folder}{separator}{own}");
        }
    }
    spec.unset.push("SHARDWATCH_LEADER".into());
    Ok(spec.env(FOLLOW, line_folder))
}

fn add_folder(spec: Spec, folder: &Utf8Path) -> Result<Spec> {
    let package = folder.join(PACKAGE);
    if !package.exists() {
        install(&package)
            .with_context(|| format!("cannot write the pytest plugin to {package}"))?;
    }
    let spec = spec
        .prepend("PYTHONPATH", [folder.to_string()])
        .context("cannot give pytest its plugin; set SHARDWATCH_TMPDIR to another folder")?;
    Ok(spec
        .env("PYTHONUNBUFFERED", "1")
        .env("SHARDWATCH_RUNNER_PID", std::process::id().to_string()))
}

fn install(package: &Utf8Path) -> std::io::Result<()> {
    for module in modules(&SOURCE) {
        let path = package.as_std_path().join(module.path());
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(path, module.contents())?;
    }
    Ok(())
}

/// Where a suite's collection starts. Options that a `conftest.py` adds exist only if pytest is
/// started on its folder.
pub(crate) fn bases(suite: &Suite) -> Vec<String> {
    if let Some(line) = &suite.line {
        return line.paths.clone();
    }
    let base_of = |pattern: &String| files::base_folder(&suite.root, pattern);
    let folders: BTreeSet<_> = suite.include.iter().map(base_of).collect();
    folders.into_iter().collect()
}

/// A path for pytest's command line. It is absolute, for a wrapper that changes folder, unless
/// pytest would take part of that for a test's name.
pub(crate) fn path_argument(suite: &Suite, path: &str) -> String {
    let absolute = files::clean(&suite.root.join(path)).into_string();
    if absolute.contains('[') || absolute.contains("::") {
        UnitId::from(path).as_argument()
    } else {
        absolute
    }
}

/// The start of the message for a command that never reaches the plugin.
pub(crate) fn cannot_start(words: &[String]) -> String {
    format!(
        "cannot start pytest (is it installed, and its environment active?) as `{}`",
        words.join(" ")
    )
}
