//! The data that a probe gives a device, and the check of what comes back.

use crate::answer::{Failure, Health};

/// Words that differ with the seed and the position, so that stale or constant memory cannot pass
/// for a result.
pub(crate) fn pattern(seed: u32, count: usize) -> Vec<u32> {
    (0..count as u32)
        .map(|index| {
            (seed ^ index)
                .wrapping_add(1)
                .wrapping_mul(0x9e37_79b1)
                .rotate_left(13)
        })
        .collect()
}

pub(crate) fn compare(what: &str, found: &[u32], wanted: &[u32]) -> Result<(), Failure> {
    let wrong: Vec<_> = (0..wanted.len())
        .filter(|&index| found[index] != wanted[index])
        .collect();
    let Some(&first) = wrong.first() else {
        return Ok(());
    };
    let count = wrong.len();
    let total = wanted.len();
    let found = found[first];
    let wanted = wanted[first];
    let reason = format!(
        "wrong values in {what}: {count} of {total}; word {first} is {found:#x}, not {wanted:#x}"
    );
    Err(Failure::new(Health::Broken, reason))
}
