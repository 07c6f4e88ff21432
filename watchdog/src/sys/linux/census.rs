//! Tells the runner who is in each tree. The kernel keeps every member below the keeper, and below
//! the runner if the keeper dies.

use std::cell::RefCell;
use std::collections::HashSet;
use std::os::fd::RawFd;

use anyhow::{Context, Result, ensure};

use super::control;
use crate::sys::Pid;
use crate::sys::inspect;
use crate::sys::posix::control::is_running;
use crate::sys::posix::talk::Member;

pub(in crate::sys) struct Census {
    /// Processes that are ours no more: abandoned ones, and children that this program had before
    /// it called us.
    foreign: RefCell<HashSet<Pid>>,
}

impl Census {
    pub(in crate::sys) fn new() -> Result<Self> {
        control::adopt_orphans().context("cannot become a child subreaper")?;
        Ok(Self {
            foreign: RefCell::new(inspect::own_descendants().into_iter().collect()),
        })
    }

    /// Fails if no process can be watched here.
    pub(in crate::sys) fn check(&self) -> Result<()> {
        ensure!(
            inspect::proc_is_ours(),
            "/proc is missing or belongs to another PID namespace, so tests could be neither watched nor ended; \
             mount this namespace's own, as `unshare --mount-proc` does"
        );
        Ok(())
    }

    /// Nothing needs remembering where the kernel knows it.
    pub(in crate::sys) fn add_keeper(&self, _keeper: Pid) {}

    pub(in crate::sys) fn set_output(&self, _keeper: Pid, _output: Option<RawFd>) {}

    pub(in crate::sys) fn add_member(&self, _keeper: Pid, _member: Member) {}

    /// Parents first, and with those that have exited and not been collected.
    pub(in crate::sys) fn members(&self, keeper: Pid) -> Vec<Pid> {
        inspect::pids_with_descendants(inspect::children(keeper))
    }

    /// The members of all dead keepers, which have fallen to us. Those that have ended are reaped.
    pub(in crate::sys) fn orphans(&self, _keeper: Pid, living_keepers: &[Pid]) -> Vec<Pid> {
        let foreign = self.foreign.borrow();
        let own = std::process::id() as Pid;
        let session = |pid| inspect::ProcessInfo::of(pid).map(|info| info.session);
        let mut strays = inspect::children(own);
        // No test is ever in our session.
        strays.retain(|&pid| {
            !living_keepers.contains(&pid)
                && !foreign.contains(&pid)
                && session(pid) != session(own)
                && is_running(pid)
        });
        inspect::pids_with_descendants(strays)
    }

    pub(in crate::sys) fn abandon(&self, pids: &[Pid]) {
        self.foreign.borrow_mut().extend(pids);
    }
}
