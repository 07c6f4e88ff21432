//! Sends, names and receives signals.

use std::io;

use nix::libc;
use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::Pid;

pub(crate) const SIGTERM: i32 = libc::SIGTERM;
pub(crate) const SIGKILL: i32 = libc::SIGKILL;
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
    Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string())
}

/// Reads `SIGSEGV`, `segv` or `11`.
pub(crate) fn signal_number(text: &str) -> Option<i32> {
    let text = text.trim().to_uppercase();
    let named = || format!("SIG{}", text.trim_start_matches("SIG")).parse::<Signal>().ok().map(|signal| signal as i32);
    text.parse().ok().filter(|number| (1..=libc::SIGRTMAX()).contains(number)).or_else(named)
}

/// The signals that cancel a run.
pub(crate) struct Cancellations(Vec<(i32, unix::Signal)>);

impl Cancellations {
    pub(crate) fn listen() -> io::Result<Self> {
        // Under `nohup`, a hang-up is meant to be ignored.
        let ignored = procfs::process::Process::myself().and_then(|own| own.status()).map_or(0, |status| status.sigign);
        let hang_up = Some(libc::SIGHUP).filter(|signal| ignored >> (signal - 1) & 1 == 0);
        // Catching this turns a file size limit into an error from `write`.
        drop(unix::signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let numbers = [libc::SIGINT, libc::SIGTERM].into_iter().chain(hang_up);
        numbers
            .map(|number| Ok((number, unix::signal(SignalKind::from_raw(number))?)))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(crate) async fn next(&mut self) -> i32 {
        std::future::poll_fn(|context| {
            let mut arrived = self
                .0
                .iter_mut()
                .filter_map(|(number, stream)| stream.poll_recv(context).is_ready().then_some(*number));
            arrived.next().map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}
