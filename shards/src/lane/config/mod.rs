//! Reads `ci-config.toml` into a raw form, and resolves that once into a validated `Lane`.

mod adjustments;
mod devices;
mod file;
mod hint;
mod lane;
mod raw;
mod rules;
#[cfg(test)]
mod tests;
mod text_file;
mod timeouts;
mod values;

pub use self::adjustments::Adjustments;
pub(crate) use self::devices::{Devices, Probe};
pub(crate) use self::file::{FILE, choose, find_file, load};
pub(crate) use self::hint::hint;
pub(crate) use self::lane::Taken;
pub use self::lane::{Lane, lane_deadline};
pub(crate) use self::raw::{Purpose, default_lane};
pub(crate) use self::rules::{Classify, Expect, RefusedPolicy, Rules, TestRules, Variables, When};
pub(crate) use self::timeouts::Limit;
pub(crate) use self::values::MAX_JOBS;
pub use self::values::{Jobs, MAX_RETRIES, parse_duration};
#[cfg(test)]
pub(crate) use file::parse;
