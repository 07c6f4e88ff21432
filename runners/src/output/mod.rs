//! Finds errors, findings and stacks in what tests print.

pub mod device_errors;
pub(crate) mod faulthandler;
pub(crate) mod findings;
pub(crate) mod gtest_lines;
pub mod sanitizers;
pub(crate) mod signals;
pub(crate) mod tracebacks;
