//! Drives the real `Schedule` through random lanes, with no processes and no waiting.
//!
//! A seed decides everything, so a failing one replays: `FIRST_SEED=17 SEEDS=1 cargo test -p
//! shardwatch-shards simulator`.
//!
//! - `scenario` makes up a lane, and `nature` what its tests and units do.
//! - `framework` and `process` stand in for a runner and its workers, and `world` for the
//!   supervisor.
//! - `oracle` holds what must be true of every run, and `coverage` what must be played in some.

mod coverage;
mod framework;
mod nature;
mod oracle;
mod process;
mod scenario;
mod world;

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic;
use std::sync::LazyLock;

use scenario::Scenario;

/// A few seconds' worth in a debug build.
const USUAL_SEEDS: u64 = 2000;

fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

fn seeds() -> Range<u64> {
    static SEEDS: LazyLock<Range<u64>> = LazyLock::new(|| {
        let first = number_from_env("FIRST_SEED", 0);
        first..first + number_from_env("SEEDS", USUAL_SEEDS)
    });
    SEEDS.clone()
}

fn simulate(seed: u64) {
    let scenario = Scenario::from_seed(seed);
    let history = world::run(&scenario);
    oracle::check_finished_run(&scenario, &history);
}

#[test]
fn random_lanes_end_and_tell_the_truth() {
    let fails = |seed: &u64| panic::catch_unwind(|| simulate(*seed)).is_err();
    let failed: Vec<_> = seeds().filter(fails).collect();
    if let Some(&seed) = failed.first() {
        let scenario = Scenario::from_seed(seed);
        let some = &failed[..failed.len().min(20)];
        panic!("{scenario:?}\n{} seeds failed: {some:?}", failed.len());
    }
}

#[test]
fn every_kind_of_input_is_played() {
    let mut unplayed: BTreeSet<_> = coverage::all_kinds().collect();
    for seed in 0..USUAL_SEEDS {
        let played = world::run(&Scenario::from_seed(seed)).played;
        unplayed.retain(|kind| !played.contains(kind));
        if unplayed.is_empty() {
            return;
        }
    }
    panic!("no seed plays {unplayed:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let journal = |seed| format!("{:?}", world::run(&Scenario::from_seed(seed)).journal);
    for seed in 0..200 {
        assert_eq!(journal(seed), journal(seed), "seed {seed}");
    }
}
