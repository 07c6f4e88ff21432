//! Promises a process its next unit, for a suite whose tests are told which test follows them.

use shardwatch_runners::UnitId;

use super::pass::UnitIndex;
use super::slot::Job;
use super::state::Schedule;
use crate::protocol::SlotId;

impl Schedule<'_> {
    /// A unit that the job's process can go on to, which no other slot will take meanwhile.
    pub(super) fn promise_next_unit(&mut self, slot: SlotId, job: &Job) -> Option<UnitId> {
        let traits = &self.queue.unit(job.owner.index).contents.traits;
        if !traits.needs_successor || job.needs_own_process {
            return None;
        }
        let suits = |unit: &UnitIndex| {
            let terms = self.queue.pass(*unit).terms;
            terms.env == job.owner.terms.env
                && !terms.need_own_process()
                && !self.is_promised_to_another(slot, *unit)
                && self.groups.have_work_for(slot, &self.queue, *unit)
                && self
                    .replay
                    .as_ref()
                    .is_none_or(|replay| replay.process_of(*unit) == job.replayed_process)
        };
        let unit = self.queue.ready.iter().copied().find(suits)?;
        self.slots[slot.0].process.as_mut()?.promised_unit = Some(unit);
        Some(self.queue.unit(unit).id.clone())
    }

    pub(super) fn promised_unit(&self, slot: SlotId) -> Option<UnitIndex> {
        self.slots[slot.0].process.as_ref()?.promised_unit
    }

    pub(super) fn is_promised_to_another(&self, slot: SlotId, unit: UnitIndex) -> bool {
        let mut others = (0..self.slots.len()).map(SlotId);
        others.any(|other| other != slot && self.promised_unit(other) == Some(unit))
    }
}
