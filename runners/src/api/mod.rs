//! What the rest of shardwatch asks of a framework, and what it is told.

pub(crate) mod controller;
pub(crate) mod event;
pub(crate) mod framework;
pub(crate) mod session;
pub(crate) mod suite;
