//! What a part of a divided unit records of its tests, in a size that does not grow with them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Name, Table};

/// Stands for a list of names, whatever their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub(crate) count: u64,
    /// The sum of the first eight bytes of each name's SHA-256, which wraps around.
    digest: u64,
}

impl Tally {
    pub fn of(names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let tally_of_one = |name: &str| {
            let hash = Sha256::digest(name);
            let first_bytes = hash.first_chunk().expect("a hash has 32 bytes");
            Self {
                count: 1,
                digest: u64::from_be_bytes(*first_bytes),
            }
        };
        names
            .into_iter()
            .map(|name| tally_of_one(name.as_ref()))
            .fold(Self::default(), Self::plus)
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_add(other.count),
            digest: self.digest.wrapping_add(other.digest),
        }
    }
}

/// The parameters of one function's tests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    /// Stands for the values, whichever test has which.
    values: Tally,
    /// Stands for each test's name together with its value.
    by_name: Tally,
}

impl Parameters {
    /// Adds a test, and the digest of its `values`.
    pub fn add(&mut self, name: &str, values: u32) {
        self.values = self.values.plus(Tally::of([values.to_string()]));
        self.by_name = self.by_name.plus(Tally::of([format!("{name} {values}")]));
    }
}

/// What one part knows of how its unit was divided.
#[derive(Debug)]
pub(crate) struct Division {
    /// The whole unit's tests. `None` if it is a single test, which is left to the first part.
    pub listed: Option<Tally>,
    pub own: Tally,
    /// By function.
    pub parameters: Table<Parameters>,
}

impl Division {
    /// A function that has the same values in both, but under other names. Values that differ
    /// altogether prove nothing, since they may be random.
    pub(crate) fn function_reordered_in(&self, other: &Self) -> Option<&Name> {
        self.parameters.iter().find_map(|(function, own)| {
            let theirs = other.parameters.get(function)?;
            (own.values == theirs.values && own.by_name != theirs.by_name).then_some(function)
        })
    }
}
