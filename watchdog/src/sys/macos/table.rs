//! The table of processes that a tracker reads.

use nix::libc::{STDERR_FILENO, STDOUT_FILENO};

use super::tracker::{PipeId, Row, Table};
use crate::sys::Pid;
use crate::sys::inspect::{self, ProcessInfo};

pub(super) struct SystemTable;

impl Table for SystemTable {
    fn pids(&self) -> Vec<Pid> {
        inspect::all_pids()
    }

    fn row(&self, pid: Pid) -> Option<Row> {
        let info = ProcessInfo::of(pid).filter(ProcessInfo::is_alive)?;
        let (identity, parent_identity) = inspect::identities(&info)?;
        Some(Row {
            pid,
            identity,
            parent_identity,
            session: info.session,
        })
    }

    fn has_variable(&self, pid: Pid, variable: &str) -> bool {
        inspect::variables(pid).iter().any(|own| own == variable)
    }

    fn writes_to(&self, pid: Pid, pipe: PipeId) -> bool {
        [STDOUT_FILENO, STDERR_FILENO]
            .into_iter()
            .any(|descriptor| inspect::file_identity(pid, descriptor) == Some(pipe))
    }
}
