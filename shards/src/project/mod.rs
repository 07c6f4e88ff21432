//! Finds the lane to run: in a configuration, or else by working it out from the project.

mod detect;
mod source;

pub use detect::init;
pub use source::{LaneSource, find_lane, longest_lane_timeout, only_lane};
