//! Reduces a red result to the files and tests that it needs, or to the commit that brought it.

mod bisection;
mod command;
mod commits;
mod options;
mod recorded;
mod report;
mod search;
#[cfg(test)]
mod search_tests;
mod start;
mod timeline;
mod trials;

pub use bisection::run;
pub use commits::run_over_commits;
pub use options::{CommitOptions, Options, Progress, Trial};
pub use report::{Answer, AnswerKind};
