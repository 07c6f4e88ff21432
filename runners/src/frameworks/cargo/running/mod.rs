//! Runs the test executables of a lane, and its doctests.

pub(super) mod doctests;
pub(super) mod executables;
pub(super) mod libraries;
pub(super) mod libtest;
pub(super) mod single;
#[cfg(test)]
mod tests;
