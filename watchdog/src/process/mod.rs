//! Plain descriptions of processes, their output and their stacks, the same on every system.

pub(crate) mod capture;
pub(crate) mod facts;
pub(crate) mod lines;
pub(crate) mod nt_status;
pub(crate) mod spec;
pub(crate) mod stack;
pub mod stand_in;
pub(crate) mod termination;
pub(crate) mod tree_event;
