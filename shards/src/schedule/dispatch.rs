//! Takes an input to where it belongs, and then lets everything move that can.

use shardwatch_watchdog::clock::Instant;

use super::slot::{Activity, Slot};
use super::state::{Round, Schedule};
use crate::protocol::{Effect, Input, Policy, Reply, SlotId};

impl Policy for Schedule<'_> {
    fn on(&mut self, now: Instant, input: Input) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::Begin | Input::Wake => self.has_changed = true,
            Input::Stop => {
                self.is_stopping = true;
                self.has_changed = true;
            }
            Input::Halt(reason) => self.halt(reason),
            Input::Reply(slot, reply) => {
                self.take_reply(slot, reply);
                self.advance(slot);
            }
            Input::Probed(order, answer) => self.take_probe_answer(order, answer),
        }
        loop {
            while std::mem::take(&mut self.has_changed) {
                for slot in 0..self.slots.len() {
                    self.advance(SlotId(slot));
                }
            }
            if !self.is_at_rest() || !self.next_round() {
                return std::mem::take(&mut self.effects);
            }
        }
    }
}

impl Schedule<'_> {
    fn take_reply(&mut self, slot: SlotId, reply: Reply) {
        match (std::mem::take(&mut self.slot(slot).activity), reply) {
            (activity, Reply::OomKill) => {
                self.slot(slot).activity = activity;
                self.slot(slot).saw_oom_kill = true;
            }
            (Activity::Serving(serving), reply) => self.follow_request(slot, serving, reply),
            (
                Activity::Investigating {
                    serving,
                    kind,
                    duration,
                },
                Reply::Evidence(evidence),
            ) => {
                self.take_evidence(slot, serving, kind, duration, evidence);
            }
            (_, Reply::Ended(leftovers)) => self.take_leftovers(slot, leftovers),
            (_, _) => unreachable!("each operation gets one of its own replies"),
        }
    }

    /// Takes an idle slot as far as it can go without waiting.
    fn advance(&mut self, slot: SlotId) {
        while matches!(self.slots[slot.0].activity, Activity::Idle) && self.step(slot) {}
    }

    /// Does the next thing for an idle slot, and says whether there was one. What its last process
    /// left to do comes before its job.
    fn step(&mut self, slot: SlotId) -> bool {
        let state = &self.slots[slot.0];
        if state
            .process
            .as_ref()
            .is_some_and(|process| process.is_spent)
        {
            self.dismiss(slot);
            true
        } else if state.process.is_none() && self.occupancy.doubts(slot) {
            self.probe_devices(slot, self.devices_of(slot));
            true
        } else if state.postponed.is_some() {
            self.try_again(slot)
        } else if state.job.is_some() {
            self.step_job(slot)
        } else {
            self.look_for_job(slot)
        }
    }

    /// Whether no slot has, or will get, anything to do in this round.
    fn is_at_rest(&self) -> bool {
        let is_empty = |slot: &Slot| {
            matches!(slot.activity, Activity::Idle) && slot.job.is_none() && slot.process.is_none()
        };
        (self.is_winding_up() || self.queue.is_finished()) && self.slots.iter().all(is_empty)
    }

    /// Moves on from a round that is at rest, and says whether there is more to do at once.
    fn next_round(&mut self) -> bool {
        let needs_proof = self.settings.proves_green && !self.is_winding_up();
        let goes_on = match self.round {
            Round::Over | Round::Probing { unanswered: 1.. } => return false,
            Round::Testing if needs_proof => {
                let unanswered = self.probe_devices_with_skips();
                self.round = Round::Probing { unanswered };
                return true;
            }
            Round::Testing => false,
            Round::Probing { .. } => needs_proof && self.plan_what_green_needs(),
        };
        if goes_on {
            self.has_changed = true;
            self.round = Round::Testing;
        } else {
            self.effects.push(Effect::Over);
            self.round = Round::Over;
        }
        true
    }
}
