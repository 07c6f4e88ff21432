//! Starts and reaps processes.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use camino::Utf8Path;
use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

use super::signals::signal_of;
use crate::process::spec::Spec;
use crate::process::termination::Termination;
use crate::sys::{Pid, ROLE};

#[cfg(target_os = "linux")]
const THREADS_TOO: i32 = libc::__WALL;
#[cfg(not(target_os = "linux"))]
const THREADS_TOO: i32 = 0;

/// This program. On Linux it is so even if a build has replaced its file since it started.
pub(in crate::sys) fn own_path() -> PathBuf {
    if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe().unwrap_or_default()
    }
}

/// This program again, in a `role`.
pub(in crate::sys) fn own_command(role: &str) -> Command {
    let mut command = Command::new(own_path());
    // Inside a user's xtask, only the original arguments are sure to lead back to us.
    command.args(std::env::args_os().skip(1)).env(ROLE, role);
    command
}

/// The command that `spec` describes, with our own standard streams.
pub(in crate::sys) fn plain_command_of(spec: &Spec) -> Command {
    let mut command = Command::new(&spec.words[0]);
    command
        .args(&spec.words[1..])
        .current_dir(&spec.folder)
        .env_remove(ROLE)
        .envs(spec.env.iter().cloned());
    for name in &spec.unset {
        command.env_remove(name);
    }
    command
}

/// The command that `spec` describes. `fds` are for standard output and standard error.
pub(in crate::sys) fn command_of(spec: &Spec, fds: Vec<OwnedFd>) -> io::Result<Command> {
    let [stdout, stderr] =
        <[OwnedFd; 2]>::try_from(fds).map_err(|_| io::Error::other("too many open files"))?;
    let mut command = plain_command_of(spec);
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    Ok(command)
}

/// Has the system's shell run `line`.
pub fn shell_line(line: &str, folder: &Utf8Path) -> Spec {
    Spec::new(["sh", "-c", line], folder)
}

/// An inherited "ignore" would make the kernel discard our children's exit statuses.
pub(in crate::sys) fn keep_exit_statuses() -> io::Result<()> {
    // SAFETY: the default action is no handler, so no code of ours runs in a signal context.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(())
}

/// The command will lead a session of its own, deaf to every signal that can be blocked.
pub(in crate::sys) fn detach(command: &mut Command) {
    command.arg0(std::env::args_os().next().unwrap_or_default());
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            Ok(SigSet::all().thread_set_mask()?)
        });
    }
}

/// The command will lead a process group, and start with ordinary signal handling.
pub(in crate::sys) fn start_afresh(command: &mut Command) {
    command.process_group(0);
    // SAFETY: the closure makes only async-signal-safe system calls, and installs no handler.
    unsafe {
        command.pre_exec(|| {
            for ignored_by_shells in [
                Signal::SIGINT,
                Signal::SIGQUIT,
                Signal::SIGHUP,
                Signal::SIGTERM,
            ] {
                signal(ignored_by_shells, SigHandler::SigDfl)?;
            }
            Ok(SigSet::empty().thread_set_mask()?)
        });
    }
}

pub(in crate::sys) fn means_no_room(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EAGAIN | libc::ENOMEM | libc::ENFILE)
    )
}

/// What a look for an ended child found.
#[cfg_attr(
    target_os = "macos",
    expect(dead_code, reason = "only Linux's keeper reads the details")
)]
pub(in crate::sys) enum Reaped {
    Ended(Pid, Termination),
    /// A traced thread, with its wait status.
    Stopped(Pid, i32),
    NoneYet,
    NoChildren,
}

/// Collects one ended child, or `only` that child, without waiting.
pub(in crate::sys) fn reap(only: Option<Pid>) -> Reaped {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer. nix's wrapper would lose a death by a real-time
    // signal.
    match unsafe {
        libc::waitpid(
            only.unwrap_or(-1),
            &raw mut status,
            libc::WNOHANG | THREADS_TOO,
        )
    } {
        0 => Reaped::NoneYet,
        -1 if Errno::last() == Errno::ECHILD => Reaped::NoChildren,
        -1 => Reaped::NoneYet,
        pid => match ExitStatus::from_raw(status) {
            status if status.stopped_signal().is_some() => Reaped::Stopped(pid, status.into_raw()),
            status => Reaped::Ended(pid, termination_of(status)),
        },
    }
}

/// Whether the child is still there. If it has ended, this collects it.
pub(in crate::sys) fn is_running(child: Pid) -> bool {
    matches!(reap(Some(child)), Reaped::NoneYet)
}

pub(in crate::sys) fn termination_of(status: ExitStatus) -> Termination {
    match status.code() {
        Some(code) => Termination::from_shell_status(code, signal_of),
        None => Termination::killed_by(signal_of(status.signal().unwrap_or(0))),
    }
}
