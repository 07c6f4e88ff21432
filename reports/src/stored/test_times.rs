//! The timings of one unit's tests.

use serde::{Deserialize, Serialize};

use crate::{Name, Table};

/// The seconds that a unit's tests took when they last passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "each entry of `tests` must be a number of seconds, or seconds by test name"
)]
pub enum TestTimes {
    /// The unit is a single test.
    Own(f64),
    ByName(Table<f64>),
}

impl TestTimes {
    /// Of a test or, with no `name`, of a unit that is a single test.
    pub fn of(&self, name: Option<&str>) -> Option<f64> {
        match (self, name) {
            (Self::Own(seconds), None) => Some(*seconds),
            (Self::ByName(tests), Some(name)) => tests.get(name).copied(),
            _ => None,
        }
    }

    /// Each test that has a name.
    pub fn named(&self) -> impl Iterator<Item = (&Name, f64)> {
        let tests = match self {
            Self::Own(_) => None,
            Self::ByName(tests) => Some(tests.iter()),
        };
        let tests = tests.into_iter().flatten();
        tests.map(|(name, seconds)| (name, *seconds))
    }
}
