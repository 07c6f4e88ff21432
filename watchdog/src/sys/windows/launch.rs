//! Turns a `Spec` into a command, as a shell would.

use std::io;
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use camino::Utf8Path;
use windows_sys::Win32::Foundation::{
    ERROR_COMMITMENT_LIMIT, ERROR_NO_SYSTEM_RESOURCES, ERROR_NOT_ENOUGH_MEMORY,
    ERROR_NOT_ENOUGH_QUOTA,
};

use crate::process::spec::Spec;
use crate::process::termination::{Signal, Termination};
use crate::sys::ROLE;

/// With `/s`, it takes what lies between the first and the last quotation mark as it is.
const SHELL: [&str; 4] = ["cmd", "/d", "/s", "/c"];

pub(in crate::sys) fn own_path() -> PathBuf {
    std::env::current_exe().unwrap_or_default()
}

/// This program again, in a `role`.
pub(super) fn own_command(role: &str) -> Command {
    let mut command = Command::new(own_path());
    // Inside a user's xtask, only the original arguments are sure to lead back to us.
    command.args(std::env::args_os().skip(1)).env(ROLE, role);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Has the system's shell run `line`.
pub fn shell_line(line: &str, folder: &Utf8Path) -> Spec {
    Spec::new(SHELL, folder).args([line])
}

pub(super) fn command_of(spec: &Spec) -> io::Result<Command> {
    // Windows itself would look from our folder and not the command's, and only for an `.exe`.
    let program = which::which_in(&spec.words[0], spec.lookup("PATH"), &spec.folder)
        .map_err(|_| io::Error::new(io::ErrorKind::NotFound, "there is no such program"))?;
    let mut command = Command::new(program);
    match spec.words.split_last() {
        Some((line, shell)) if shell == SHELL => {
            command.args(&shell[1..]).raw_arg(format!("\"{line}\""))
        }
        _ => command.args(&spec.words[1..]),
    };
    command
        .current_dir(&spec.folder)
        .env_remove(ROLE)
        .envs(spec.env.iter().cloned())
        .stdin(Stdio::null());
    for name in &spec.unset {
        command.env_remove(name);
    }
    Ok(command)
}

pub(in crate::sys) fn means_no_room(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error().map(i32::cast_unsigned),
        Some(
            ERROR_COMMITMENT_LIMIT
                | ERROR_NO_SYSTEM_RESOURCES
                | ERROR_NOT_ENOUGH_MEMORY
                | ERROR_NOT_ENOUGH_QUOTA
        )
    )
}

pub(super) fn termination_of(status: ExitStatus) -> Termination {
    let Some(code) = status.code() else {
        return Termination::Lost;
    };
    match Signal::of_nt_status(code.cast_unsigned()) {
        Some(exception) => Termination::killed_by(exception),
        None => Termination::from_shell_status(code, super::signals::signal_of),
    }
}
