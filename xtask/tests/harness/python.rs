//! The Python environments that cases run in, made on first use.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PLUGINS: &str = "pytest-xdist pytest-timeout pytest-cov pytest-rerunfailures";

#[derive(Clone, Copy)]
pub(crate) struct Pytest {
    pub version: &'static str,
    packages: &'static str,
    /// Whether it runs on `SHARDWATCH_TEST_OLD_PYTHON`, where that is set.
    old_python: bool,
}

impl Pytest {
    /// The first is for every case, and the others for those under `pytest/`.
    pub(crate) const ALL: [Self; 3] = [
        Self {
            version: "9.2.0",
            packages: "py-spy==0.4.4 junitparser==5.0.3",
            old_python: false,
        },
        Self {
            version: "8.3.5",
            packages: "pytest-subtests",
            old_python: false,
        },
        Self {
            version: "7.4.4",
            packages: "pytest-subtests",
            old_python: true,
        },
    ];

    /// The environment's `bin` folder.
    pub(crate) fn install(self) -> Result<PathBuf> {
        let python = std::env::var("SHARDWATCH_TEST_OLD_PYTHON")
            .ok()
            .filter(|_| self.old_python)
            .unwrap_or("python3".into());
        let folder =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("pytest-{}", self.version));
        let recipe = format!(
            "'{python}' -m venv --clear . && bin/pip install --quiet pytest=={} {PLUGINS} {}",
            self.version, self.packages
        );
        std::fs::create_dir_all(&folder)?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        if std::fs::read_to_string(folder.join("recipe")).ok().as_ref() != Some(&recipe) {
            let made = Command::new("sh")
                .args(["-c", &recipe])
                .current_dir(&folder)
                .output()
                .context("cannot run sh")?;
            ensure!(
                made.status.success(),
                "`{recipe}` failed: {}",
                String::from_utf8_lossy(&made.stderr)
            );
            std::fs::write(folder.join("recipe"), recipe)?;
        }
        Ok(folder.join("bin"))
    }
}
