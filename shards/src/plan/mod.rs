//! Splits units into shards. The split depends on nothing but the units, the shard count and the
//! timings.

mod balance;
mod shard;

use std::cmp::Reverse;

use sha2::{Digest, Sha256};
pub use shard::Shard;
use shardwatch_reports::timings::Timings;

pub struct Plan {
    /// Each shard's units, in the lane's order.
    pub shards: Vec<Vec<String>>,
    /// Each shard's estimate, if any unit has a timing.
    pub seconds: Option<Vec<f64>>,
}

impl Plan {
    pub(crate) fn new(units: &[impl AsRef<str>], count: usize, timings: &Timings) -> Self {
        let weights = milliseconds(units.iter().map(AsRef::as_ref), timings);
        let homes = match &weights {
            Some(weights) => balance::assign(weights, count),
            // Neighbours tend to take equally long, so they are dealt out in turn.
            None => (0..units.len()).map(|index| index % count).collect(),
        };
        let mut shards = vec![Vec::new(); count];
        let mut loads = vec![0; count];
        for (index, &home) in homes.iter().enumerate() {
            shards[home].push(units[index].as_ref().to_owned());
            loads[home] += weights.as_ref().map_or(0, |weights| weights[index]);
        }
        Self {
            shards,
            seconds: weights.map(|_| loads.into_iter().map(|load| load as f64 / 1e3).collect()),
        }
    }

    /// Equal exactly when two machines agree on the lane and on every shard's units.
    pub fn fingerprint(&self, lane: &str) -> String {
        let mut hash = Sha256::new_with_prefix(lane);
        for shard in &self.shards {
            hash.update(b"\0");
            for unit in shard {
                hash.update(format!("{unit}\n"));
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
pub(crate) fn longest_first<T>(
    items: Vec<T>,
    unit: impl Fn(&T) -> &str,
    timings: &Timings,
) -> Vec<T> {
    let Some(weights) = milliseconds(items.iter().map(unit), timings) else {
        return items;
    };
    let mut weighed: Vec<_> = weights.into_iter().zip(items).collect();
    weighed.sort_by_key(|(weight, _)| Reverse(weight / 1000));
    weighed.into_iter().map(|(_, item)| item).collect()
}

/// Whole numbers, so that every machine computes the same. A unit with no timing gets the median of
/// the others.
fn milliseconds<'a>(units: impl Iterator<Item = &'a str>, timings: &Timings) -> Option<Vec<u64>> {
    let known: Vec<_> = units
        .map(|unit| {
            timings
                .get(unit)
                .map(|seconds| ((seconds * 1e3).round() as u64).max(1))
        })
        .collect();
    let mut sorted: Vec<_> = known.iter().flatten().copied().collect();
    sorted.sort_unstable();
    let typical = *sorted.get(sorted.len() / 2)?;
    Some(
        known
            .into_iter()
            .map(|weight| weight.unwrap_or(typical))
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_lane(random: &mut fastrand::Rng, most: usize) -> (Vec<String>, Timings) {
        let units: Vec<_> = (0..random.usize(..most))
            .map(|index| format!("test_{index}"))
            .collect();
        let share = random.f64() * 1.5;
        let skew = random.i32(1..4);
        let timed = units.iter().filter_map(|unit| {
            Some((unit.clone(), random.f64().powi(skew) * 90.0)).filter(|_| random.f64() < share)
        });
        let timings = timed.collect();
        (units, timings)
    }

    #[test]
    fn any_plan_is_an_exact_partition_that_ignores_timings_of_other_files() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut units, mut timings) = random_lane(&mut random, 80);
            let count = random.usize(1..20);
            let plan = Plan::new(&units, count, &timings);
            timings.insert("gone".into(), 5000.0);
            assert_eq!(
                plan.fingerprint("gpu"),
                Plan::new(&units, count, &timings).fingerprint("gpu"),
                "seed {seed}"
            );
            let mut planned = plan.shards.concat();
            planned.sort();
            units.sort();
            assert_eq!((plan.shards.len(), planned), (count, units), "seed {seed}");
        }
    }

    /// The best possible longest shard, by trying every assignment.
    fn optimum(weights: &[u64], loads: &mut [u64]) -> u64 {
        let Some((weight, rest)) = weights.split_first() else {
            return *loads.iter().max().unwrap();
        };
        let choices = loads
            .len()
            .min(loads.iter().filter(|load| **load > 0).count() + 1);
        let try_home = |home: usize| {
            loads[home] += weight;
            let longest = optimum(rest, loads);
            loads[home] -= weight;
            longest
        };
        (0..choices).map(try_home).min().unwrap()
    }

    #[test]
    fn the_longest_shard_is_within_three_percent_of_the_best() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let small = seed % 2 == 0;
            let count = if small {
                random.usize(2..5)
            } else {
                random.usize(2..30)
            };
            let units = if small {
                random.usize(count..11)
            } else {
                count * random.usize(4..12)
            };
            let weights: Vec<_> = (0..units).map(|_| random.u64(1000..90_000)).collect();
            let best = if small {
                optimum(&weights, &mut vec![0; count])
            } else {
                weights.iter().sum::<u64>() / count as u64
            };
            let mut loads = vec![0; count];
            for (home, weight) in balance::assign(&weights, count).into_iter().zip(&weights) {
                loads[home] += weight;
            }
            assert!(
                *loads.iter().max().unwrap() * 100 <= best * 103,
                "seed {seed}: {loads:?} against {best}"
            );
        }
    }

    #[test]
    fn a_different_split_has_a_different_fingerprint() {
        let plan = |shards: [&[&str]; 2]| Plan {
            shards: shards
                .map(|units| units.iter().map(|&unit| unit.into()).collect())
                .into(),
            seconds: None,
        };
        let prints = [
            plan([&["a", "b"], &[]]),
            plan([&["a"], &["b"]]),
            plan([&["ab"], &[]]),
        ]
        .map(|plan| plan.fingerprint("gpu"));
        assert_eq!(std::collections::HashSet::from(prints).len(), 3);
    }
}
