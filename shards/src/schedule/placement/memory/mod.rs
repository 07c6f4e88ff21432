//! Learns what each unit needs of a device's memory and, if the lane asks for that, runs as many
//! as fit.

mod needs;
mod processors;
mod room;
mod usage;

use std::cmp::Reverse;
use std::time::Duration;

use shardwatch_watchdog::clock::Instant;

use self::needs::{Needs, SMALL_PART};
use self::processors::Processors;
use self::room::{Claim, Demand, Room};
use self::usage::Usage;
use super::occupancy::Occupancy;
use crate::lane::config::Devices;
use crate::protocol::{DeviceIndex, DeviceMemory, Holding, Reading, SlotId};
use crate::schedule::queue::{Queue, UnitIndex};
use crate::schedule::settings::{Packing, Settings};

/// One part in this many of a device is left free.
const MARGIN_PART: u64 = 16;
/// How far down the line a gap's filler is looked for.
const LOOK_AHEAD: usize = 256;
/// A unit that takes so many times as long as a start-up gets a new worker in place of one that
/// holds much. Its own need can then be measured, at little cost.
const LONG_UNIT: u32 = 20;
/// Units are ranked in so many steps, so that a small change in a figure leaves the order alone.
const RANKS: f64 = 20.0;

pub(crate) struct Memory<'a> {
    /// By slot.
    usages: Vec<Usage>,
    /// By device. `None` before the first reading.
    devices: Option<Vec<Option<DeviceMemory>>>,
    needs: Needs<'a>,
    is_packing: bool,
    processors: Option<Processors>,
    /// By slot: since when its new process has been on its way to a first test.
    starting_since: Vec<Option<Instant>>,
    /// How long that has lately taken.
    start_up: Duration,
}

/// What a slot without a lease is to do, as far as memory goes.
pub(super) enum Choice {
    Take(UnitIndex),
    /// Its process is to go: what it holds is needed, or it has nothing to do that fits.
    MakeRoom,
    /// As many units run as should.
    Wait,
    NothingWaits,
}

impl<'a> Memory<'a> {
    pub(super) fn new(settings: &Settings<'a>) -> Self {
        Self {
            usages: vec![Usage::default(); settings.slots],
            devices: None,
            needs: Needs::new(settings.usual),
            is_packing: settings.packing != Packing::Off,
            processors: match settings.packing {
                Packing::WithinCores(cores) => Some(Processors::new(cores)),
                Packing::Off | Packing::WithinSlots => None,
            },
            starting_since: vec![None; settings.slots],
            start_up: Duration::ZERO,
        }
    }

    pub(crate) fn is_packing(&self) -> bool {
        self.is_packing
    }

    pub(crate) fn take_reading(&mut self, reading: Reading, queue: &mut Queue<'_>, now: Instant) {
        let mut by_slot: Vec<Option<Holding>> = vec![None; self.usages.len()];
        for (slot, holding) in reading.holdings {
            by_slot[slot.0] = Some(holding.max(by_slot[slot.0].unwrap_or_default()));
        }
        for (usage, holding) in self.usages.iter_mut().zip(by_slot) {
            if let Some(holding) = holding {
                usage.take_reading(holding, reading.began);
            }
        }
        if let (Some(processors), Some(has_room)) = (&mut self.processors, reading.has_headroom) {
            processors.take_look(has_room, now);
        }
        let is_first = self.devices.replace(reading.devices).is_none();
        if is_first && self.is_packing {
            self.put_long_and_large_first(queue);
        }
    }

    /// Ranks a unit by its share of a device or of the shortest possible run, whichever is larger.
    fn put_long_and_large_first(&self, queue: &mut Queue<'_>) {
        let devices = self.devices.iter().flatten().flatten();
        let totals: Vec<_> = devices.map(|device| device.total).collect();
        let Some(&largest) = totals.iter().max() else {
            return;
        };
        let guess = self.needs.guess(&[], largest);
        let size_of = |unit, queue: &Queue<'_>| {
            let Demand { bytes, duration } = self.demand(unit, guess, queue);
            let share = (bytes as f64 / largest as f64).min(1.0);
            (share, duration.unwrap_or_default().as_secs_f64())
        };
        let least_share = totals.len() as f64 / self.usages.len() as f64;
        let work = queue.ready().map(|unit| size_of(unit, queue));
        let work = work.map(|(share, seconds)| share.max(least_share) * seconds);
        let shortest_run = work.sum::<f64>() / totals.len() as f64;
        queue.sort_ready(|unit, queue| {
            let (share, seconds) = size_of(unit, queue);
            Reverse((share.max(seconds / shortest_run) * RANKS) as u64)
        });
    }

    fn demand(&self, unit: UnitIndex, guess: u64, queue: &Queue<'_>) -> Demand {
        Demand {
            bytes: self.needs.figure(unit, queue).unwrap_or(guess),
            duration: self.needs.duration(unit, queue),
        }
    }

    fn device_of(&self, slot: SlotId, occupancy: &Occupancy) -> Option<DeviceMemory> {
        let device = occupancy.device_of(slot)?;
        *self.devices.as_ref()?.get(device.0)?
    }

    /// Whether the unit would fit the device if no other worker were on it, as far as is known.
    pub(super) fn could_hold(
        &self,
        device: DeviceIndex,
        unit: UnitIndex,
        queue: &Queue<'_>,
    ) -> bool {
        let devices = self.devices.as_ref().filter(|_| self.is_packing);
        let memory = devices.and_then(|devices| *devices.get(device.0)?);
        memory.is_none_or(|memory| {
            let need = self.needs.figure(unit, queue).unwrap_or(0);
            need <= memory.total.saturating_sub(memory.foreign)
        })
    }

    fn guess(&self, budget: u64, queue: &Queue<'_>, now: Instant) -> u64 {
        let works = self.usages.iter().filter_map(|usage| usage.work.as_ref());
        let unmeasured = works.filter(|work| self.needs.figure(work.unit, queue).is_none());
        let shown: Vec<_> = unmeasured
            .filter_map(|work| work.need_so_far(now))
            .collect();
        self.needs.guess(&shown, budget)
    }

    /// Chooses among the units in `line`, each of which the slot could otherwise take.
    pub(super) fn choose(
        &self,
        slot: SlotId,
        line: impl Iterator<Item = UnitIndex>,
        occupancy: &Occupancy,
        queue: &Queue<'_>,
        now: Instant,
    ) -> Choice {
        let mut line = line.take(LOOK_AHEAD).peekable();
        let Some(&first) = line.peek() else {
            return Choice::NothingWaits;
        };
        if !self.is_packing {
            return Choice::Take(first);
        }
        if self.devices.is_none() || !self.has_a_core_for(slot, occupancy, now) {
            return Choice::Wait;
        }
        let neighbours = occupancy.neighbours_of(slot);
        let neighbours = neighbours.map(|other| &self.usages[other.0]);
        let Some(device) = self.device_of(slot, occupancy) else {
            let running = neighbours.filter(|usage| usage.work.is_some()).count();
            return match running < Devices::USUAL_JOBS {
                true => Choice::Take(first),
                false => Choice::Wait,
            };
        };
        let budget = (device.total - device.total / MARGIN_PART).saturating_sub(device.foreign);
        let guess = self.guess(budget, queue, now);
        let claims = neighbours.map(|usage| self.claim_of(usage, guess, queue, now));
        let room = Room::new(budget, claims.collect(), now);
        let demands = line.map(|unit| (unit, self.demand(unit, guess, queue)));
        let Some(unit) = room.choose(demands) else {
            return Choice::MakeRoom;
        };
        let held = self.usages[slot.0].may_hold();
        let is_in_the_way = match self.needs.figure(unit, queue) {
            // Beneath so much, the unit's own need would not show.
            None if held > device.total / SMALL_PART => true,
            _ if held <= budget / occupancy.slots_per_device() as u64 => false,
            _ => self.is_worth_replacing(held, self.demand(unit, guess, queue), queue),
        };
        match held > 0 && (is_in_the_way || !room.fits(held)) {
            true => Choice::MakeRoom,
            false => Choice::Take(unit),
        }
    }

    fn has_a_core_for(&self, slot: SlotId, occupancy: &Occupancy, now: Instant) -> bool {
        self.processors.as_ref().is_none_or(|processors| {
            let running = self.usages.iter().filter(|usage| usage.work.is_some());
            processors.admit(running.count(), occupancy.is_occupied(slot), now)
        })
    }

    fn claim_of(&self, usage: &Usage, guess: u64, queue: &Queue<'_>, now: Instant) -> Claim {
        let mut claim = Claim {
            bytes: usage.may_hold(),
            until: now,
        };
        if let Some(work) = &usage.work {
            let demand = self.demand(work.unit, guess, queue);
            claim.bytes = claim.bytes.max(demand.bytes);
            claim.until = now.max(work.taken_at + demand.duration.unwrap_or_default());
        }
        claim
    }

    /// Whether a worker that has `held` cached had better go before the `next` unit.
    fn is_worth_replacing(&self, held: u64, next: Demand, queue: &Queue<'_>) -> bool {
        let waiting = queue.ready().take(LOOK_AHEAD);
        let durations = waiting.map(|unit| self.needs.duration(unit, queue));
        let work_left: Duration = durations.map(|time| time.unwrap_or(self.start_up)).sum();
        let wastes_memory = held / 2 >= next.bytes && work_left >= self.start_up;
        wastes_memory || next.duration > Some(self.start_up * LONG_UNIT)
    }

    /// The slot takes a lease. `is_new` says that it has no process.
    pub(super) fn take_unit(&mut self, slot: SlotId, unit: UnitIndex, is_new: bool, now: Instant) {
        self.usages[slot.0].take_unit(unit, now);
        self.starting_since[slot.0] = is_new.then_some(now);
        if let Some(processors) = self.processors.as_mut().filter(|_| is_new) {
            processors.take_start();
        }
    }

    /// The slot's process has left its last unit, and turns to this one.
    pub(crate) fn begin(&mut self, slot: SlotId, now: Instant) {
        self.usages[slot.0].begin(now);
    }

    pub(crate) fn test_starts(&mut self, slot: SlotId, now: Instant) {
        if let Some(since) = self.starting_since[slot.0].take() {
            self.start_up = now.since(since);
        }
    }

    pub(crate) fn lose_process(&mut self, slot: SlotId) {
        self.usages[slot.0].lose_process();
    }

    /// The slot puts its unit down. Returns the figure to keep for that unit, if any.
    pub(super) fn leave(
        &mut self,
        slot: SlotId,
        occupancy: &Occupancy,
        queue: &Queue<'_>,
        now: Instant,
    ) -> Option<u64> {
        let usage = &mut self.usages[slot.0];
        let work = usage.work.take()?;
        usage.may_have_kept(self.needs.figure(work.unit, queue).unwrap_or(0), now);
        let total = self.device_of(slot, occupancy)?.total;
        self.needs
            .take_peak(work.unit, work.peak(now), total, queue)
    }
}
