//! Spares, for a moment, the processes that clean up after the others.
//!
//! Python's resource tracker removes shared memory once every process that used it has gone.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::signals;
use crate::process::facts::CLEANER_MARK;
use crate::sys::{Pid, inspect};

const MOMENT: Duration = Duration::from_millis(500);
/// A stuck driver can block the reading of a command line for ever.
const SEARCH_LIMIT: Duration = Duration::from_millis(100);

pub(in crate::sys) struct Cleaners {
    pids: Vec<Pid>,
    spared_until: Instant,
}

impl Cleaners {
    pub(in crate::sys) fn among(mut pids: Vec<Pid>) -> Self {
        pids.retain(|pid| inspect::ProcessInfo::of(*pid).is_some_and(|info| info.threads == 1));
        let (sender, found) = mpsc::channel();
        // The youngest come first, since a cleaner is a child of the process that may be stuck.
        let search = move || {
            for pid in pids.into_iter().rev() {
                if inspect::command_line(pid).is_some_and(|line| line.contains(CLEANER_MARK)) {
                    let _ = sender.send(pid);
                }
            }
        };
        // With no room for a thread, none is found.
        let _ = std::thread::Builder::new().spawn(search);
        let deadline = Instant::now() + SEARCH_LIMIT;
        let next = || {
            found
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
                .ok()
        };
        Self {
            pids: std::iter::from_fn(next).collect(),
            spared_until: Instant::now() + MOMENT,
        }
    }

    /// Kills a tree's `members`, at first without these and so without their process groups.
    pub(in crate::sys) fn kill(&self, members: &[Pid]) {
        if self.pids.is_empty() || Instant::now() >= self.spared_until {
            return signals::kill_all(members);
        }
        for pid in members.iter().filter(|pid| !self.pids.contains(pid)) {
            signals::send(*pid, signals::SIGKILL);
        }
    }
}
