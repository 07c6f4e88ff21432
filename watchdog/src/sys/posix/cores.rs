//! Keeps a run from filling the disk with core files.
//!
//! A plain test process ends at its first crash, and leaves one core file. We go on after each
//! crash, and the core file of a GPU process can have many gigabytes.

use std::cell::Cell;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::sys::Pid;

const MOST_CORE_FILES: usize = 3;

#[derive(Default)]
pub(in crate::sys) struct CoreFiles {
    crashes: Cell<usize>,
    are_forbidden: Cell<bool>,
}

impl CoreFiles {
    pub(in crate::sys) fn are_forbidden(&self) -> bool {
        self.are_forbidden.get()
    }

    /// Counts a crash, and says whether there have been enough.
    pub(in crate::sys) fn count_crash(&self) -> bool {
        self.crashes.set(self.crashes.get() + 1);
        self.crashes.get() >= MOST_CORE_FILES
    }

    /// Takes core files from each process that we start from now on, and from those `running`.
    /// Says whether that has changed anything.
    pub(in crate::sys) fn forbid(&self, running: impl IntoIterator<Item = Pid>) -> bool {
        let Ok((1.., hard_limit)) = getrlimit(Resource::RLIMIT_CORE) else {
            return false;
        };
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, hard_limit);
        self.are_forbidden.set(true);
        for pid in running {
            forbid_in(pid, hard_limit);
        }
        true
    }
}

#[cfg(target_os = "linux")]
fn forbid_in(pid: Pid, hard_limit: u64) {
    let limit = nix::libc::rlimit {
        rlim_cur: 0,
        rlim_max: hard_limit,
    };
    // SAFETY: the first pointer is to a live local, and the second may be null.
    unsafe {
        nix::libc::prlimit(
            pid,
            nix::libc::RLIMIT_CORE,
            &raw const limit,
            std::ptr::null_mut(),
        )
    };
}

/// macOS cannot change another process's limits.
#[cfg(not(target_os = "linux"))]
fn forbid_in(_: Pid, _: u64) {}
