//! Starts, adopts and reaps processes.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use camino::Utf8Path;
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::inspect::Pid;
use super::signals::signal_of;
use crate::spec::Spec;
use crate::termination::Termination;

/// This program, even if a build has replaced its file since it started.
pub(super) const OWN_PROGRAM: &str = "/proc/self/exe";

/// Tells a re-execution of this program what it is there for. Tests never inherit it.
pub(super) const ROLE: &str = "SHARDWATCH_ROLE";

/// This program again, in a `role`.
pub(super) fn own_command(role: &str) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    // Inside a user's xtask, only the original arguments are sure to lead back to us.
    command.args(std::env::args_os().skip(1)).env(ROLE, role);
    command
}

/// Has the system's shell run `line`.
pub fn shell_line(line: &str, folder: &Utf8Path) -> Spec {
    Spec::new(["sh", "-c", line], folder)
}

/// Makes orphans among our descendants our children, so that none can slip away.
pub(super) fn adopt_orphans() -> io::Result<()> {
    // An inherited "ignore" would make the kernel discard exit statuses.
    // SAFETY: the default action is no handler, so no code of ours runs in a signal context.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    Ok(prctl::set_child_subreaper(true)?)
}

/// The command will lead a session of its own, deaf to every signal that can be blocked.
pub(super) fn detach(command: &mut Command) {
    command.arg0(std::env::args_os().next().unwrap_or_default());
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(|| {
            nix::unistd::setsid()?;
            Ok(SigSet::all().thread_set_mask()?)
        });
    }
}

/// The command will lead a process group, start with ordinary signal handling, die with us, and let
/// descendants of `debugger` inspect it under Yama.
pub(super) fn confine(command: &mut Command, debugger: Pid) {
    command.process_group(0);
    // SAFETY: the closure makes only async-signal-safe system calls, and installs no handler.
    unsafe {
        command.pre_exec(move || {
            for ignored_by_shells in [
                Signal::SIGINT,
                Signal::SIGQUIT,
                Signal::SIGHUP,
                Signal::SIGTERM,
            ] {
                signal(ignored_by_shells, SigHandler::SigDfl)?;
            }
            SigSet::empty().thread_set_mask()?;
            // Fails where there is no Yama, and is then not needed.
            libc::prctl(libc::PR_SET_PTRACER, debugger as libc::c_ulong, 0, 0, 0);
            Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
}

/// Sets the name that `ps` and `pkill` see.
pub(super) fn name_self(name: &std::ffi::CStr) {
    let _ = prctl::set_name(name);
}

/// Whether a process could not be started only because the system has no room for it just now.
pub fn is_lack_of_room(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(means_no_room)
}

pub(super) fn means_no_room(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::EAGAIN | libc::ENOMEM | libc::ENFILE)
    )
}

/// Creates a folder that only we can enter, unless it is there. One that another user has put there
/// is refused.
pub(super) fn ensure_private_folder(path: &Path) -> io::Result<()> {
    if !path.exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    }
    let found = path.symlink_metadata()?;
    let parent_owner = || {
        path.parent()
            .and_then(|parent| parent.metadata().ok())
            .map(|parent| parent.uid())
    };
    // Some file systems give everything to one user, who then owns the folder above as well.
    let is_ours =
        found.uid() == nix::unistd::geteuid().as_raw() || Some(found.uid()) == parent_owner();
    if found.is_dir() && is_ours {
        Ok(())
    } else {
        Err(io::Error::other("something else has taken its place"))
    }
}

pub fn host_name() -> String {
    nix::unistd::gethostname()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

pub(super) fn parent() -> Pid {
    nix::unistd::getppid().as_raw()
}

/// What a look for an ended child found.
pub(super) enum Reaped {
    Ended(Pid, Termination),
    /// A traced thread, with its wait status.
    Stopped(Pid, i32),
    NoneYet,
    NoChildren,
}

/// Collects one ended child, or `only` that child, without waiting.
pub(super) fn reap(only: Option<Pid>) -> Reaped {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer. nix's wrapper would lose a death by a real-time
    // signal.
    match unsafe {
        libc::waitpid(
            only.unwrap_or(-1),
            &raw mut status,
            libc::WNOHANG | libc::__WALL,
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

fn termination_of(status: ExitStatus) -> Termination {
    match status.code() {
        Some(code) => Termination::from_shell_status(code),
        None => Termination::killed_by(signal_of(status.signal().unwrap_or(0))),
    }
}

impl Termination {
    pub fn from_shell_status(status: i32) -> Self {
        match status {
            // This is how a shell reports that its command died of a signal.
            129..=159 => Self::Killed {
                signal: signal_of(status - 128),
                shell_status: Some(status),
            },
            _ => Self::Exited(status),
        }
    }
}

/// Tells a process whose signals are blocked that a child has ended.
pub(super) struct ChildExits(SignalFd);

impl ChildExits {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(SignalFd::with_flags(
            &Signal::SIGCHLD.into(),
            SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK,
        )?))
    }

    /// Takes the pending news of a child. If that is the stop of a traced thread, returns the
    /// thread and its signal.
    pub(super) fn take_trap(&self) -> Option<(Pid, i32)> {
        let info = self.0.read_signal().ok()??;
        (info.ssi_code == libc::CLD_TRAPPED).then_some((info.ssi_pid as Pid, info.ssi_status))
    }

    /// Sleeps until a child ends or stops, one of the `others` can be read, or the time is `due`.
    /// `take_trap` must follow.
    pub(super) fn wait<'a>(
        &'a self,
        others: impl Iterator<Item = BorrowedFd<'a>>,
        due: Option<Instant>,
    ) -> io::Result<()> {
        let mut fds: Vec<_> = others
            .chain([self.0.as_fd()])
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let timeout = due.map_or(PollTimeout::NONE, |due| {
            // It is rounded down to milliseconds.
            let left = due.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX)
        });
        match poll(&mut fds, timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
