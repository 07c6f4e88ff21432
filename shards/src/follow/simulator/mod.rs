//! Drives the real `Follow` through random lines, with no processes and no waiting.
//!
//! A seed decides everything, so a failing one replays: `FIRST_SEED=17 SEEDS=1 cargo test -p
//! shardwatch-shards random_lines`.
//!
//! - `scenario` makes up a line, and what its tests do.
//! - `world` plays the supervisor.
//! - `script` plays a line with Python in it, and `harness` the processes of each of its harnesses.
//! - `steered` plays ctest or nextest, as a line or behind a stand-in.
//! - `oracle` holds what must be true of every run.

mod harness;
mod oracle;
mod scenario;
mod script;
mod steered;
mod world;

use self::scenario::Scenario;
use crate::seeds;

#[test]
fn random_lines_end_and_tell_the_truth() {
    let simulate = |scenario: &Scenario| oracle::check(scenario, &world::run(scenario));
    seeds::check_each(Scenario::from_seed, simulate);
    seeds::check_each(Scenario::steered_from_seed, simulate);
    seeds::check_each(Scenario::behind_a_script_from_seed, simulate);
}
