//! Deals with what a process meets beyond the unit that it was asked for, as it loads a whole lane.

use shardwatch_reports::record::NoteKind;
use shardwatch_runners::{Subject, UnitId};

use super::assignment::Assignment;
use super::pass::Owner;
use super::state::Schedule;
use crate::protocol::SlotId;

use crate::verdict::Attempt;

impl Schedule<'_> {
    /// Adds units that were not planned, unless another run has to.
    pub(super) fn take_strays(&mut self, units: Vec<UnitId>) {
        for unit in units {
            if self.settings.takes_strays && self.queue.find(&unit).is_none() {
                self.queue.add(Assignment::whole(unit));
                self.queue.line_up();
                self.has_changed = true;
            }
        }
    }

    /// Records trouble under the unit that caused it, once. The process had been asked for `asked`.
    pub(super) fn blame(&mut self, slot: SlotId, asked: &Owner, culprit: UnitId, attempt: Attempt) {
        if !self.culprits.insert(culprit.clone()) {
            return;
        }
        if !self.settings.lane_units.contains(&culprit) {
            self.take_strays(vec![culprit.clone()]);
        }
        let Some(index) = self.queue.find(&culprit) else {
            let text = format!("{culprit} hung or crashed as it was loaded; it is not in this run");
            return self.note(NoteKind::Ignored, text);
        };
        let owner = Owner {
            index,
            unit: culprit,
            terms: asked.terms,
        };
        let judgement = self.judge(&owner, &Subject::Outside, &attempt);
        if judgement.happened.casts_doubt_on_device() {
            self.doubt_device(slot);
        }
        self.record_result(slot, &owner, Subject::Outside, attempt, judgement);
    }
}
