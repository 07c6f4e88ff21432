//! What is to run: a lane, from a configuration, a line or a project, and its units.

pub(crate) mod config;
pub(crate) mod discovery;
pub(crate) mod project;
pub(crate) mod selection;
