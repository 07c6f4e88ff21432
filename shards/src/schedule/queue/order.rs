//! Holds units back until those that they come after are done.

use std::collections::HashMap;

use super::batch::UnitIndex;

#[derive(Default)]
pub(crate) struct Order {
    followers: HashMap<UnitIndex, Vec<UnitIndex>>,
    /// By unit that is held back: how many it still waits for.
    awaited: HashMap<UnitIndex, usize>,
}

impl Order {
    pub(crate) fn put_after(&mut self, unit: UnitIndex, earlier: UnitIndex) {
        self.followers.entry(earlier).or_default().push(unit);
        *self.awaited.entry(unit).or_default() += 1;
    }

    pub(crate) fn holds_back(&self, unit: UnitIndex) -> bool {
        self.awaited.contains_key(&unit)
    }

    /// Returns the units that were waiting for nothing else.
    pub(crate) fn finish(&mut self, unit: UnitIndex) -> Vec<UnitIndex> {
        let mut freed = self.followers.remove(&unit).unwrap_or_default();
        freed.retain(|follower| {
            let count = self.awaited.remove(follower).unwrap_or(1);
            if count > 1 {
                self.awaited.insert(*follower, count - 1);
            }
            count == 1
        });
        freed
    }
}
