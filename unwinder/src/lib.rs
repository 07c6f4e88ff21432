//! Turns a stopped thread's registers and its process's memory into named frames.
//!
//! It reads ELF and DWARF, on x86-64 and aarch64. Stopping threads and reading their memory is the
//! caller's job.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod frame;
mod machine;
mod memory;
mod module;
mod names;
mod space;
mod tables;
mod walk;

pub use frame::Frame;
pub use machine::Registers;
pub use memory::Memory;
pub use module::{Traits, traits_of};
pub use names::{Detail, readable_name};
pub use space::{AddressSpace, Mapping, Modules, Source};
pub use walk::Trace;
