//! The reports, each made from a folded run.

pub(crate) mod junit;
pub(crate) mod log_names;
pub mod markdown;
pub(crate) mod page;
pub mod results;
pub mod timings;
