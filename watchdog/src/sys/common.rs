//! What every system's code agrees on.

use std::time::Duration;

/// The system's id of a process or a thread.
pub(super) type Pid = i32;

/// Tells a re-execution of this program what it is there for. Tests never inherit it.
pub(super) const ROLE: &str = "SHARDWATCH_ROLE";

/// How long a process gets to die of a kill before it is abandoned.
pub(super) const KILL_WAIT: Duration = Duration::from_secs(5);
