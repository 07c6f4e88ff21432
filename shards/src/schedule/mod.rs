//! Decides what runs where and when, and what comes of it. It alone holds the state of a run.
//!
//! It has no clock, no processes and no files, so `simulator` can drive it through any lane.
//!
//! `state` defines `Schedule`. Its methods are in a file for each concern:
//!
//! - `dispatch` takes an input, and moves the run from one round to the next.
//! - `jobs` gives an idle slot a job, and `stages` takes the job through its stages.
//! - `requests` follows one request to its end, and `processes` starts and ends processes.
//! - `results` judges and records attempts, and plans retries.
//! - `groups` keeps a group of tests in one slot, and `halt` winds a run down early.
//! - `tied` applies a unit's ties, and `strays` takes in units that only a worker finds.
//! - `held` keeps a result back until its process has exited.
//! - `devices` probes and retires devices, and `proof` runs what a green verdict still needs.

mod assignment;
mod audits;
mod claims;
mod devices;
mod dispatch;
mod failures;
mod groups;
mod halt;
mod held;
mod jobs;
mod listings;
mod occupancy;
mod order;
mod pass;
mod processes;
mod proof;
mod quarantine;
mod queue;
mod relative;
mod replay;
mod requests;
mod results;
#[cfg(test)]
mod simulator;
mod skips;
mod slot;
mod stages;
mod state;
mod strays;
mod strikes;
mod successors;
mod tied;
mod unit;
mod usual;

pub(crate) use assignment::{Assignment, borrow};
pub(crate) use replay::Placement;
pub(crate) use requests::TEARDOWN_GRACE;
pub(crate) use state::{Schedule, Settings};
