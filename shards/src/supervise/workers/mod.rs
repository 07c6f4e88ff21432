//! A run's process trees: their start, their events, and the evidence on them.

pub(super) mod evidence;
pub(super) mod launcher;
pub(super) mod services;
pub(super) mod worker;
