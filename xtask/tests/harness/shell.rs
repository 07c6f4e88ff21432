//! Runs a case's command, and checks that it leaves no process and no temporary file.

use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Fixtures that hang do so for 120 s, so a command that ends within this was ended by the product.
const LIMIT: Duration = Duration::from_secs(100);
const PRELUDE: &str = include_str!("../support/prelude.sh");

pub(crate) struct Shell {
    /// Holds `case`, where commands run, and `bin` and `tmp`.
    pub top: PathBuf,
    pub python: PathBuf,
    pub limit: Duration,
}

#[derive(Default)]
pub(crate) struct Ran {
    pub status: i32,
    pub output: String,
}

impl Shell {
    pub(crate) fn new(top: &Path, python: PathBuf) -> Result<Self> {
        ["case", "bin", "tmp"]
            .iter()
            .try_for_each(|name| std::fs::create_dir(top.join(name)))?;
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_shardwatch"), top.join("bin/shardwatch"))?;
        Ok(Self {
            top: top.canonicalize()?,
            python,
            limit: LIMIT,
        })
    }

    pub(crate) fn run(&self, line: &str) -> Result<Ran> {
        let mut log = tempfile::tempfile()?;
        let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let mut command = Command::new("bash");
        let inherited = [
            "GITHUB_",
            "SHARDWATCH_",
            "CARGO_TARGET_DIR",
            "CUDA_VISIBLE",
            "PYTEST_",
            "RUST_BACKTRACE",
            "NO_COLOR",
            "VIRTUAL_ENV",
        ];
        for (name, _) in std::env::vars()
            .filter(|(name, _)| inherited.iter().any(|start| name.starts_with(start)))
        {
            command.env_remove(name);
        }
        let path = format!(
            "{}/bin:{}:{}",
            self.top.display(),
            self.python.display(),
            std::env::var("PATH")?
        );
        command
            .args(["-c", &format!("{PRELUDE}\n{line}")])
            .current_dir(self.top.join("case"))
            .process_group(0);
        command
            .env("PATH", path)
            .env("TMPDIR", self.top.join("tmp"))
            .env("CASE", self.top.join("case"));
        command
            .env("REPOSITORY", repository)
            .env("PYTHONPATH", repository.join("xtask/tests/support"))
            .env("EXTRAS", self.python.with_file_name("extras"));
        // Standard input stays open and silent, as on many CI hosts.
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log.try_clone()?)
            .spawn()?;
        let ended = until(self.limit, || {
            child.try_wait().is_ok_and(|status| status.is_some())
        });
        let tidy = ended && until(Duration::from_secs(6), || self.processes().is_empty());
        let left = self.processes();
        left.iter()
            .for_each(|(pid, _)| _ = kill(Pid::from_raw(*pid), Signal::SIGKILL));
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
            status: status
                .code()
                .or(status.signal().map(|signal| 128 + signal))
                .unwrap_or(-1),
            output,
        })
    }

    /// Whatever a case starts has its folder or its variable, even with a new session, so it can be
    /// told from the processes of other cases.
    fn processes(&self) -> Vec<(i32, String)> {
        let all = procfs::process::all_processes()
            .into_iter()
            .flatten()
            .flatten();
        let ours = all.filter(|process| {
            let has_variable = |env: std::collections::HashMap<_, std::ffi::OsString>| {
                env.values().any(|value| *value == self.top.join("case"))
            };
            process
                .cwd()
                .is_ok_and(|folder| folder.starts_with(&self.top))
                || process.environ().is_ok_and(has_variable)
        });
        ours.map(|process| (process.pid, process.cmdline().unwrap_or_default().join(" ")))
            .collect()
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
