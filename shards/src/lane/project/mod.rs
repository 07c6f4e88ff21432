//! Finds the lane to run: in a configuration, in a user's own line, or else in the project.

mod detect;
mod init;
mod line;
mod need;
mod source;

pub use self::init::init;
pub(crate) use self::line::followed;
pub use self::source::{
    LaneSource, find_lane, lane_with_rules_for, longest_lane_timeout, only_lane,
};
