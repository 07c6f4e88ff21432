//! Runs a case's command, and checks that it leaves no process and no temporary file.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::family::{self, Pen};

/// Fixtures that hang do so for 120 s, so a command that ends within this was ended by the product.
const LIMIT: Duration = Duration::from_secs(100);
const PRELUDE: &str = include_str!("../support/prelude.sh");

pub(crate) struct Shell {
    /// Holds `case`, where commands run, and `bin` and `tmp`.
    pub top: PathBuf,
    python: PathBuf,
    /// The folder that holds shardwatch.
    programs: PathBuf,
    /// Without it, a command is only a program and its words.
    pub uses_bash: bool,
    pub limit: Duration,
}

#[derive(Default)]
pub(crate) struct Ran {
    pub status: i32,
    pub output: String,
}

impl Shell {
    pub(crate) fn new(
        top: &Path,
        python: PathBuf,
        program: &Path,
        uses_bash: bool,
    ) -> Result<Self> {
        let top = dunce::canonicalize(top)?;
        ["case", "bin", "tmp"]
            .iter()
            .try_for_each(|name| std::fs::create_dir(top.join(name)))?;
        Ok(Self {
            programs: family::install(program, &top.join("bin"))?,
            top,
            python,
            uses_bash,
            limit: LIMIT,
        })
    }

    fn command(&self, line: &str) -> Result<Command> {
        // Under Wine, the paths that cargo gives have no drive.
        let xtask = std::path::absolute(env!("CARGO_MANIFEST_DIR"))?;
        let repository = xtask.parent().unwrap();
        let folder = self.top.join("case");
        let mut folders = vec![self.programs.clone(), self.python.clone()];
        folders.extend(std::env::split_paths(&std::env::var("PATH")?));
        let path = std::env::join_paths(folders)?;
        let words = if self.uses_bash {
            vec!["bash".into(), "-c".into(), format!("{PRELUDE}\n{line}")]
        } else {
            shlex::split(line).context("it has an unclosed quote")?
        };
        let mut command = Command::new(which::which_in(&words[0], Some(&path), &folder)?);
        let inherited = [
            "GITHUB_",
            "SHARDWATCH_",
            "CARGO_TARGET_DIR",
            "CARGO_PKG_NAME",
            "CUDA_VISIBLE",
            "PYTEST_",
            // With it, each pytest would compile every plugin again.
            "PYTHONDONTWRITEBYTECODE",
            "RUST_BACKTRACE",
            "NO_COLOR",
            "VIRTUAL_ENV",
        ];
        for (name, _) in std::env::vars()
            .filter(|(name, _)| inherited.iter().any(|start| name.starts_with(start)))
        {
            command.env_remove(name);
        }
        let temporary: &[_] = if cfg!(windows) {
            &["TMP", "TEMP"]
        } else {
            &["TMPDIR"]
        };
        for name in temporary {
            command.env(name, self.top.join("tmp"));
        }
        command
            .env("SHARDWATCH_TMPDIR", self.top.join("tmp"))
            .args(&words[1..])
            .current_dir(&folder)
            .env(
                "XDG_CACHE_HOME",
                concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"),
            )
            .env("PATH", path)
            .env("CASE", folder)
            .env("REPOSITORY", repository)
            .env("PYTHONPATH", repository.join("xtask/tests/support"))
            .env("EXTRAS", self.python.with_file_name("extras"));
        Ok(command)
    }

    pub(crate) fn run(&self, line: &str) -> Result<Ran> {
        let mut log = tempfile::tempfile()?;
        let mut command = self.command(line)?;
        // Standard input stays open and silent, as on many CI hosts.
        command
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?);
        let (pen, mut child) = Pen::spawn(&mut command, &self.top)?;
        let ended = until(self.limit, || {
            child.try_wait().is_ok_and(|status| status.is_some())
        });
        let tidy = ended && until(Duration::from_secs(6), || pen.processes().is_empty());
        let mut left = Vec::new();
        if !tidy {
            left = pen.processes();
            pen.kill();
        }
        let status = child.wait()?;
        let mut bytes = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut bytes))?;
        let output = String::from_utf8_lossy(&bytes).into_owned();
        ensure!(
            ended,
            "it was still running after {:?}\n{output}",
            self.limit
        );
        ensure!(tidy, "it left {left:?} running\n{output}");
        let mut temporary = std::fs::read_dir(self.top.join("tmp"))?
            .flatten()
            .map(|entry| entry.file_name());
        ensure!(
            !temporary.any(|name| name.to_string_lossy().starts_with("shardwatch")),
            "it left a temporary folder"
        );
        Ok(Ran {
            status: family::status_of(status).unwrap_or(-1),
            output,
        })
    }
}

fn until(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !holds() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}
