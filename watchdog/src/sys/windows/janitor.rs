//! A process that removes the run's temporary folder if the runner is killed.

use std::io::{self, Read};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use camino::Utf8Path;
use windows_sys::Win32::System::Threading::DETACHED_PROCESS;

use super::launch::own_command;

/// The folder follows.
pub(super) const ROLE: &str = "janitor ";
/// A file cannot be removed until the process that has it open has finished dying.
const REMOVAL_RETRY_LIMIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// Dropping it does its job, and ends it.
pub(super) struct Janitor {
    process: Child,
    folder: PathBuf,
}

impl Janitor {
    pub(super) fn start(folder: &Utf8Path) -> io::Result<Self> {
        let mut command = own_command(&format!("{ROLE}{folder}"));
        // With no console, it does not hear Ctrl-C.
        command
            .stdin(Stdio::piped())
            .creation_flags(DETACHED_PROCESS);
        Ok(Self {
            process: command.spawn()?,
            folder: folder.into(),
        })
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = remove(&self.folder);
        let _ = self.process.kill();
        let deadline = Instant::now() + REMOVAL_RETRY_LIMIT;
        while matches!(self.process.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Our standard input ends when the runner does.
pub(super) fn serve(folder: &Path) -> io::Result<()> {
    let _ = io::stdin().read(&mut [0]);
    remove(folder)
}

fn remove(folder: &Path) -> io::Result<()> {
    let deadline = Instant::now() + REMOVAL_RETRY_LIMIT;
    loop {
        match std::fs::remove_dir_all(folder) {
            Err(_) if folder.exists() && Instant::now() < deadline => std::thread::sleep(POLL),
            done => return done,
        }
    }
}
