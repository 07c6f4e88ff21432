//! Sends, names and receives signals.

use std::io;
use std::task::Poll;

use nix::libc;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use crate::process::facts::ProcessId;
use crate::process::termination::{self, SignalRequest};
use crate::sys::Pid;
use crate::sys::inspect::{self, ProcessInfo};

pub(in crate::sys) const SIGTERM: i32 = libc::SIGTERM;
pub(in crate::sys) const SIGKILL: i32 = libc::SIGKILL;
pub(in crate::sys) const SIGSTOP: i32 = libc::SIGSTOP;
pub(in crate::sys) const SIGCONT: i32 = libc::SIGCONT;

/// Signals one process. One that has already gone needs nothing more.
pub(in crate::sys) fn send(pid: Pid, signal: i32) {
    if pid > 1 {
        // SAFETY: takes no pointer. nix's wrapper cannot send real-time signals.
        unsafe { libc::kill(pid, signal) };
    }
}

pub fn kill(process: ProcessId) {
    send(process.0, SIGKILL);
}

/// Sends the signal with the `number` that the process asked for, and continues it if it is
/// stopped.
pub fn signal_and_wake(process: ProcessId, number: i32) {
    send(process.0, number);
    send(process.0, SIGCONT);
}

/// Kills the members of a tree, and their process groups. A process that keeps forking and exiting
/// can outrun a signal to itself, but not one to its group.
pub(in crate::sys) fn kill_all(members: &[Pid]) {
    for info in members.iter().copied().filter_map(ProcessInfo::of) {
        // A group lies within one session, and a tree shares its sessions with nothing but its
        // keeper.
        let is_keepers_group = info.group == info.session && !members.contains(&info.group);
        if !is_keepers_group && info.group > 1 {
            let _ =
                nix::sys::signal::killpg(nix::unistd::Pid::from_raw(info.group), Signal::SIGKILL);
        }
        send(info.pid, SIGKILL);
    }
}

/// The signal that has this number on this system, if one has.
pub(crate) fn known_signal(number: i32) -> Option<termination::Signal> {
    (1..=inspect::last_signal())
        .contains(&number)
        .then(|| signal_of(number))
}

pub(crate) fn signal_of(number: i32) -> termination::Signal {
    let name = match Signal::try_from(number) {
        Ok(signal) => signal.to_string(),
        Err(_) => format!("signal {number}"),
    };
    termination::Signal { number, name }
}

/// Stops this process, and returns when it is continued.
pub(crate) fn pause_self() {
    let _ = nix::sys::signal::raise(Signal::SIGSTOP);
}

/// The signals that cancel or pause a run.
pub(crate) struct Signals(Vec<(SignalRequest, unix::Signal)>);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        // Catching this turns a file size limit into an error from `write`.
        drop(unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let mut wanted = vec![libc::SIGINT, libc::SIGTERM];
        // Whoever started us with one of these ignored, as `nohup` does, meant it.
        wanted.extend(
            [libc::SIGHUP, libc::SIGTSTP]
                .into_iter()
                .filter(|number| !is_ignored(*number)),
        );
        let mut streams = Vec::new();
        for number in wanted {
            let request = if number == libc::SIGTSTP {
                SignalRequest::Pause
            } else {
                SignalRequest::Cancel(signal_of(number))
            };
            streams.push((request, unix::signal(SignalKind::from_raw(number))?));
        }
        Ok(Self(streams))
    }

    pub(crate) async fn next(&mut self) -> SignalRequest {
        std::future::poll_fn(|context| {
            for (request, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(request.clone());
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
