//! Follows Catch2 3 by reporters that leave `std::cout` and `std::cerr` to the tests.
//!
//! The XML reporter swaps those for a buffer, which threads cannot share and a crash takes with it.
//! So the console reporter describes failures, and Automake's gives each test's verdict.

mod assertion;
mod attempt;
mod blocks;
mod follower;
mod lines;

pub(super) use self::follower::{Told, launch};

/// Only standard error shows a verdict at once.
pub(super) const VERDICT_REPORTER: &str = "automake::out=%stderr";
/// With these, the console reporter flushes standard output before each verdict.
pub(super) const FLUSHING_WORDS: [&str; 2] = ["--durations", "yes"];
