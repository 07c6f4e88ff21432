//! Lanes: configuration, discovery, planning, scheduling, the watchdog, runners, verdicts and
//! bisect.
//!
//! This crate is internal to shardwatch and has no stable interface.

pub mod bisect;
pub mod ci;
mod clock;
mod config;
mod discovery;
mod host;
mod os;
mod plan;
pub mod probe;
mod runners;
mod scheduler;
mod selection;
pub mod shell;
mod stop;
mod trouble;
mod verdict;
mod watchdog;

pub use config::{
    Lane, LaneSource, find_lane, init, longest_lane_timeout, only_lane, parse_duration,
};
pub use host::Host;
pub use plan::{Plan, Shard};
pub use scheduler::Update;
pub use stop::Interrupted;

/// If this process was started as a keeper or a probe, does that job and returns its status.
pub fn play_role() -> Option<i32> {
    let role = std::env::var(watchdog::ROLE).ok()?;
    let done = match role.split_once(' ')? {
        ("keeper", scratch) => watchdog::keeper::serve(scratch.as_ref()).is_ok(),
        ("probe", task) => probe::answer(task).is_ok(),
        _ => return None,
    };
    Some(i32::from(!done))
}
