//! Every system call. Another operating system would offer these same items from modules of its
//! own.

#[cfg(not(target_os = "linux"))]
compile_error!("shardwatch runs on Linux only");

mod control;
mod inspect;
mod memory;
mod pipes;
mod signals;

pub(crate) use control::*;
pub(crate) use inspect::*;
pub(crate) use memory::*;
pub(crate) use pipes::*;
pub(crate) use signals::*;

pub(crate) type Pid = i32;
