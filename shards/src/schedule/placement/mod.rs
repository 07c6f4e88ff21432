//! Says whether a unit may start in a slot: given the slot's devices and neighbours, their memory, the
//! resources that the unit claims, its tests' groups and, in a replay, where it ran before.

mod groups;
mod memory;
mod occupancy;
mod replay;
mod resources;

use shardwatch_runners::{Pools, Subject};
use shardwatch_watchdog::clock::Instant;

use self::groups::Groups;
use self::memory::{Choice, Memory};
pub(super) use self::occupancy::{DeviceState, Occupancy};
pub(crate) use self::replay::RecordedRun;
use self::replay::{Replay, Turn};
pub(super) use self::resources::Grants;
use self::resources::Resources;
use super::queue::{BatchOptions, Neighbours, Queue, UnitIndex};
use super::settings::Settings;
use crate::protocol::{DeviceIndex, SlotId};

pub(super) struct Placement<'a> {
    pub occupancy: Occupancy,
    pub memory: Memory<'a>,
    /// Empty in a lane without devices.
    device_ids: &'a [String],
    resources: Resources,
    groups: Groups,
    replay: Option<Replay>,
    /// A slot may join a batch that another is on.
    shares_batches: bool,
    /// By slot: the unit that its process has been told is next.
    promises: Vec<Option<UnitIndex>>,
}

/// What a slot with no lease is to do.
pub(super) enum Next {
    Take(UnitIndex),
    /// Its warm process may be of use later, perhaps at this time.
    WaitWithProcess(Option<Instant>),
    /// Its process would only hold device memory.
    WaitEmpty,
}

impl<'a> Placement<'a> {
    pub(super) fn new(
        settings: &Settings<'a>,
        splits_files: bool,
        recorded: Option<Vec<RecordedRun>>,
    ) -> Self {
        let Settings { slots, devices, .. } = *settings;
        let slots_per_device = if devices.is_empty() || recorded.is_some() {
            slots
        } else {
            settings.jobs_per_device
        };
        Self {
            occupancy: Occupancy::new(
                slots,
                devices.len(),
                slots_per_device,
                settings.gives_every_device,
            ),
            memory: Memory::new(settings),
            device_ids: devices,
            resources: Resources::new(settings.pools.clone(), slots, slots_per_device, devices),
            groups: Groups::default(),
            shares_batches: splits_files && recorded.is_none(),
            replay: recorded.map(Replay::new),
            promises: vec![None; slots],
        }
    }

    pub(super) fn has_devices(&self) -> bool {
        !self.device_ids.is_empty()
    }

    /// The devices that the slot's tests can see. In a lane without devices, none.
    pub(super) fn devices_of(&self, slot: SlotId) -> Vec<DeviceIndex> {
        if !self.has_devices() {
            return Vec::new();
        }
        self.occupancy.visible_devices(slot)
    }

    /// The device that the slot's tests can see, unless they see none or several.
    pub(super) fn only_device_of(&self, slot: SlotId) -> Option<DeviceIndex> {
        let [device] = self.devices_of(slot)[..] else {
            return None;
        };
        Some(device)
    }

    pub(super) fn device_id(&self, device: DeviceIndex) -> &'a str {
        &self.device_ids[device.0]
    }

    fn device_ids_of(&self, slot: SlotId) -> Vec<&'a str> {
        let devices = self.devices_of(slot).into_iter();
        devices.map(|device| self.device_id(device)).collect()
    }

    /// The ids of the slot's devices, for the journal.
    pub(super) fn device_label(&self, slot: SlotId) -> Option<String> {
        let ids = self.device_ids_of(slot);
        (!ids.is_empty()).then(|| ids.join(","))
    }

    /// Keeps new tests off the slot's device until its process has gone and it has been probed.
    pub(super) fn doubt_device(&mut self, slot: SlotId) {
        self.occupancy.set_doubts(slot, self.has_devices());
    }

    pub(super) fn set_pools(&mut self, pools: Pools) {
        self.resources.set_pools(pools);
    }

    /// Frees what a slot with no lease and no process has kept. Says whether there was anything.
    pub(super) fn vacate(&mut self, slot: SlotId) -> bool {
        self.memory.lose_process(slot);
        let was_occupied = self.occupancy.vacate(slot);
        let had_groups = self.groups.release(slot);
        self.break_promise(slot) || was_occupied || had_groups
    }

    /// Chooses for a slot with no lease. A unit that it is to take has left the queue's lines.
    pub(super) fn next_for(&mut self, slot: SlotId, queue: &mut Queue<'_>, now: Instant) -> Next {
        let occupancy = &mut self.occupancy;
        if occupancy.device_state(slot) == DeviceState::Retired
            && (occupancy.is_occupied(slot) || !occupancy.move_to_best_device(slot))
        {
            return Next::WaitEmpty;
        }
        if occupancy.device_state(slot) == DeviceState::Doubted
            || !occupancy.admits(slot, Neighbours::Any)
        {
            return Next::WaitWithProcess(None);
        }
        if self.is_next_for_several_devices(queue)
            && let Some(unit) = self.next_solitary(slot, queue)
        {
            return Next::Take(unit);
        }
        let turn = self
            .replay
            .as_mut()
            .map(|replay| replay.turn(slot, queue, now));
        let unit = match turn {
            Some(Turn::Now(unit)) if self.awaits_resources(slot, queue, unit) => {
                return Next::WaitWithProcess(None);
            }
            Some(Turn::Now(unit)) => queue.take_ready(unit),
            Some(Turn::Later(time)) => return Next::WaitWithProcess(time),
            // What runs alone came last in the earlier run too.
            Some(Turn::Never) if queue.ready().next().is_some() => return Next::WaitEmpty,
            Some(Turn::Never) => None,
            None => match self.next_ready(slot, queue, now) {
                Choice::Take(unit) => queue.take_ready(unit).or(Some(unit)),
                Choice::MakeRoom => return Next::WaitEmpty,
                Choice::Wait => return Next::WaitWithProcess(None),
                Choice::NothingWaits => None,
            },
        };
        let may_be_needed = self.shares_batches || self.groups.belong_to(slot);
        match unit.or_else(|| self.next_solitary(slot, queue)) {
            Some(unit) => Next::Take(unit),
            None if may_be_needed && queue.first_solitary().is_none() => {
                Next::WaitWithProcess(None)
            }
            None => Next::WaitEmpty,
        }
    }

    /// A unit that tolerates neighbours: one that no slot is on, or else one that can be shared.
    fn next_ready(&self, slot: SlotId, queue: &Queue<'_>, now: Instant) -> Choice {
        let suits = |unit| self.suits(slot, queue, unit);
        let choose = |line: &mut dyn Iterator<Item = UnitIndex>| {
            self.memory.choose(slot, line, &self.occupancy, queue, now)
        };
        let is_ready = |unit: &UnitIndex| queue.ready().any(|ready| ready == *unit);
        if let Some(promised) = self.promises[slot.0].filter(is_ready) {
            return choose(&mut std::iter::once(promised));
        }
        match choose(&mut queue.ready().filter(|unit| suits(*unit))) {
            Choice::NothingWaits if self.shares_batches => {
                choose(&mut queue.longest_shareable(suits).into_iter())
            }
            choice => choice,
        }
    }

    fn suits(&self, slot: SlotId, queue: &Queue<'_>, unit: UnitIndex) -> bool {
        let is_promised = self.promises.contains(&Some(unit));
        (!is_promised || self.promises[slot.0] == Some(unit))
            && self.groups.have_work_for(slot, queue, unit)
            && !self.awaits_resources(slot, queue, unit)
            && !self.is_better_elsewhere(slot, queue, unit)
    }

    /// Whether another slot can take the unit to a better device: one with room for it, or else
    /// one that its retry does not avoid.
    fn is_better_elsewhere(&self, slot: SlotId, queue: &Queue<'_>, unit: UnitIndex) -> bool {
        let Some(own) = self.occupancy.device_of(slot) else {
            return false;
        };
        let avoided = queue.batch(unit).options.avoided;
        let merit = |device| {
            let has_room = self.memory.could_hold(device, unit, queue);
            (has_room, Some(device) != avoided)
        };
        let own_merit = merit(own);
        let is_better = |other: SlotId| {
            let device = self.occupancy.device_of(other);
            device.is_some_and(|device| merit(device) > own_merit)
                && self.groups.have_work_for(other, queue, unit)
        };
        own_merit != (true, true)
            && self.replay.is_none()
            && self.occupancy.slots_away_from(own).any(is_better)
    }

    /// A batch for several devices starts whenever they are free, as they are when a run begins.
    fn is_next_for_several_devices(&self, queue: &Queue<'_>) -> bool {
        let next = queue.first_solitary();
        let neighbours = next.map(|unit| queue.batch(unit).options.neighbours);
        self.replay.is_none() && matches!(neighbours, Some(Neighbours::NoneOnItsDevices(2..)))
    }

    /// A unit that must have its devices or the machine to itself, if it can start now. No device is
    /// emptied for one while there is other work, so most of them go last.
    fn next_solitary(&self, slot: SlotId, queue: &mut Queue<'_>) -> Option<UnitIndex> {
        let unit = queue.first_solitary()?;
        let can_start = !self.occupancy.is_occupied(slot)
            && self
                .occupancy
                .admits(slot, queue.batch(unit).options.neighbours)
            && self.suits(slot, queue, unit);
        can_start.then(|| queue.take_first_solitary())?
    }

    /// Whether other slots have something that the unit claims.
    fn awaits_resources(&self, slot: SlotId, queue: &Queue<'_>, unit: UnitIndex) -> bool {
        queue.unit(unit).dependencies().is_some_and(|dependencies| {
            self.resources
                .must_wait(&dependencies.claims, &self.device_ids_of(slot))
        })
    }

    /// Gives the slot its devices and what the unit claims. The error says why the unit cannot run.
    pub(super) fn occupy(
        &mut self,
        slot: SlotId,
        queue: &Queue<'_>,
        unit: UnitIndex,
        now: Instant,
    ) -> Result<Grants, String> {
        let BatchOptions {
            neighbours,
            avoided,
            is_suspect,
            ..
        } = queue.batch(unit).options;
        self.break_promise(slot);
        if let Some(device) = avoided.filter(|_| neighbours.devices_needed() == 1) {
            self.occupancy.move_away(slot, device);
        }
        // Another run may have taken a device that this one was not using.
        if self.occupancy.take_move(slot) {
            self.doubt_device(slot);
        }
        let is_new = !self.occupancy.is_occupied(slot);
        self.memory.take_unit(slot, unit, is_new, now);
        self.occupancy.occupy(slot, neighbours);
        if is_suspect && avoided.is_some_and(|device| self.occupancy.is_retired(device)) {
            return Err("its device has not survived it, so it is not tried on another".into());
        }
        let needed = neighbours.devices_needed();
        let usable = self.occupancy.devices_in_service();
        // In a lane that runs without any device, it is for the test to skip.
        if needed > usable && self.has_devices() {
            return Err(format!(
                "it needs {needed} devices, and the lane has {usable}"
            ));
        }
        let Some(dependencies) = queue.unit(unit).dependencies() else {
            return Ok(Grants::new());
        };
        let visible = self.device_ids_of(slot);
        self.resources
            .take(slot, &dependencies.claims, &visible)
            .ok_or_else(|| "it claims more resources than there are".into())
    }

    pub(super) fn test_starts(&mut self, slot: SlotId, now: Instant) {
        self.occupancy.test_starts(slot);
        self.memory.test_starts(slot, now);
    }

    /// The slot puts its unit down. Returns the device memory that this needs, if that is known and
    /// worth keeping.
    pub(super) fn leave(&mut self, slot: SlotId, queue: &Queue<'_>, now: Instant) -> Option<u64> {
        let figure = self.memory.leave(slot, &self.occupancy, queue, now)?;
        (figure > 0 || self.has_devices() || self.memory.is_packing()).then_some(figure)
    }

    pub(super) fn release_resources(&mut self, slot: SlotId) {
        self.resources.release(slot);
    }

    /// The position of the first waiting test of the unit's current batch that `slot` may run.
    pub(super) fn first_test_for(
        &self,
        slot: SlotId,
        queue: &Queue<'_>,
        unit: UnitIndex,
    ) -> Option<usize> {
        self.groups.first_for(slot, queue, unit)
    }

    /// Takes that test out of the batch. From now on its group belongs to the slot.
    pub(super) fn take_test(
        &mut self,
        slot: SlotId,
        queue: &mut Queue<'_>,
        unit: UnitIndex,
    ) -> Option<Subject> {
        let position = self.first_test_for(slot, queue, unit)?;
        let test = queue.batch_mut(unit).tests.remove(position)?;
        // A replay keeps each unit in its recorded slot.
        if let Some(group) = queue.unit(unit).group_of(&test)
            && self.replay.is_none()
        {
            self.groups.give(group, slot);
        }
        Some(test)
    }

    /// In a replay, units share a process only if this is equal.
    pub(super) fn recorded_process(&self, unit: UnitIndex) -> u64 {
        self.replay
            .as_ref()
            .map_or(0, |replay| replay.process_of(unit))
    }

    /// A unit that can follow `current` in the slot's process. No other slot will take it meanwhile.
    pub(super) fn promise_next_unit(
        &mut self,
        slot: SlotId,
        queue: &Queue<'_>,
        current: UnitIndex,
        options: BatchOptions,
    ) -> Option<UnitIndex> {
        let can_follow = |unit: &UnitIndex| {
            let theirs = queue.batch(*unit).options;
            theirs.env == options.env
                && !theirs.need_own_process()
                && self.recorded_process(*unit) == self.recorded_process(current)
                && self.suits(slot, queue, *unit)
        };
        self.promises[slot.0] = queue.ready().find(can_follow);
        self.promises[slot.0]
    }

    /// Says whether the slot had been promised a unit.
    pub(super) fn break_promise(&mut self, slot: SlotId) -> bool {
        self.promises[slot.0].take().is_some()
    }
}
