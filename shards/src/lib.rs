//! Lanes, from their configuration to their results.
//!
//! `run` takes one shard through `lane` → `plan` → `schedule` and `supervise` → `verdict` →
//! `explain`. `schedule` decides and `supervise` acts; they speak through `protocol`. For a line that
//! is run as typed, `follow` takes the place of `schedule`.
//!
//! This crate is internal to shardwatch and has no stable interface.

pub mod bisect;
pub mod devices;
mod explain;
mod follow;
mod lane;
mod outbox;
mod plan;
mod protocol;
pub mod run;
mod schedule;
#[cfg(test)]
mod seeds;
pub mod shell;
mod supervise;
mod timeouts;
mod verdict;

pub use lane::config::{Adjustments, Jobs, Lane, MAX_RETRIES, lane_deadline, parse_duration};
pub use lane::project::{
    LaneSource, find_lane, init, lane_with_rules_for, longest_lane_timeout, only_lane,
};
pub use plan::{Plan, Shard};
pub use supervise::Update;
