//! Applies a unit's ties when a slot takes it: what it claims, and what must have succeeded.

use super::claims::Grants;
use super::pass::UnitIndex;
use super::state::Schedule;
use crate::protocol::SlotId;

impl<'a> Schedule<'a> {
    fn visible_ids(&self, slot: SlotId) -> Vec<&'a str> {
        self.devices_of(slot)
            .into_iter()
            .map(|device| self.device_id(device))
            .collect()
    }

    /// Whether other slots hold something that the unit claims.
    pub(super) fn awaits_resources(&self, slot: SlotId, unit: UnitIndex) -> bool {
        let ties = self.queue.unit(unit).ties();
        ties.is_some_and(|ties| self.claims.must_wait(&ties.claims, &self.visible_ids(slot)))
    }

    /// Gives the slot what the unit claims. The error says why the unit cannot run.
    pub(super) fn meet_ties(&mut self, slot: SlotId, unit: UnitIndex) -> Result<Grants, String> {
        let Some(ties) = self.queue.unit(unit).ties().cloned() else {
            return Ok(Grants::new());
        };
        if let Some(need) = ties
            .needs
            .iter()
            .find(|need| self.unsuccessful.contains(*need))
        {
            return Err(format!("it needs {need}, which did not succeed"));
        }
        let visible = self.visible_ids(slot);
        self.claims
            .take(slot, &ties.claims, &visible)
            .ok_or_else(|| "it claims more resources than there are".into())
    }
}
