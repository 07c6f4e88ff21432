//! The ways to follow a process: by its printer, by its stream of results, or by its report alone.

pub(super) mod follower;
pub(super) mod judge;
pub(super) mod known;
mod marks;
pub(super) mod quiet;
pub(super) mod stream;
#[cfg(test)]
mod tests;
