//! Sends, names and receives signals.

use std::io;
use std::task::Poll;

use nix::libc;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::Pid;

pub(crate) const SIGTERM: i32 = libc::SIGTERM;
pub(crate) const SIGKILL: i32 = libc::SIGKILL;
pub(crate) const SIGSTOP: i32 = libc::SIGSTOP;
pub(crate) const SIGCONT: i32 = libc::SIGCONT;

/// Signals one process. One that has already gone needs nothing more.
pub(crate) fn send(pid: Pid, signal: i32) {
    if pid > 1 {
        // SAFETY: takes no pointer. nix's wrapper cannot send real-time signals.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Kills a process group in one step, which a process that keeps forking and exiting cannot outrun.
pub(crate) fn kill_group(group: Pid) {
    if group > 1 {
        let _ = nix::sys::signal::killpg(nix::unistd::Pid::from_raw(group), Signal::SIGKILL);
    }
}

pub(crate) fn signal_name(signal: i32) -> String {
    Signal::try_from(signal)
        .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

/// Reads `SIGSEGV`, `segv` or `11`.
pub(crate) fn signal_number(text: &str) -> Option<i32> {
    let text = text.trim().to_uppercase();
    let named = || {
        format!("SIG{}", text.trim_start_matches("SIG"))
            .parse::<Signal>()
            .ok()
            .map(|signal| signal as i32)
    };
    text.parse()
        .ok()
        .filter(|number| (1..=libc::SIGRTMAX()).contains(number))
        .or_else(named)
}

/// Stops this process, and returns when it is continued.
pub(crate) fn pause_self() {
    let _ = nix::sys::signal::raise(Signal::SIGSTOP);
}

/// What a signal asks of us.
#[derive(Clone, Copy)]
pub(crate) enum Request {
    /// With the signal's number.
    Cancel(i32),
    /// Ctrl-Z.
    Pause,
}

/// The signals that cancel or pause a run.
pub(crate) struct Signals(Vec<(Request, unix::Signal)>);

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
                Request::Pause
            } else {
                Request::Cancel(number)
            };
            streams.push((request, unix::signal(SignalKind::from_raw(number))?));
        }
        Ok(Self(streams))
    }

    pub(crate) async fn next(&mut self) -> Request {
        std::future::poll_fn(|context| {
            for (request, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*request);
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn is_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 == 1)
}
