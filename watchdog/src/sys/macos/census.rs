//! Tells the runner who is in each tree. It tracks them itself, so that it can still end a tree
//! whose keeper has died. Each keeper looks more often, and says whom it has found.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::RawFd;

use anyhow::{Result, ensure};
use nix::libc::rlim_t;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::table::SystemTable;
use super::tracker::{Table, Tracker};
use crate::sys::Pid;
use crate::sys::posix::control::keep_exit_statuses;
use crate::sys::posix::talk::Member;

/// The most that every version of macOS grants.
const DESCRIPTORS: rlim_t = 10240;

pub(in crate::sys) struct Census {
    /// By keeper.
    trackers: RefCell<HashMap<Pid, Tracker>>,
}

impl Census {
    pub(in crate::sys) fn new() -> Result<Self> {
        keep_exit_statuses()?;
        allow_more_descriptors();
        Ok(Self {
            trackers: RefCell::default(),
        })
    }

    /// Fails if no process can be watched here.
    pub(in crate::sys) fn check(&self) -> Result<()> {
        let own = std::process::id() as Pid;
        ensure!(
            SystemTable.pids().contains(&own) && SystemTable.row(own).is_some(),
            "processes cannot be listed, as in a sandbox, so tests could be neither watched nor ended"
        );
        Ok(())
    }

    pub(in crate::sys) fn add_keeper(&self, keeper: Pid) {
        let mut trackers = self.trackers.borrow_mut();
        match Tracker::new(keeper, &SystemTable) {
            Some(tracker) => trackers.insert(keeper, tracker),
            None => trackers.remove(&keeper),
        };
    }

    /// See `Tracker::set_output`.
    pub(in crate::sys) fn set_output(&self, keeper: Pid, output: Option<RawFd>) {
        if let Some(tracker) = self.trackers.borrow_mut().get_mut(&keeper) {
            tracker.set_output(output);
        }
    }

    pub(in crate::sys) fn add_member(&self, keeper: Pid, member: Member) {
        if let Some(tracker) = self.trackers.borrow_mut().get_mut(&keeper) {
            tracker.add(member);
        }
    }

    /// Parents first.
    pub(in crate::sys) fn members(&self, keeper: Pid) -> Vec<Pid> {
        let mut trackers = self.trackers.borrow_mut();
        let Some(tracker) = trackers.get_mut(&keeper) else {
            return Vec::new();
        };
        tracker.look(&SystemTable);
        tracker.members()
    }

    pub(in crate::sys) fn orphans(&self, keeper: Pid, _living_keepers: &[Pid]) -> Vec<Pid> {
        self.members(keeper)
    }

    /// A keeper whose tree could not be ended is not used again, so nothing need be forgotten.
    pub(in crate::sys) fn abandon(&self, _pids: &[Pid]) {}
}

/// The usual 256 are too few for many workers, and for a worker to keep its own out of a test's way.
fn allow_more_descriptors() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < DESCRIPTORS
    {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(DESCRIPTORS), hard);
    }
}
