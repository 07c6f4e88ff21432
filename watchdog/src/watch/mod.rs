//! Runs and inspects process trees, each step under a deadline.

pub(crate) mod evidence;
pub(crate) mod headroom;
pub(crate) mod helper;
pub(crate) mod host;
pub(crate) mod limits;
pub(crate) mod py_spy;
