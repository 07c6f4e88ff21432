//! Our pytest plugin, which ships inside the binary, and how pytest is started with it.

use std::env::consts::EXE_SUFFIX;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use include_dir::{Dir, File, include_dir};
use shardwatch_watchdog::Spec;

use crate::api::Suite;

const PACKAGE: &str = "shardwatch_pytest";
/// Holds the package, within the run's temporary folder.
const FOLDER: &str = "python";
/// On Windows, `python3` is mostly an advertisement for a shop.
const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// pytest's exit status for arguments that it rejects.
pub(crate) const USAGE_ERROR: i32 = 4;

static SOURCE: Dir<'_> =
    include_dir!("$CARGO_MANIFEST_DIR/src/frameworks/pytest/shardwatch_pytest");

/// The plugin's Python files.
fn modules() -> impl Iterator<Item = &'static File<'static>> {
    let packages = std::iter::once(&SOURCE).chain(SOURCE.dirs());
    let files = packages.flat_map(Dir::files);
    files.filter(|file| file.path().extension() == Some("py".as_ref()))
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
    let package = scratch.join(FOLDER).join(PACKAGE);
    if !package.exists() {
        install(&package)
            .with_context(|| format!("cannot write the pytest plugin to {package}"))?;
    }
    let spec = spec
        .prepend("PYTHONPATH", [scratch.join(FOLDER).into_string()])
        .context("cannot give pytest its plugin; set SHARDWATCH_TMPDIR to another folder")?;
    Ok(spec
        .env("PYTHONUNBUFFERED", "1")
        .env("SHARDWATCH_RUNNER_PID", std::process::id().to_string()))
}

fn install(package: &Utf8Path) -> std::io::Result<()> {
    for module in modules() {
        let path = package.as_std_path().join(module.path());
        std::fs::create_dir_all(path.with_file_name(""))?;
        std::fs::write(path, module.contents())?;
    }
    Ok(())
}

/// The start of the message for a command that never reaches the plugin.
pub(crate) fn cannot_start(words: &[String]) -> String {
    format!(
        "cannot start pytest (is it installed, and its environment active?) as `{}`",
        words.join(" ")
    )
}
