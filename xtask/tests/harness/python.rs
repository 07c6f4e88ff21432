//! The Python environments that cases run in, made on first use.

use std::fmt;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PLUGINS: &str = "pytest-timeout pytest-cov pytest-rerunfailures";
/// Plugins that change every run. A case turns one on with `with NAME`, from `prelude.sh`.
const EXTRAS: [(&str, &str); 6] = [
    ("benchmark", "pytest-benchmark py-cpuinfo py-cpuinfo2"),
    ("dependency", "pytest-dependency"),
    (
        "html",
        "pytest-html pytest-json-report pytest-metadata jinja2 markupsafe",
    ),
    ("randomly", "pytest-randomly importlib-metadata zipp"),
    ("split", "pytest-split"),
    ("syrupy", "syrupy"),
];

#[derive(Clone, Copy)]
pub(crate) struct Pytest {
    version: &'static str,
    packages: &'static str,
    /// Whether it runs on `SHARDWATCH_TEST_OLD_PYTHON`, where that is set.
    old_python: bool,
    has_xdist: bool,
}

const NINE: Pytest = Pytest {
    version: "9.2.0",
    packages: "py-spy==0.4.4 junitparser==5.0.3 lit==23.1.8 ninja",
    old_python: false,
    has_xdist: true,
};
const EIGHT: Pytest = Pytest {
    version: "8.3.5",
    packages: "pytest-subtests",
    old_python: false,
    has_xdist: true,
};
const SEVEN: Pytest = Pytest {
    version: "7.4.4",
    packages: "pytest-subtests",
    old_python: true,
    has_xdist: true,
};

impl Pytest {
    /// The environments that the case called `name` runs in.
    pub(crate) fn for_case(name: &str) -> Vec<Self> {
        let without_xdist = |pytest| Self {
            has_xdist: false,
            ..pytest
        };
        match Vec::from_iter(name.split('/'))[..] {
            ["line", "differential"] => vec![NINE, EIGHT, SEVEN],
            ["line", ..] => vec![NINE, SEVEN],
            ["pytest", "controller", ..] => vec![
                NINE,
                without_xdist(NINE),
                without_xdist(EIGHT),
                without_xdist(SEVEN),
            ],
            ["pytest", ..] => vec![NINE, EIGHT, SEVEN],
            _ => vec![NINE],
        }
    }

    /// The environment's folder of programs. `SHARDWATCH_TEST_PYTHON_FOLDER` names one that is
    /// ready.
    pub(crate) fn install(self) -> Result<PathBuf> {
        if let Some(ready) = std::env::var_os("SHARDWATCH_TEST_PYTHON_FOLDER") {
            return Ok(ready.into());
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("pytest-{self}"));
        let programs = folder.join(if cfg!(windows) { "Scripts" } else { "bin" });
        let steps = self.steps(&folder, &programs);
        let recipe = format!("{steps:?}");
        std::fs::create_dir_all(&folder)?;
        let lock = File::create(folder.with_added_extension("lock"))?;
        lock.lock()?;
        if std::fs::read_to_string(folder.join("recipe")).ok().as_ref() != Some(&recipe) {
            for mut step in steps {
                let made = step
                    .output()
                    .with_context(|| format!("cannot run {step:?}"))?;
                let said = String::from_utf8_lossy(&made.stderr);
                ensure!(made.status.success(), "{step:?} failed: {said}");
            }
            if cfg!(windows) {
                // Cases say `python3` on every system.
                std::fs::copy(programs.join("python.exe"), programs.join("python3.exe"))?;
            }
            std::fs::write(folder.join("recipe"), recipe)?;
        }
        Ok(programs)
    }

    fn steps(self, folder: &Path, programs: &Path) -> Vec<Command> {
        let usual_python = if cfg!(windows) { "python" } else { "python3" };
        let python = std::env::var("SHARDWATCH_TEST_OLD_PYTHON")
            .ok()
            .filter(|_| self.old_python)
            .unwrap_or(usual_python.into());
        let mut make = Command::new(python);
        make.args(["-m", "venv", "--clear"]).arg(folder);
        let install = |words: String| {
            let mut pip = Command::new(programs.join("pip"));
            pip.args(["install", "--quiet"])
                .args(words.split_whitespace())
                .current_dir(folder);
            pip
        };
        let Self {
            version, packages, ..
        } = self;
        let xdist = if self.has_xdist { "pytest-xdist" } else { "" };
        let mut steps = vec![
            make,
            install(format!("pytest=={version} {xdist} {PLUGINS} {packages}")),
        ];
        for (name, packages) in EXTRAS {
            steps.push(install(format!(
                "--no-deps --target extras/{name} {packages}"
            )));
        }
        steps
    }
}

impl fmt::Display for Pytest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.has_xdist { "" } else { "-no-xdist" };
        write!(f, "{}{suffix}", self.version)
    }
}
