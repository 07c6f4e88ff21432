//! Lanes, from their configuration to their results.
//!
//! A run goes `config` → `discovery` → `plan` → `schedule` and `execute` → `verdict` → `explain`.
//! `schedule` decides and `execute` acts; they speak through `protocol`.
//!
//! This crate is internal to shardwatch and has no stable interface.

pub mod bisect;
pub mod ci;
mod config;
mod discovery;
mod execute;
mod explain;
mod plan;
pub mod probe;
mod project;
mod protocol;
mod schedule;
mod selection;
pub mod shell;
mod verdict;

pub use config::{Adjustments, Lane, MAX_JOBS, MAX_RETRIES, lane_deadline, parse_duration};
pub use execute::Update;
pub use plan::{Plan, Shard};
pub use project::{LaneSource, find_lane, init, longest_lane_timeout, only_lane};
