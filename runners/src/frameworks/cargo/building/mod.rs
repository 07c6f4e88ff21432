//! Gets a suite's test executables, from a build or an archive.

pub(super) mod build;
pub(super) mod prepare;
pub(super) mod targets;
