//! Drives the real `Schedule` through random lanes, with no processes and no waiting.
//!
//! A seed decides everything, so a failing one replays: `FIRST_SEED=17 SEEDS=1 cargo test -p
//! shardwatch-shards simulator`.
//!
//! - `scenario` makes up a lane, and what will go wrong in it.
//! - `process` stands in for a framework's process, and `world` for the supervisor.
//! - `oracle` holds what must be true of every run.

mod oracle;
mod process;
mod scenario;
mod world;

use std::panic;

use scenario::Scenario;

/// A few seconds' worth in a debug build.
const USUAL_SEEDS: u64 = 2000;

fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

fn simulate(seed: u64) {
    let scenario = Scenario::from_seed(seed);
    let history = world::run(&scenario);
    oracle::check_finished_run(&scenario, &history);
}

#[test]
fn random_lanes_end_and_tell_the_truth() {
    let first = number_from_env("FIRST_SEED", 0);
    for seed in first..first + number_from_env("SEEDS", USUAL_SEEDS) {
        if panic::catch_unwind(|| simulate(seed)).is_err() {
            panic!("seed {seed} failed: {:?}", Scenario::from_seed(seed));
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    let journal = |seed| format!("{:?}", world::run(&Scenario::from_seed(seed)).journal);
    for seed in 0..200 {
        assert_eq!(journal(seed), journal(seed), "seed {seed}");
    }
}
