//! What a part of a divided unit records of its tests, in a size that does not grow with them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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

/// What one part knows of how its unit was divided.
#[derive(Debug)]
pub(crate) struct Division {
    /// The whole unit's tests. `None` if it is a single test, which is left to the first part.
    pub listed: Option<Tally>,
    pub own: Tally,
}
