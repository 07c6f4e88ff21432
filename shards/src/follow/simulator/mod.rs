//! Drives the real `Follow` through random lines, with no processes and no waiting.
//!
//! A seed decides everything, so a failing one replays: `FIRST_SEED=17 SEEDS=1 cargo test -p
//! shardwatch-shards random_lines`.
//!
//! - `scenario` makes up a line, and what its tests do.
//! - `harness` plays one harness's processes, and `world` the script and the supervisor.
//! - `oracle` holds what must be true of every run.

mod harness;
mod oracle;
mod scenario;
mod world;

use self::scenario::Scenario;
use crate::seeds;

#[test]
fn random_lines_end_and_tell_the_truth() {
    let simulate = |scenario: &Scenario| oracle::check(scenario, &world::run(scenario));
    seeds::check_each(Scenario::from_seed, simulate);
}
