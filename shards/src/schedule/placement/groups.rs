//! Keeps all the tests of a group in one slot, so that they share its fixtures and never overlap.
//!
//! A group belongs to the first slot that claims one of its tests.

use std::collections::HashMap;

use shardwatch_runners::Subject;

use crate::protocol::SlotId;
use crate::schedule::queue::Queue;
use crate::schedule::queue::UnitIndex;

#[derive(Default)]
pub(crate) struct Groups(HashMap<String, SlotId>);

impl Groups {
    /// The position of the first waiting test of the unit's current batch that `slot` may run.
    pub(crate) fn first_for(
        &self,
        slot: SlotId,
        queue: &Queue<'_>,
        unit: UnitIndex,
    ) -> Option<usize> {
        let may_run = |test: &Subject| {
            let owner = queue
                .unit(unit)
                .group_of(test)
                .and_then(|group| self.0.get(group));
            owner.is_none_or(|owner| *owner == slot)
        };
        queue.batch(unit).tests.iter().position(may_run)
    }

    /// Whether `slot` would find something to do in the unit's current batch.
    pub(crate) fn have_work_for(&self, slot: SlotId, queue: &Queue<'_>, unit: UnitIndex) -> bool {
        queue.batch(unit).tests.is_empty() || self.first_for(slot, queue, unit).is_some()
    }

    pub(crate) fn give(&mut self, group: &str, slot: SlotId) {
        self.0.insert(group.into(), slot);
    }

    pub(crate) fn belong_to(&self, slot: SlotId) -> bool {
        self.0.values().any(|owner| *owner == slot)
    }

    /// For a slot that has no process. Says whether it had any group.
    pub(crate) fn release(&mut self, slot: SlotId) -> bool {
        let count = self.0.len();
        self.0.retain(|_, owner| *owner != slot);
        self.0.len() < count
    }
}
