//! The runner's side of its keepers: starts them, reuses idle ones, and waits for all to go.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::io::Write;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use camino::Utf8Path;
use tokio::io::unix::AsyncFd;

use crate::process::lines::Lines;
use crate::process::spec::Spec;
use crate::process::stand_in;
#[cfg(not(any(target_os = "macos", feature = "macos-keeper")))]
use crate::sys::linux as keeping;
#[cfg(any(target_os = "macos", feature = "macos-keeper"))]
use crate::sys::macos as keeping;
use crate::sys::posix::cores::CoreFiles;
use crate::sys::posix::talk::{Answer, Order};
use crate::sys::posix::{control, pipes, signals};
use crate::sys::scratch::Scratch;
use crate::sys::{Pid, inspect};

/// A keeper needs milliseconds to kill its tree. One that takes longer has an unkillable process,
/// and ends by itself.
const KEEPER_EXIT_WAIT: Duration = Duration::from_millis(500);
const SEND_WAIT: Duration = Duration::from_secs(5);
const PAUSE_ROUNDS: usize = 20;

pub(crate) struct Keepers {
    idle: RefCell<Vec<Link>>,
    /// Every keeper that has not been reaped.
    started: RefCell<Vec<Pid>>,
    /// Knows who is in each keeper's tree.
    pub(super) census: keeping::Census,
    /// Made when it is first needed, so that a command which starts no process can do without one.
    scratch: OnceCell<Scratch>,
    core_files: CoreFiles,
}

impl Keepers {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            idle: RefCell::default(),
            started: RefCell::default(),
            census: keeping::Census::new()?,
            scratch: OnceCell::new(),
            core_files: CoreFiles::default(),
        })
    }

    /// Fails if no process can be watched here.
    pub(crate) fn check(&self) -> Result<()> {
        self.census.check()?;
        self.scratch().map(drop)
    }

    /// A private folder that is removed however the run ends.
    pub(crate) fn scratch(&self) -> Result<&Utf8Path> {
        if let Some(scratch) = self.scratch.get() {
            return Ok(scratch.path());
        }
        let scratch = Scratch::create()?;
        Ok(self.scratch.get_or_init(|| scratch).path())
    }

    pub(super) fn count_crash(&self) {
        if self.core_files.count_crash() {
            self.forbid_core_files();
        }
    }

    /// No process leaves a core file from now on.
    pub(crate) fn forbid_core_files(&self) {
        let keepers = self.started.borrow();
        let running = keepers
            .iter()
            .flat_map(|keeper| self.census.members(*keeper));
        if self.core_files.forbid(running) {
            self.idle.borrow_mut().clear();
        }
    }

    /// Stops every process that the keepers hold for as long as `wait` takes. The keepers stay
    /// awake, so that they can still clear up if we are killed meanwhile.
    pub(crate) fn while_paused(&self, wait: impl FnOnce()) {
        let mut seen = HashSet::new();
        let mut stopped = Vec::new();
        // A process can start another before its own signal arrives.
        for _ in 0..PAUSE_ROUNDS {
            let keepers = self.started.borrow();
            let pids = keepers.iter().flat_map(|id| self.census.members(*id));
            let mut members: Vec<_> = pids.filter_map(inspect::ProcessInfo::of).collect();
            members.retain(|member| member.is_alive() && seen.insert(member.pid));
            if members.is_empty() {
                break;
            }
            // One that a test has stopped must stay so.
            for member in members.iter().filter(|member| !member.is_stopped()) {
                signals::send(member.pid, signals::SIGSTOP);
                stopped.push(member.pid);
            }
        }
        wait();
        // Children go first, so that no parent wakes to find its child stopped.
        for pid in stopped.into_iter().rev() {
            signals::send(pid, signals::SIGCONT);
        }
    }

    /// Has an idle keeper, or a new one, start `command`.
    pub(super) fn order(&self, command: &Spec, outputs: [RawFd; 2]) -> Result<Link> {
        let mut line = serde_json::to_vec(&Order::Spawn(Box::new(command.clone())))?;
        line.push(b'\n');
        let send = |keeper: Link| {
            pipes::send_with_fds(keeper.socket.get_ref(), &line, &outputs).map(|()| keeper)
        };
        let idle = self.idle.borrow_mut().pop();
        idle.and_then(|keeper| send(keeper).ok())
            .map_or_else(|| Ok(send(self.start()?)?), anyhow::Ok)
    }

    fn start(&self) -> Result<Link> {
        self.check()?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(SEND_WAIT))?;
        let mut command = control::own_command(&format!("{KEEPER_ROLE}{}", self.scratch()?));
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        control::detach(&mut command);
        let pid = command.spawn().context("cannot start a keeper")?.id() as Pid;
        self.started.borrow_mut().push(pid);
        self.census.add_keeper(pid);
        Ok(Link {
            pid,
            socket: pipes::readable(ours)?,
            lines: Lines::default(),
            forbids_core_files: self.core_files.are_forbidden(),
        })
    }

    pub(super) fn put_back(&self, keeper: Link) {
        // A keeper passes on the limits that we had when we started it.
        if keeper.forbids_core_files == self.core_files.are_forbidden() {
            self.idle.borrow_mut().push(keeper);
        }
    }

    /// What is left of the tree of a keeper that has died.
    pub(super) fn orphans_of(&self, keeper: Pid) -> Vec<Pid> {
        self.reap();
        self.census.orphans(keeper, &self.started.borrow())
    }

    /// Says whether the keeper has been reaped, after which its children are certainly ours.
    pub(super) fn has_gone(&self, keeper: Pid) -> bool {
        self.reap();
        !self.started.borrow().contains(&keeper)
    }

    fn reap(&self) {
        self.started
            .borrow_mut()
            .retain(|pid| control::is_running(*pid));
    }
}

impl Drop for Keepers {
    fn drop(&mut self) {
        self.idle.get_mut().clear();
        let deadline = Instant::now() + KEEPER_EXIT_WAIT;
        let mut pause = Duration::from_micros(200);
        while !self.started.get_mut().is_empty() && Instant::now() < deadline {
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(10));
            self.reap();
        }
    }
}

/// The socket to one keeper. Dropping it makes the keeper kill its tree and exit.
pub(super) struct Link {
    pub pid: Pid,
    socket: AsyncFd<UnixStream>,
    lines: Lines,
    forbids_core_files: bool,
}

impl Link {
    pub(super) async fn ready(&self) {
        let _ = self
            .socket
            .readable()
            .await
            .map(|mut guard| guard.clear_ready());
    }

    /// A keeper that has died needs no order.
    pub(super) fn send(&self, order: &Order) {
        let line = serde_json::to_string(order).unwrap_or_default() + "\n";
        let _ = self.socket.get_ref().write_all(line.as_bytes());
    }

    /// What the keeper has said since the last call, and whether it still lives.
    pub(super) fn answers(&mut self) -> (Vec<Answer>, bool) {
        let mut bytes = Vec::new();
        let open = pipes::receive_with_fds(self.socket.get_ref(), &mut bytes, &mut Vec::new());
        let lines = self.lines.push(&bytes).unwrap_or_default();
        (
            lines
                .iter()
                .filter_map(|line| serde_json::from_slice(line).ok())
                .collect(),
            open,
        )
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(&Order::Leave);
    }
}

/// In a keeper's role, this comes before the runner's temporary folder.
const KEEPER_ROLE: &str = "keeper ";

/// Does the job of a keeper or its helper. `None` for any other role.
pub(in crate::sys) fn play(role: &str) -> Option<std::io::Result<()>> {
    if let Some(folder) = role.strip_prefix(stand_in::ROLE) {
        crate::sys::posix::stand_in::serve(folder.into());
    }
    match role.strip_prefix(KEEPER_ROLE) {
        Some(scratch) => Some(keeping::serve(scratch.as_ref())),
        None => keeping::help(role),
    }
}
