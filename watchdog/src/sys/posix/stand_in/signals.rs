//! Passes a signal that asks a stand-in to end on to its child. The stand-in ends after the child.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::sys::signal::{
    SaFlags, SigAction, SigHandler, SigSet, Signal, kill, raise, sigaction, signal,
};
use nix::unistd::Pid;

const ENDING: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];
/// A shell reports a death by a signal as this and the signal's number.
const SIGNAL_BASE: i32 = 128;

/// Each is 0 while there is none.
static CHILD: AtomicI32 = AtomicI32::new(0);
static RECEIVED: AtomicI32 = AtomicI32::new(0);

extern "C" fn take(number: i32) {
    RECEIVED.store(number, Ordering::SeqCst);
    pass_on();
}

fn received() -> Option<Signal> {
    Signal::try_from(RECEIVED.load(Ordering::SeqCst)).ok()
}

fn pass_on() {
    if let (child @ 1.., Some(received)) = (CHILD.load(Ordering::SeqCst), received()) {
        let _ = kill(Pid::from_raw(child), received);
    }
}

/// A signal that the script has had ignored stays so, for the child too.
pub(super) fn pass_on_from_now() -> io::Result<()> {
    let handler = SigHandler::Handler(take);
    let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
    for ending in ENDING {
        // SAFETY: the handler uses only atomics and `kill`, which is async-signal-safe.
        let before = unsafe { sigaction(ending, &action) }?;
        if matches!(before.handler(), SigHandler::SigIgn) {
            // SAFETY: to ignore a signal is no handler.
            unsafe { sigaction(ending, &before) }?;
        }
    }
    Ok(())
}

pub(super) fn has_come() -> bool {
    received().is_some()
}

pub(super) fn die_if_signalled() {
    if let Some(received) = received() {
        // SAFETY: the default action is no handler.
        let _ = unsafe { signal(received, SigHandler::SigDfl) };
        let _ = raise(received);
    }
}

/// The child that gets the signals.
pub(super) struct Running(Child);

impl Running {
    /// Dropping the `command` closes our copies of the child's ends of pipes.
    pub(super) fn start(mut command: Command) -> io::Result<Self> {
        let child = command.spawn()?;
        CHILD.store(child.id().cast_signed(), Ordering::SeqCst);
        pass_on();
        Ok(Self(child))
    }

    pub(super) fn has_ended(&mut self) -> io::Result<bool> {
        let has_ended = self.0.try_wait()?.is_some();
        if has_ended {
            CHILD.store(0, Ordering::SeqCst);
        }
        Ok(has_ended)
    }

    /// Returns its status as a shell would report it.
    pub(super) fn wait(mut self) -> io::Result<i32> {
        let status = self.0.wait()?;
        CHILD.store(0, Ordering::SeqCst);
        let of_signal = || SIGNAL_BASE + status.signal().unwrap_or(0);
        Ok(status.code().unwrap_or_else(of_signal))
    }
}
