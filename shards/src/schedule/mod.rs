//! Decides what runs where and when, and what comes of it.
//!
//! It has no clock, no processes and no files, so `simulator` can drive it through any lane.
//!
//! `Schedule` hands each input to a `Slot`, and moves the run from one round to the next. A slot
//! works with the `RunState`, whose parts each have a folder:
//!
//! | part | answers |
//! | --- | --- |
//! | `queue` | what is left to run |
//! | `placement` | whether that may start in this slot |
//! | `results` | what is red |
//! | `verify` | what a green verdict still needs |
//!
//! `controller` is the policy for the one process that has no slot.

mod controller;
mod placement;
mod queue;
mod results;
mod run_state;
mod settings;
#[cfg(test)]
mod simulator;
mod slot;
mod verify;

use shardwatch_watchdog::clock::Instant;

pub(crate) use self::controller::{
    ControllerEffect, ControllerEnd, ControllerPolicy, ControllerStatus,
};
pub(crate) use self::placement::RecordedRun;
pub(crate) use self::queue::{Assignment, borrow};
use self::run_state::RunState;
pub(crate) use self::settings::{Packing, RunPurpose, Settings};
use self::slot::Slot;
use crate::lane::config::Lane;
use crate::protocol::{Effect, Input, Policy, SlotId};

pub(crate) struct Schedule<'a> {
    run: RunState<'a>,
    slots: Vec<Slot>,
    round: Round,
}

/// After its tests, a run probes the devices that gave skips. If that or an exit check calls for
/// more tests, it goes round again.
#[derive(Clone, Copy, PartialEq)]
enum Round {
    Testing,
    Probing { unanswered: usize },
    Over,
}

impl<'a> Schedule<'a> {
    /// Runs `assignments` in order or, with `recorded`, each where and when an earlier run did.
    pub(crate) fn new(
        lane: &'a Lane,
        settings: Settings<'a>,
        assignments: Vec<Assignment>,
        recorded: Option<Vec<RecordedRun>>,
    ) -> Self {
        Self {
            slots: (0..settings.slots).map(SlotId).map(Slot::new).collect(),
            run: RunState::new(lane, settings, assignments, recorded),
            round: Round::Testing,
        }
    }

    /// Whether nothing has happened yet that keeps the lane from being green.
    pub(crate) fn is_green_so_far(&self) -> bool {
        self.run.is_green_so_far()
    }

    fn take_input(&mut self, input: Input) {
        let run = &mut self.run;
        match input {
            Input::Begin | Input::Wake => run.outbox.wake_slots(),
            Input::Stop => run.outbox.take_stop(),
            Input::Halt(reason) => run.outbox.halt(reason),
            Input::Measured(reading) => {
                let memory = &mut run.placement.memory;
                memory.take_reading(reading, &mut run.queue, run.outbox.now());
                if memory.is_packing() {
                    run.outbox.wake_slots();
                }
            }
            Input::Reply(slot, reply) => {
                self.slots[slot.0].take_reply(reply, run);
                self.advance(slot.0);
            }
            Input::Probed(order, answer) => {
                run.take_probe_answer(order, answer);
                match (order.slot, &mut self.round) {
                    (Some(slot), _) => self.slots[slot.0].take_probe_answer(run),
                    (None, Round::Probing { unanswered }) => *unanswered -= 1,
                    (None, _) => {}
                }
            }
        }
    }

    /// Takes a slot as far as it can go without waiting.
    fn advance(&mut self, slot: usize) {
        let (before, rest) = self.slots.split_at_mut(slot);
        let (own, after) = rest.split_first_mut().expect("the slot is one of ours");
        let now = self.run.outbox.now();
        let others_are_at_work = || {
            before
                .iter()
                .chain(&*after)
                .any(|other| other.is_at_work(now))
        };
        while own.step(&mut self.run, others_are_at_work) {}
    }

    /// Whether no slot has, or will get, anything to do in this round.
    fn is_at_rest(&self) -> bool {
        let has_no_work = self.run.outbox.is_winding_up() || self.run.queue.is_finished();
        has_no_work && self.slots.iter().all(Slot::is_empty)
    }

    /// Moves on from a round that is at rest, and says whether there is more to do at once.
    fn next_round(&mut self) -> bool {
        let run = &mut self.run;
        let verifies = run.settings.purpose == RunPurpose::Verdict && !run.outbox.is_winding_up();
        self.round = match self.round {
            Round::Over | Round::Probing { unanswered: 1.. } => return false,
            Round::Testing if verifies => Round::Probing {
                unanswered: run.probe_devices_with_skips(),
            },
            Round::Probing { .. } if verifies && run.plan_verification() => {
                run.outbox.wake_slots();
                Round::Testing
            }
            Round::Testing | Round::Probing { .. } => {
                run.outbox.push(Effect::Over);
                Round::Over
            }
        };
        true
    }
}

impl Policy for Schedule<'_> {
    fn on(&mut self, now: Instant, input: Input) -> Vec<Effect> {
        self.run.outbox.set_time(now);
        self.take_input(input);
        loop {
            while self.run.outbox.take_wake_up() {
                for slot in 0..self.slots.len() {
                    self.advance(slot);
                }
            }
            if !self.is_at_rest() || !self.next_round() {
                return self.run.outbox.take_effects();
            }
        }
    }
}
