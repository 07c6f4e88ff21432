//! The systems that a case can say it runs on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum System {
    Linux,
    Macos,
    /// Linux, with the keeper that macOS has.
    MacosKeeper,
    Windows,
}

impl System {
    /// Those that cases can run on here.
    pub(crate) const HERE: &[Self] = if cfg!(windows) {
        &[Self::Windows]
    } else if cfg!(target_os = "macos") {
        &[Self::Macos]
    } else {
        &[Self::Linux, Self::MacosKeeper]
    };

    pub(crate) fn named(name: &str) -> Self {
        match name {
            "linux" => Self::Linux,
            "macos" => Self::Macos,
            "macos-keeper" => Self::MacosKeeper,
            "windows" => Self::Windows,
            _ => panic!("`{name}` is no system"),
        }
    }

    /// Whether cases can count on bash and on GNU's tools.
    pub(crate) fn has_a_shell(self) -> bool {
        matches!(self, Self::Linux | Self::MacosKeeper)
    }

    /// The shardwatch to test.
    pub(crate) fn program(self) -> Result<PathBuf> {
        let usual = Path::new(env!("CARGO_BIN_EXE_shardwatch"));
        if self != Self::MacosKeeper {
            return Ok(usual.into());
        }
        static BUILT: OnceLock<Result<()>> = OnceLock::new();
        if let Err(error) = BUILT.get_or_init(build_with_macos_keeper) {
            return Err(anyhow!("{error:#}"));
        }
        Ok(usual.with_file_name("examples/macos_keeper"))
    }
}

fn build_with_macos_keeper() -> Result<()> {
    let mut command = Command::new(env!("CARGO"));
    command
        .args(["build", "--workspace", "--locked", "--example=macos_keeper"])
        .arg("--features=shardwatch/macos-keeper");
    if !cfg!(debug_assertions) {
        command.arg("--release");
    }
    let built = command.output()?;
    let said = String::from_utf8_lossy(&built.stderr);
    ensure!(built.status.success(), "{said}");
    Ok(())
}
