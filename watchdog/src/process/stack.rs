//! Stacks, in one shape whoever took them.

use serde::{Deserialize, Serialize};
pub use shardwatch_unwinder::Frame;

/// The threads of one process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NativeStacks {
    /// The outside tool that gave them, if they are not our own.
    pub debugger: Option<String>,
    pub threads: Vec<Thread>,
    /// What C's standard output still held.
    pub unflushed: String,
    pub fault: Option<Fault>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub title: String,
    /// The kernel's id, where that is known.
    pub id: Option<i32>,
    /// It is its process's first. On Linux the id says so, and this is not set.
    pub is_first: bool,
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// It is in a wait in the kernel that nothing can interrupt.
    pub is_blocked: bool,
    /// For a native thread, the part of its stack that is in use. For one of Python's, its
    /// `pthread_t`, which lies at the end of that part unless it is the first thread. On Windows,
    /// where Python knows a thread by its id, both start at that.
    pub memory: std::ops::Range<u64>,
}

/// What is known of a crash, apart from the stacks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fault {
    pub thread: i32,
    /// Unknown if the process told of its crash itself.
    pub signal: Option<crate::process::termination::Signal>,
    /// The memory that it could not reach.
    pub address: Option<u64>,
    pub is_stack_overflow: bool,
    /// A handler of the process's own has seen the signal first, so its frames may be on top.
    pub was_handled: bool,
}
