//! Before a run: the suite's options, its files, and our plugin.

pub(crate) mod detect;
pub(crate) mod following;
pub(crate) mod line;
pub(crate) mod named;
pub(crate) mod options;
pub(crate) mod plugin;
