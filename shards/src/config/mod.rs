//! Reads `ci-config.toml` into a raw form, and resolves that once into a validated `Lane`.

mod adjustments;
mod devices;
mod file;
mod hint;
mod lane;
mod pattern;
mod raw;
mod rules;
mod timeouts;
mod values;

pub use adjustments::Adjustments;
pub(crate) use devices::{Devices, Probe};
#[cfg(test)]
pub(crate) use file::parse;
pub(crate) use file::{FILE, choose, find_file, load};
pub(crate) use hint::hint;
pub(crate) use lane::CrashStacks;
pub use lane::{Lane, lane_deadline};
pub(crate) use raw::{Purpose, default_lane};
pub(crate) use rules::{
    Classify, Expect, Expected, RefusedPolicy, Rules, TestRules, Variables, When,
};
pub(crate) use timeouts::Limit;
pub use values::{MAX_JOBS, MAX_RETRIES, parse_duration};
