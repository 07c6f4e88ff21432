//! The keeper process. It starts one command at a time, and everything that the command starts
//! stays its descendant. When the runner goes away, even by SIGKILL, it kills whatever is left.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::control::{self, ROLE, Reaped};
use super::inspect::{self, Pid};
use super::{pipes, signals};
use crate::lines::Lines;
use crate::spec::Spec;
use crate::termination::Termination;

/// In a keeper's role, this comes before the runner's temporary folder.
pub(super) const ROLE_PREFIX: &str = "keeper ";

/// How long a process gets to die of SIGKILL before it is abandoned.
pub(super) const KILL_WAIT: Duration = Duration::from_secs(5);

/// What the runner tells a keeper.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Comes with the descriptors for standard output and standard error.
    Spawn(Spec),
    /// The runner lives on, and will remove its temporary folder itself.
    Leave,
}

/// What a keeper tells the runner.
#[derive(Serialize, Deserialize)]
pub(super) enum News {
    Exited(Termination),
    /// No descendant is left.
    Empty,
}

/// Serves the socket that is our standard input. `scratch` is the runner's temporary folder.
pub(super) fn serve(scratch: &Path) -> io::Result<()> {
    control::name_self(c"sw-keeper");
    control::adopt_orphans()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let dismissed = obey(&socket);
    let deadline = Instant::now() + KILL_WAIT;
    while !reap_all(|_, _| {}) && Instant::now() < deadline {
        signals::kill_all(&inspect::pids_with_descendants(inspect::children(
            std::process::id() as Pid,
        )));
        std::thread::sleep(Duration::from_millis(2));
    }
    if !matches!(dismissed, Ok(true)) {
        let _ = std::fs::remove_dir_all(scratch);
    }
    dismissed.map(drop)
}

/// Returns whether the runner dismissed us, as opposed to vanishing.
fn obey(mut socket: &UnixStream) -> io::Result<bool> {
    let alarm = control::ChildExits::new()?;
    let runner = control::parent();
    let mut orders = Lines::default();
    let mut fds = Vec::new();
    let mut root = None;
    let mut occupied = false;
    loop {
        let mut bytes = Vec::new();
        let mut news = Vec::new();
        let open = pipes::receive_with_fds(socket, &mut bytes, &mut fds);
        for line in orders.push(&bytes).map_err(io::Error::other)? {
            let Order::Spawn(command) = serde_json::from_slice(&line)? else {
                return Ok(true);
            };
            occupied = true;
            root = spawn(&command, &mut fds, runner)
                .inspect_err(|error| news.push(News::Exited(why_not_started(&command, error))))
                .ok();
        }
        if !open {
            return Ok(false);
        }
        let note_exit = |pid, termination| {
            if root == Some(pid) {
                root = None;
                news.push(News::Exited(termination));
            }
        };
        if occupied && reap_all(note_exit) {
            occupied = false;
            news.push(News::Empty);
        }
        let lines: Vec<_> = news
            .iter()
            .map(|news| serde_json::to_string(news).map(|line| line + "\n"))
            .collect::<Result<_, _>>()?;
        // If the runner has gone, the next read says in which way.
        let _ = socket.write_all(lines.concat().as_bytes());
        alarm.wait(socket.as_fd())?;
    }
}

fn spawn(line: &Spec, fds: &mut Vec<OwnedFd>, runner: Pid) -> io::Result<Pid> {
    let [stdout, stderr] = <[OwnedFd; 2]>::try_from(std::mem::take(fds))
        .map_err(|_| io::Error::other("too many open files"))?;
    let mut command = Command::new(&line.words[0]);
    command
        .args(&line.words[1..])
        .current_dir(&line.folder)
        .env_remove(ROLE)
        .envs(line.env.iter().cloned());
    for name in &line.unset {
        command.env_remove(name);
    }
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    control::confine(&mut command, runner);
    Ok(command.spawn()?.id() as Pid)
}

fn why_not_started(command: &Spec, error: &io::Error) -> Termination {
    let message = format!("cannot run `{}`: {error}", command.words[0]);
    if control::means_no_room(error) {
        Termination::NoRoom(message)
    } else {
        Termination::NotStarted(message)
    }
}

/// Collects every child that has ended, and says whether none is left.
fn reap_all(mut ended: impl FnMut(Pid, Termination)) -> bool {
    loop {
        match control::reap(None) {
            Reaped::Ended(pid, termination) => ended(pid, termination),
            Reaped::NoneYet => return false,
            Reaped::NoChildren => return true,
        }
    }
}
