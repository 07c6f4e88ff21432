//! What the runner and its keepers both use on Linux and macOS.

pub(super) mod cleaners;
pub(super) mod control;
pub(super) mod cores;
pub(super) mod pipes;
pub(super) mod signals;
pub(super) mod stand_in;
pub(super) mod talk;
