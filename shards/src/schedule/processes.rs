//! Keeps track of each slot's process, from a start that may have to wait for room to its end.

use std::collections::VecDeque;
use std::time::Duration;

use shardwatch_reports::record::NoteKind;
use shardwatch_reports::text;
use shardwatch_runners::{Outlook, Request, TestName};
use shardwatch_watchdog::{Leftovers, ROOM_POLL};

use super::audits::Unproved;
use super::pass::{Owner, UnitIndex};
use super::slot::{Activity, Postponed, Process, Serving, Slot};
use super::state::Schedule;
use crate::protocol::{Effect, Manner, Operation, SlotId};
use crate::verdict::EarlierWork;

/// How long a slot waits for room once no other slot is at work, and so none is about to make any.
const PATIENCE: Duration = Duration::from_secs(5);
/// A start that has lasted this long is not another false one.
const REAL_START: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 5;
const MOST_RECENT_TESTS: usize = 20;

impl Schedule<'_> {
    /// The slot's process, which may be new, has taken a request about `owner`.
    pub(super) fn hand_to_process(&mut self, slot: SlotId, owner: &Owner) {
        let process = self.slot(slot).process.get_or_insert_with(|| Process {
            history: Vec::new(),
            test_count: 0,
            recent_tests: VecDeque::new(),
            last_tested_unit: None,
            had_red: false,
            unproved: Unproved::default(),
            is_spent: false,
            promised_unit: None,
            env: owner.terms.env,
            held: Vec::new(),
        });
        if process
            .history
            .last()
            .is_none_or(|last| last.index != owner.index)
        {
            process.history.push(owner.clone());
        }
    }

    /// What the slot's process ran before its latest unit or test.
    pub(super) fn earlier_work(&self, slot: SlotId) -> EarlierWork {
        let Some(process) = &self.slots[slot.0].process else {
            return EarlierWork::default();
        };
        let earlier = &process.history[..process.history.len().saturating_sub(1)];
        EarlierWork {
            units: earlier.iter().map(|owner| owner.unit.clone()).collect(),
            test_count: process.test_count,
            recent_tests: process.recent_tests.iter().cloned().collect(),
        }
    }

    /// Whether other units have run in the slot's process, and may have left it short of memory.
    /// That is just what a bisection's trial is to find out.
    pub(super) fn may_have_inherited_memory(&self, slot: SlotId) -> bool {
        let process = self.slots[slot.0].process.as_ref();
        self.settings.proves_green && process.is_some_and(|process| process.history.len() > 1)
    }

    pub(super) fn count_test(&mut self, slot: SlotId, unit: UnitIndex, name: &TestName) {
        if let Some(process) = &mut self.slot(slot).process {
            process.test_count += 1;
            process.last_tested_unit = Some(unit);
            process.recent_tests.push_back(name.clone());
            if process.recent_tests.len() > MOST_RECENT_TESTS {
                process.recent_tests.pop_front();
            }
        }
    }

    /// Has the slot's process exit. In a run that is stopping, how it does so no longer counts.
    pub(super) fn dismiss(&mut self, slot: SlotId) {
        match &self.slots[slot.0].process {
            Some(process) if !self.is_stopping => {
                let request = Request::Exit {
                    had_red: process.had_red,
                    outlook: self.outlook(slot),
                };
                self.ask_about_last_unit(slot, request);
            }
            _ => self.end_process(slot, Manner::Politely),
        }
    }

    /// What is to follow the exit of the slot's process, as far as can be known.
    fn outlook(&self, slot: SlotId) -> Outlook {
        let is_last =
            self.is_halted || (self.queue.is_finished() && self.slots[slot.0].job.is_none());
        if !is_last {
            Outlook::Open
        } else if self.is_green_so_far() {
            Outlook::Green
        } else {
            Outlook::NotGreen
        }
    }

    /// Ends whatever is left of the slot's tree, if it has one.
    pub(super) fn end_process(&mut self, slot: SlotId, manner: Manner) {
        if self.slots[slot.0].process.is_some() {
            self.effects.push(Effect::Do(slot, Operation::End(manner)));
            self.slot(slot).activity = Activity::Ending;
        }
    }

    pub(super) fn take_leftovers(&mut self, slot: SlotId, leftovers: Leftovers) {
        self.look_again_at_held(slot);
        let Some(process) = self.slot(slot).process.take() else {
            return;
        };
        self.has_changed |= process.promised_unit.is_some();
        if !process.unproved.is_empty() {
            self.unproved.push(process.unproved);
        }
        let units = || {
            let latest_first: Vec<_> = process
                .history
                .iter()
                .rev()
                .map(|owner| &owner.unit)
                .collect();
            text::some_of(&latest_first, MOST_NAMED)
        };
        if !leftovers.leaks.is_empty() {
            let leaks = text::some_of(&leftovers.leaks, MOST_NAMED);
            self.note(
                NoteKind::Leak,
                format!("killed {leaks}, left running by {}", units()),
            );
        }
        if !leftovers.survivors.is_empty() {
            let survivors = text::some_of(&leftovers.survivors, MOST_NAMED);
            self.note(
                NoteKind::Unkillable,
                format!("abandoned after SIGKILL, from {}: {survivors}", units()),
            );
            self.doubt_device(slot);
        }
    }

    /// Puts off a request whose process could not start, through no fault of its tests.
    pub(super) fn postpone(&mut self, slot: SlotId, mut serving: Box<Serving>, reason: String) {
        self.end_process(slot, Manner::AtOnce);
        serving.hopeless_since.get_or_insert(self.now);
        let until = self.now + ROOM_POLL;
        self.effects.push(Effect::WakeAt(until));
        self.slot(slot).postponed = Some(Postponed {
            serving,
            reason,
            until,
        });
    }

    /// Makes a request again as soon as its process has gone.
    pub(super) fn start_over(&mut self, slot: SlotId, mut serving: Box<Serving>) {
        serving.hopeless_since = None;
        self.end_process(slot, Manner::AtOnce);
        self.slot(slot).postponed = Some(Postponed {
            serving,
            reason: String::new(),
            until: self.now,
        });
    }

    /// Makes a postponed request again, or stops the run if there is no hope. Says whether its time
    /// had come.
    pub(super) fn try_again(&mut self, slot: SlotId) -> bool {
        let is_due = |postponed: &mut Postponed| self.is_stopping || self.now >= postponed.until;
        let Some(Postponed {
            mut serving,
            reason,
            ..
        }) = self.slots[slot.0].postponed.take_if(is_due)
        else {
            return false;
        };
        let mut others = self
            .slots
            .iter()
            .enumerate()
            .filter(|(other, _)| *other != slot.0);
        if others.any(|(_, other)| self.is_at_work(other)) {
            serving.hopeless_since = Some(self.now);
        }
        if serving
            .hopeless_since
            .is_some_and(|since| self.now.since(since) >= PATIENCE)
        {
            self.stop(format!("no worker could be started: {reason}"));
        }
        if self.is_stopping {
            serving.cannot_go_on = true;
            self.hand_answer_to_job(slot, serving);
            return true;
        }
        self.excuse_wait(slot, &mut serving);
        self.make_request(slot, serving);
        true
    }

    /// The time since the request was made is not the unit's doing, so it counts against none of
    /// its limits.
    pub(super) fn excuse_wait(&mut self, slot: SlotId, serving: &mut Serving) {
        let waited = self.now.since(serving.made_at);
        if let Some(deadline) = &mut serving.file_deadline {
            deadline.at += waited;
        }
        self.queue.put_off_deadline(serving.owner.index, waited);
        if let Some(job) = &mut self.slot(slot).job {
            job.working_since += waited;
        }
        serving.made_at = self.now;
    }

    /// Whether a slot is running something, which it does under a deadline.
    fn is_at_work(&self, slot: &Slot) -> bool {
        match &slot.activity {
            _ if slot.postponed.is_some() => false,
            Activity::Idle => false,
            Activity::Serving(serving) => {
                serving.hopeless_since.is_none() || self.now.since(serving.made_at) >= REAL_START
            }
            Activity::Investigating { .. } | Activity::Ending | Activity::Probing { .. } => true,
        }
    }
}
