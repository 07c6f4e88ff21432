//! The ways to hold on to processes that only Linux has.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::sys::Pid;
use crate::sys::posix::control::{keep_exit_statuses, start_afresh};

/// Makes orphans among our descendants our children, so that none can slip away.
pub(super) fn adopt_orphans() -> io::Result<()> {
    keep_exit_statuses()?;
    Ok(prctl::set_child_subreaper(true)?)
}

/// The command will start afresh, die with us, and let descendants of our parent inspect it under
/// Yama.
pub(super) fn confine(command: &mut Command) {
    let debugger = nix::unistd::getppid().as_raw();
    start_afresh(command);
    // SAFETY: the closure makes only async-signal-safe system calls.
    unsafe {
        command.pre_exec(move || {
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
