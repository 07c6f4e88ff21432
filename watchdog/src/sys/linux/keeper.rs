//! The keeper process. It starts one command at a time, and everything that the command starts
//! stays its descendant. When the runner goes away, even by SIGKILL, it kills whatever is left.

use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use super::control::{self, ChildExits};
use super::launch::{Launched, launch};
use super::trace::Tracer;
use crate::process::lines::Lines;
use crate::process::spec::Spec;
use crate::sys::KILL_WAIT;
use crate::sys::inspect;
use crate::sys::news::News;
use crate::sys::posix::cleaners::Cleaners;
use crate::sys::posix::control::{Reaped, reap};
use crate::sys::posix::pipes;
use crate::sys::posix::talk::{Answer, Order};

/// After this many stops and exits, the runner gets a hearing.
const MOST_AT_ONCE: usize = 256;

/// Serves the socket that is our standard input. `scratch` is the runner's temporary folder.
pub(in crate::sys) fn serve(scratch: &Path) -> io::Result<()> {
    control::name_self(inspect::KEEPER_NAME);
    control::adopt_orphans()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let dismissed = obey(&socket);
    if !is_childless() {
        kill_descendants();
    }
    if !matches!(dismissed, Ok(true)) {
        let _ = std::fs::remove_dir_all(scratch);
    }
    dismissed.map(drop)
}

fn kill_descendants() {
    let deadline = Instant::now() + KILL_WAIT;
    let cleaners = Cleaners::among(inspect::own_descendants());
    while !is_childless() && Instant::now() < deadline {
        cleaners.kill(&inspect::own_descendants());
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Collects every child that has ended, and says whether none is left.
fn is_childless() -> bool {
    loop {
        match reap(None) {
            Reaped::Ended(..) | Reaped::Stopped(..) => {}
            Reaped::NoneYet => return false,
            Reaped::NoChildren => return true,
        }
    }
}

/// Returns whether the runner dismissed us, as opposed to vanishing.
fn obey(mut socket: &UnixStream) -> io::Result<bool> {
    let alarm = ChildExits::new()?;
    let mut orders = Lines::default();
    let mut fds = Vec::new();
    let mut kept = KeptTree::default();
    loop {
        let mut bytes = Vec::new();
        let open = pipes::receive_with_fds(socket, &mut bytes, &mut fds);
        for line in orders.push(&bytes).map_err(io::Error::other)? {
            match serde_json::from_slice(&line)? {
                Order::Spawn(spec) => kept.start(&spec, std::mem::take(&mut fds)),
                Order::TakeStacks(processes, limit) if kept.is_occupied => {
                    kept.tracer.take_stacks(processes, limit)
                }
                Order::TakeStacks(..) => {}
                Order::Leave => return Ok(true),
            }
        }
        if !open {
            return Ok(false);
        }
        let was_occupied = kept.is_occupied;
        let is_busy = was_occupied && kept.attend(&alarm);
        let mut lines = String::new();
        for news in kept.tracer.news.drain(..) {
            lines += &Answer::News(news).line();
        }
        if was_occupied && !kept.is_occupied {
            lines += &Answer::Empty.line();
        }
        // If the runner has gone, the next read says in which way.
        let _ = socket.write_all(lines.as_bytes());
        if !is_busy {
            let (crash_pipes, due) = kept.tracer.wanted();
            alarm.wait([socket.as_fd()].into_iter().chain(crash_pipes), due)?;
            kept.tracer.note_trap(alarm.take_trap());
        }
    }
}

/// The tree that a keeper has in its care.
#[derive(Default)]
struct KeptTree {
    root: Option<Launched>,
    is_occupied: bool,
    tracer: Tracer,
}

impl KeptTree {
    fn start(&mut self, spec: &Spec, fds: Vec<OwnedFd>) {
        self.is_occupied = true;
        match launch(spec, fds, |pid| self.tracer.adopt(pid, spec)) {
            Ok(root) => self.root = Some(root),
            Err(termination) => self.tracer.news.push(News::Exited(termination)),
        }
    }

    /// Deals with the stops and exits that have come, and says whether more may be waiting.
    fn attend(&mut self, alarm: &ChildExits) -> bool {
        for _ in 0..MOST_AT_ONCE {
            let reaped = reap(None);
            if matches!(reaped, Reaped::Stopped(..) | Reaped::Ended(..)) {
                self.tracer.note_trap(alarm.take_trap());
            }
            match reaped {
                Reaped::Stopped(thread, status) => self.tracer.note_stop(thread, status),
                Reaped::Ended(pid, termination) => {
                    let termination = self.tracer.note_exit(pid, termination);
                    if let Some(root) = self.root.take_if(|root| root.pid == pid) {
                        self.tracer
                            .news
                            .push(News::Exited(root.ending(termination)));
                    }
                }
                Reaped::NoneYet => {
                    self.tracer.advance();
                    return false;
                }
                Reaped::NoChildren => {
                    self.is_occupied = false;
                    self.tracer.clear();
                    return false;
                }
            }
        }
        self.tracer.advance();
        true
    }
}
