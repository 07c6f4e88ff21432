//! Supervises process trees from outside. It knows processes and deadlines, and no lanes or tests.
//!
//! The seam is [`Tree`]: a command with everything that it starts. All that depends on the
//! operating system is in `sys`.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod capture;
pub mod clock;
mod debuggers;
mod evidence;
mod helper;
mod host;
mod limits;
mod lines;
mod nt_status;
mod process;
mod spec;
mod stack;
mod stop;
mod sys;
mod termination;
mod tree_event;

pub use capture::Capture;
pub use evidence::{Scope, Snapshot};
pub use helper::{End, ROOM_POLL, Ran, run_once, run_when_there_is_room};
pub use host::{Host, on_a_thread};
pub use limits::{Breach, Limits, Meter};
pub use lines::Lines;
pub use process::{Leftovers, Process, ProcessId};
pub use spec::{Channel, CrashPipe, Spec};
pub use stack::{Fault, Frame, NativeStacks, Thread};
pub use stop::{Deadline, Interrupted, Reason, Stop};
pub use sys::parse_signal;
pub use sys::{
    OomKills, RequestPipe, Role, Tree, ask_for_python_stacks, catches_signal, host_name, is_alive,
    is_lack_of_room, kill, own_program, play_role, shell_line, signal_and_wake, with_descendants,
};
pub use termination::{Signal, Termination};
pub use tree_event::TreeEvent;
