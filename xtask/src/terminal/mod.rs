//! Standard output and standard error: written from a thread, with progress and a guard for CI
//! hosts.

mod guard;
mod progress;
mod writer;

pub(crate) use self::writer::Console;
