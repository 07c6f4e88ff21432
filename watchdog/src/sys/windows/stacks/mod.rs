//! Takes the native stacks of processes that hang or crash.

mod calls;
pub(super) mod debugger;
mod registers;
mod symbols;
pub(super) mod taking;
pub(super) mod unwinder;
