//! Finds what a case's command has left running, on Linux and macOS.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use anyhow::Result;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// The processes of one command.
pub(crate) struct Pen {
    top: PathBuf,
}

impl Pen {
    /// `top` is the folder that holds all of the case's files.
    pub(crate) fn spawn(command: &mut Command, top: &Path) -> Result<(Self, Child)> {
        let child = command.process_group(0).spawn()?;
        Ok((Self { top: top.into() }, child))
    }

    pub(crate) fn processes(&self) -> Vec<String> {
        self.for_each(|process| format!("{} {:?}", process.pid(), process.cmd()))
    }

    pub(crate) fn kill(&self) {
        self.for_each(Process::kill);
    }

    /// Whatever a case starts has its folder or its variable, even with a new session, so it can be
    /// told from the processes of other cases.
    fn for_each<T>(&self, act: impl Fn(&Process) -> T) -> Vec<T> {
        let wanted = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cmd(UpdateKind::Always)
            .with_cwd(UpdateKind::Always)
            .with_environ(UpdateKind::Always);
        let mut system = System::new().expect("processes can be listed");
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, wanted);
        let mut variable = OsString::from("CASE=");
        variable.push(self.top.join("case"));
        let is_ours = |process: &&Process| {
            process.cwd().is_some_and(|cwd| cwd.starts_with(&self.top))
                || process.environ().contains(&variable)
        };
        system
            .processes()
            .values()
            .filter(is_ours)
            .map(act)
            .collect()
    }
}

/// As a shell gives it.
pub(crate) fn status_of(status: ExitStatus) -> Option<i32> {
    status.code().or(status.signal().map(|signal| 128 + signal))
}

/// Puts `program` in `folder`, as `shardwatch`.
pub(crate) fn install(program: &Path, folder: &Path) -> Result<PathBuf> {
    std::os::unix::fs::symlink(program, folder.join("shardwatch"))?;
    Ok(folder.into())
}
