//! Drives the real `Schedule` through random lanes, with no processes and no waiting.
//!
//! A seed decides everything, so a failing one replays: `FIRST_SEED=17 SEEDS=1 cargo test -p
//! shardwatch-shards simulator`.
//!
//! - `scenario` makes up a lane, and `nature` what its tests and units do.
//! - `framework` and `process` stand in for a runner and its workers, `memory` for what
//!   those take of their devices, and `world` for the supervisor.
//! - `oracle` holds what must be true of every run, and `coverage` what must be played in some.

mod coverage;
mod framework;
mod memory;
mod nature;
mod oracle;
mod process;
mod scenario;
mod world;

use std::collections::BTreeSet;

use self::scenario::Scenario;
use crate::seeds;

fn simulate(scenario: &Scenario) {
    oracle::check_finished_run(scenario, &world::run(scenario));
}

#[test]
fn random_lanes_end_and_tell_the_truth() {
    seeds::check_each(Scenario::from_seed, simulate);
}

#[test]
fn every_kind_of_input_is_played() {
    let mut unplayed: BTreeSet<_> = coverage::all_kinds().collect();
    for seed in 0..seeds::USUAL_COUNT {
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
