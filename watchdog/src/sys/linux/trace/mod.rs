//! How a keeper gets its tree's stacks, when it is asked and when a process crashes.
//!
//! The keeper is every process's ancestor, so Yama lets it trace them. It only stops threads and
//! reads their registers. All that can block or take long is left to a helper under a deadline.

mod crash_pipe;
mod escapes;
mod follower;
mod helper;
mod programs;
mod ptrace;
mod stack_capture;
mod tracer;

pub(super) use helper::{ROLE as HELPER_ROLE, serve as serve_as_helper};
pub(super) use tracer::Tracer;
