//! Reads users' command lines.

pub(crate) mod arguments;
pub(crate) mod launchers;
pub(crate) mod line;
pub(crate) mod words;
