//! Reduces a hang or a crash to the files, and then the tests, that it needs.

mod bisection;
mod command;
mod options;
mod report;
mod search;
#[cfg(test)]
mod search_tests;
mod start;
mod timeline;
mod trials;
mod watch;

pub use bisection::run;
pub use options::{Options, Progress, Trial};
pub use report::{Answer, AnswerKind};
