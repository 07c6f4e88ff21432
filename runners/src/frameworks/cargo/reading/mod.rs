//! Reads a line of cargo or nextest, and nextest's configuration and archives.

pub(super) mod archive;
pub(super) mod invocation;
pub(super) mod nextest;
pub(super) mod options;
pub(super) mod profile;
