//! Keeps the tests of a lane the same in every process that collects them.

pub(crate) mod census;
pub(crate) mod matching;
pub(crate) mod module_names;
