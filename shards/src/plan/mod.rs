//! Splits units into shards. The split depends on nothing but the units, the shard count and the
//! timings.

mod balance;
mod parts;
mod shard;
mod shares;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use shardwatch_reports::timings::{TestTimes, Timings};
use shardwatch_reports::{Name, Table};
use shardwatch_runners::UnitId;

pub(crate) use self::parts::Part;
use self::parts::{Division, to_milliseconds};
pub use self::shard::Shard;

/// What each unit weighs when none has a timing.
const EQUAL_WEIGHT: u64 = 1_000_000;

#[derive(Default)]
pub struct Plan {
    /// Each shard's units, in the lane's order. A divided unit is in several.
    pub shards: Vec<Vec<Name>>,
    /// Each shard's estimate, if any unit has a timing.
    pub seconds: Option<Vec<f64>>,
    divisions: BTreeMap<Name, Arc<Division>>,
}

/// Whether a unit that outweighs a shard is divided.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Heavy {
    KeepWhole,
    Divide,
}

impl Plan {
    pub(crate) fn new(units: &[UnitId], count: usize, timings: &Timings, heavy: Heavy) -> Self {
        let measured = milliseconds(units.iter().map(AsRef::as_ref), &timings.units);
        let has_timings = measured.is_some();
        let weights = measured.unwrap_or_else(|| vec![EQUAL_WEIGHT; units.len()]);
        let one_shard = weights.iter().sum::<u64>() / count as u64;
        let is_divided = |&index: &usize| {
            heavy == Heavy::Divide
                && weights[index] > one_shard
                && !matches!(timings.tests.get(&units[index]), Some(TestTimes::Own(_)))
        };
        let (divided, whole): (Vec<_>, Vec<_>) = (0..units.len()).partition(is_divided);
        let weights_of = |indices: &[usize]| Vec::from_iter(indices.iter().map(|&at| weights[at]));

        let homes = if has_timings && count > 1 {
            balance::assign(&weights_of(&whole), count)
        } else {
            // Neighbours tend to take equally long, so they are dealt out in turn.
            (0..whole.len()).map(|index| index % count).collect()
        };
        let mut members = vec![Vec::new(); count];
        let mut loads = vec![0; count];
        for (index, home) in whole.into_iter().zip(homes) {
            members[home].push(index);
            loads[home] += weights[index];
        }
        let mut divisions = BTreeMap::new();
        let all_shares = shares::spread(&weights_of(&divided), &mut loads);
        for (index, shares) in divided.into_iter().zip(all_shares) {
            for share in &shares {
                members[share.shard].push(index);
            }
            if shares.len() > 1 {
                let times = timings.tests.get(&units[index]).cloned();
                divisions.insert((&units[index]).into(), Arc::new(Division { shares, times }));
            }
        }
        let names_in_order = |mut indices: Vec<usize>| {
            indices.sort_unstable();
            Vec::from_iter(indices.iter().map(|&index| Name::from(&units[index])))
        };
        Self {
            shards: members.into_iter().map(names_in_order).collect(),
            seconds: has_timings.then(|| loads.iter().map(|&load| load as f64 / 1e3).collect()),
            divisions,
        }
    }

    /// The part of `unit` that a shard, counted from 1, runs. `None` unless it has only a part.
    pub(crate) fn part(&self, unit: &str, shard: usize) -> Option<Part> {
        let division = self.divisions.get(unit)?;
        let mut shares = division.shares.iter();
        Some(Part {
            position: shares.position(|share| share.shard + 1 == shard)?,
            division: division.clone(),
        })
    }

    /// How much of `unit` a shard, counted from 1, is to run. `None` unless it has only a part.
    pub fn fraction(&self, unit: &str, shard: usize) -> Option<f64> {
        let Part { division, position } = self.part(unit, shard)?;
        let total: u64 = division.shares.iter().map(|share| share.weight).sum();
        Some(division.shares[position].weight as f64 / total as f64)
    }

    /// `None` unless the unit is divided.
    pub(crate) fn largest_fraction(&self, unit: &str) -> Option<f64> {
        let shares = &self.divisions.get(unit)?.shares;
        let largest = shares.iter().max_by_key(|share| share.weight)?;
        self.fraction(unit, largest.shard + 1)
    }

    /// Equal exactly when two machines agree on the lane, on every shard's units, and on all that
    /// decides how a unit is divided.
    pub fn fingerprint(&self, lane: &str) -> String {
        let mut hash = Sha256::new_with_prefix(lane);
        for shard in &self.shards {
            hash.update(b"\0");
            for unit in shard {
                hash.update(unit.as_bytes());
                hash.update(b"\n");
            }
        }
        for (unit, division) in &self.divisions {
            hash.update(format!("\0{unit}\n"));
            for share in &division.shares {
                hash.update(format!("{} {}\n", share.shard, share.weight));
            }
            for (test, seconds) in division.times.iter().flat_map(TestTimes::named) {
                hash.update(format!("{test} {}\n", to_milliseconds(seconds)));
            }
        }
        hash.finalize()
            .iter()
            .take(8)
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}

/// Puts long units first, so that none starts last. Units under a second keep their order, as does
/// a small change in a timing: an order that is the same from run to run keeps trouble between
/// files reproducible.
pub(crate) fn put_longest_first<T>(
    items: &mut [T],
    unit: impl Fn(&T) -> &str,
    timings: &Table<f64>,
) {
    let Some(weights) = milliseconds(items.iter().map(&unit), timings) else {
        return;
    };
    if weights.is_sorted_by_key(|weight| Reverse(weight / 1000)) {
        return;
    }
    let typical = median(weights);
    items.sort_by_cached_key(|item| {
        let weight = timings.get(unit(item)).copied().map(to_milliseconds);
        Reverse(weight.or(typical).unwrap_or_default() / 1000)
    });
}

/// A unit with no timing gets the median of the others.
fn milliseconds<'a>(
    units: impl Iterator<Item = &'a str>,
    timings: &Table<f64>,
) -> Option<Vec<u64>> {
    let known: Vec<_> = units
        .map(|unit| timings.get(unit).copied().map(to_milliseconds))
        .collect();
    let typical = median(known.iter().flatten().copied().collect())?;
    let weights = known.into_iter().map(|weight| weight.unwrap_or(typical));
    Some(weights.collect())
}

fn median(mut weights: Vec<u64>) -> Option<u64> {
    weights.sort_unstable();
    weights.get(weights.len() / 2).copied()
}
