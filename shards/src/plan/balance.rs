//! Spreads weights over shards so that the heaviest is as light as can be found quickly.
//!
//! Work is limited by counts and never by time, so that every machine finds the same answer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

const EXCHANGE_STEPS: usize = 20_000_000;
const SEARCH_STEPS: usize = 2_000_000;
/// With more weights than this, exchanges alone come close enough.
const MOST_SEARCHED: usize = 64;

/// The shard of each weight.
pub(super) fn assign(weights: &[u64], count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..weights.len()).collect();
    order.sort_by_key(|&index| Reverse(weights[index]));
    let sorted: Vec<_> = order.iter().map(|&index| weights[index]).collect();
    // Nothing can beat the mean or the largest weight, and half a percent above that is close
    // enough.
    let floor = sorted
        .iter()
        .sum::<u64>()
        .div_ceil(count as u64)
        .max(sorted.first().copied().unwrap_or(0));
    let enough = floor + floor / 200;

    let (mut homes, mut loads) = heaviest_first(&sorted, count);
    exchange(&sorted, &mut homes, &mut loads, enough);
    if sorted.len() <= MOST_SEARCHED {
        let best = loads.iter().copied().max().unwrap_or(0);
        let mut search = Search {
            weights: &sorted,
            homes: &mut homes,
            best,
            enough,
            steps: 0,
        };
        search.place(&mut Vec::new(), &mut vec![0; count.min(sorted.len())]);
    }
    let mut by_index = vec![0; weights.len()];
    for (index, home) in order.into_iter().zip(homes) {
        by_index[index] = home;
    }
    by_index
}

fn heaviest_first(weights: &[u64], count: usize) -> (Vec<usize>, Vec<u64>) {
    let mut lightest: BinaryHeap<_> = (0..count).map(|home| Reverse((0, home))).collect();
    let mut loads = vec![0; count];
    let place = |weight: &u64| {
        let Reverse((_, home)) = lightest.pop().expect("there is at least one shard");
        loads[home] += weight;
        lightest.push(Reverse((loads[home], home)));
        home
    };
    (weights.iter().map(place).collect(), loads)
}

/// Swaps a weight of the heaviest shard for a lighter one elsewhere, or gives it away, while that
/// helps.
fn exchange(weights: &[u64], homes: &mut [usize], loads: &mut [u64], enough: u64) {
    let mut steps = 0;
    while let Some(heavy) = (0..loads.len())
        .max_by_key(|&home| loads[home])
        .filter(|&home| loads[home] > enough)
    {
        let mut best = None;
        let mut peak = loads[heavy];
        for given in (0..weights.len()).filter(|&index| homes[index] == heavy) {
            let swaps = (given..weights.len()).map(|taken| (homes[taken], Some(taken)));
            for (other, taken) in swaps.chain((0..loads.len()).map(|other| (other, None))) {
                let moved = weights[given] - taken.map_or(0, |taken| weights[taken]);
                let after = (loads[heavy] - moved).max(loads[other] + moved);
                if after < peak {
                    peak = after;
                    best = Some((given, other, taken, moved));
                }
            }
            steps += weights.len() + loads.len();
            if steps > EXCHANGE_STEPS {
                return;
            }
        }
        let Some((given, other, taken, moved)) = best else {
            return;
        };
        homes[given] = other;
        if let Some(taken) = taken {
            homes[taken] = heavy;
        }
        loads[heavy] -= moved;
        loads[other] += moved;
    }
}

/// Branch and bound, for the few large weights that exchanges cannot even out.
struct Search<'a> {
    weights: &'a [u64],
    homes: &'a mut Vec<usize>,
    best: u64,
    enough: u64,
    steps: usize,
}

impl Search<'_> {
    fn place(&mut self, placed: &mut Vec<usize>, loads: &mut [u64]) {
        let peak = loads.iter().copied().max().unwrap_or(0);
        let Some(&weight) = self.weights.get(placed.len()) else {
            self.best = peak;
            *self.homes = placed.clone();
            return;
        };
        for home in 0..loads.len() {
            self.steps += 1;
            if self.best <= self.enough || self.steps > SEARCH_STEPS {
                return;
            }
            // Shards with equal loads are interchangeable.
            if peak.max(loads[home] + weight) < self.best && !loads[..home].contains(&loads[home]) {
                loads[home] += weight;
                placed.push(home);
                self.place(placed, loads);
                placed.pop();
                loads[home] -= weight;
            }
        }
    }
}
