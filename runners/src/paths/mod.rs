//! Finds and names the files of a suite.

pub mod files;
pub(crate) mod globs;
pub mod spelling;
