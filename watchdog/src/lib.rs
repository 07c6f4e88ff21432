//! Supervises process trees from outside. It knows processes and deadlines, and no lanes or tests.
//!
//! The seam is [`Tree`]: a command with everything that it starts. All that depends on the
//! operating system is in `sys`.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod process;
mod sys;
mod time;
mod watch;

pub use process::capture::Capture;
pub use process::facts::{Branch, Leftovers, Process, ProcessId};
pub use process::lines::Lines;
pub use process::spec::{Channel, CrashPipe, Spec};
pub use process::stack::{Fault, Frame, NativeStacks, Thread};
pub use process::stand_in;
pub use process::termination::{Signal, Termination};
pub use process::tree_event::TreeEvent;
pub use shardwatch_unwinder::readable_name;
pub use sys::{
    Glimpse, OomKills, Origin, RequestPipe, Role, Tree, ask_for_python_stacks, catches_signal,
    host_name, is_alive, is_lack_of_room, kill, own_program, play_role, set_mode, shell_line,
    signal_and_wake, with_descendants,
};
pub use sys::{parse_signal, read_shell_status, termination_of_child};
pub use time::clock;
pub use time::stop::{Deadline, Interrupted, Reason, Stop};
pub use watch::evidence::{Scope, Snapshot};
pub use watch::headroom::Headroom;
pub use watch::helper::{End, ROOM_POLL, Ran, run_once, run_when_there_is_room};
pub use watch::host::{Host, on_a_thread};
pub use watch::limits::{Breach, Limits, Meter};
