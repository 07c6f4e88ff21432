//! Spreads the units that outweigh a shard over the room that the other units leave.

/// A part is not worth a process of its own if it is less than one in so many of a shard.
const SMALLEST_PART: u64 = 50;

/// How much of a divided unit one shard gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Share {
    /// From 0.
    pub shard: usize,
    pub weight: u64,
}

/// The shares of each of the `heavy` weights, which are added to the shards' `loads`.
///
/// Shards are filled one after the other, so that each has to load few of these units.
pub(super) fn spread(heavy: &[u64], loads: &mut [u64]) -> Vec<Vec<Share>> {
    let level = level(heavy.iter().sum(), loads);
    let smallest = level / SMALLEST_PART;
    let mut open: Vec<_> = (0..loads.len())
        .filter(|&shard| loads[shard] < level)
        .collect();
    // The roomiest shard comes last, where it takes what the others have passed over.
    open.sort_by_key(|&shard| std::cmp::Reverse(loads[shard]));
    let mut position = 0;
    let mut spread_one = |&weight: &u64| {
        let mut shares = Vec::new();
        let mut left = weight;
        while left > 0 {
            let shard = open[position];
            let room = level.saturating_sub(loads[shard]);
            let is_last_shard = position + 1 == open.len();
            if room <= smallest && !is_last_shard {
                position += 1;
                continue;
            }
            let takes_the_rest = is_last_shard || left <= room + smallest;
            let weight = if takes_the_rest { left } else { room };
            shares.push(Share { shard, weight });
            loads[shard] += weight;
            left -= weight;
        }
        shares.sort_by_key(|share| share.shard);
        shares
    };
    heavy.iter().map(&mut spread_one).collect()
}

/// The load up to which the shards must be filled to hold `weight` more.
fn level(weight: u64, loads: &[u64]) -> u64 {
    let mut sorted = loads.to_vec();
    sorted.sort_unstable();
    let mut total = weight;
    let mut level = u64::MAX;
    for (load, count) in sorted.into_iter().zip(1..) {
        if load >= level {
            break;
        }
        total += load;
        level = total.div_ceil(count);
    }
    level
}
