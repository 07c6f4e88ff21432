//! The policy for a line that is run as typed. The line's own harnesses schedule its tests.
//!
//! Like `Schedule`, it has no clock, no processes and no files, so `simulator` can drive it.
//!
//! | part | answers |
//! | --- | --- |
//! | `wanted` | which of the tests that turn up are this run's |
//! | `harness` | what each of its tests is still due, and whether it needs another round |
//! | `member` | what one process is doing, and how long that may take |
//! | `book` | what is red, and what the journal is told |
//! | `line` | how an event changes those, and what is overdue |
//! | `ending` | what the line's exit means |

mod book;
mod ending;
mod harness;
mod line;
mod member;
mod policy;
mod settings;
#[cfg(test)]
mod simulator;
mod wanted;

pub(crate) use self::policy::Follow;
pub(crate) use self::settings::{Cut, Narrowing, Settings, WHOLE_LINE};
