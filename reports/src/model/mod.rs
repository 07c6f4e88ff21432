//! Folds records into the state of a run, and decides whether that is green.

pub(crate) mod attempts;
mod device_trouble;
pub(crate) mod entries;
pub(crate) mod groups;
pub(crate) mod parts;
mod reruns;
pub(crate) mod rows;
pub(crate) mod run;
pub(crate) mod samples;
pub(crate) mod unit;
pub(crate) mod verdict;
