//! The seeds that the simulators play. `FIRST_SEED` and `SEEDS` choose others.

use std::fmt::Debug;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

/// A few seconds' worth in a debug build.
pub(crate) const USUAL_COUNT: u64 = 2000;

static CHOSEN: LazyLock<Range<u64>> = LazyLock::new(|| {
    let first = number_from_env("FIRST_SEED", 0);
    first..first + number_from_env("SEEDS", USUAL_COUNT)
});

fn number_from_env(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    })
}

/// Whether one seed is being replayed, so that its journal is worth printing.
pub(crate) fn is_only_one() -> bool {
    CHOSEN.end - CHOSEN.start == 1
}

/// Simulates each seed's scenario, and shows the first that panics.
pub(crate) fn check_each<Scenario: Debug>(make: fn(u64) -> Scenario, simulate: fn(&Scenario)) {
    let fails =
        |seed: &u64| panic::catch_unwind(AssertUnwindSafe(|| simulate(&make(*seed)))).is_err();
    let failed: Vec<_> = CHOSEN.clone().filter(fails).collect();
    if let Some(&seed) = failed.first() {
        let some = &failed[..failed.len().min(20)];
        panic!("{:?}\n{} seeds failed: {some:?}", make(seed), failed.len());
    }
}
