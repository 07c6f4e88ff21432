//! Deadlines, and stopping early.

pub mod clock;
pub(crate) mod stop;
