//! Which slot is on which device, who may run beside whom, and which devices can be trusted.
//!
//! A lane without devices is one device that never fails.

use crate::protocol::{DeviceIndex, SlotId};
use crate::schedule::queue::Neighbours;

#[derive(Clone, Default)]
struct SlotState {
    device: Option<DeviceIndex>,
    earlier_device: Option<DeviceIndex>,
    /// The further devices that its lease has to itself.
    extras: Vec<DeviceIndex>,
    /// What its lease or its process tolerates, if it has either. An idle process still holds memory.
    occupant: Option<Neighbours>,
    /// Since its test started, another process has been on its device, or on any.
    shared_device: bool,
    shared_machine: bool,
    /// It has seen trouble that calls for a probe.
    doubts: bool,
}

impl SlotState {
    fn devices(&self) -> impl Iterator<Item = DeviceIndex> {
        self.device.into_iter().chain(self.extras.iter().copied())
    }

    fn has(&self, device: DeviceIndex) -> bool {
        self.devices().any(|own| own == device)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.devices().any(|device| other.has(device))
    }
}

/// What a slot may think of its device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DeviceState {
    Trusted,
    /// Another slot has a probe due or under way.
    Doubted,
    Retired,
}

pub(crate) struct Occupancy {
    /// By slot.
    slots: Vec<SlotState>,
    /// By device.
    retired: Vec<bool>,
    slots_per_device: usize,
    gives_every_device: bool,
}

impl Occupancy {
    pub(crate) fn new(
        slots: usize,
        devices: usize,
        slots_per_device: usize,
        gives_every_device: bool,
    ) -> Self {
        let mut occupancy = Self {
            slots: vec![SlotState::default(); slots],
            retired: vec![false; devices.max(1)],
            slots_per_device,
            gives_every_device,
        };
        for slot in (0..slots).map(SlotId) {
            occupancy.move_to_best_device(slot);
            occupancy.take_move(slot);
        }
        occupancy
    }

    /// Moves an empty slot to the least used device that has room, and says whether there was one.
    pub(crate) fn move_to_best_device(&mut self, slot: SlotId) -> bool {
        self.slots[slot.0].device = None;
        let load = |device: &DeviceIndex| {
            self.slots
                .iter()
                .filter(|place| place.device == Some(*device))
                .count()
        };
        let best = self
            .in_service()
            .min_by_key(load)
            .filter(|device| load(device) < self.slots_per_device);
        self.slots[slot.0].device = best;
        best.is_some()
    }

    /// If the slot is empty and on the `avoided` device, moves it to one that no slot has.
    pub(crate) fn move_away(&mut self, slot: SlotId, avoided: DeviceIndex) {
        let is_spare = |device: &DeviceIndex| self.slots.iter().all(|place| !place.has(*device));
        let spare = self.in_service().find(is_spare);
        if spare.is_some() && self.is_on(slot, avoided) && !self.is_occupied(slot) {
            self.slots[slot.0].device = spare;
        }
    }

    /// Whether the slot is on another device than when this was last asked.
    pub(crate) fn take_move(&mut self, slot: SlotId) -> bool {
        let place = &mut self.slots[slot.0];
        std::mem::replace(&mut place.earlier_device, place.device) != place.device
    }

    pub(crate) fn device_of(&self, slot: SlotId) -> Option<DeviceIndex> {
        self.slots[slot.0].device
    }

    pub(crate) fn slots_per_device(&self) -> usize {
        self.slots_per_device
    }

    /// The other slots on its device.
    pub(crate) fn neighbours_of(&self, slot: SlotId) -> impl Iterator<Item = SlotId> {
        let all = (0..self.slots.len()).map(SlotId);
        all.filter(move |other| *other != slot && self.device_of(*other) == self.device_of(slot))
    }

    fn is_on(&self, slot: SlotId, device: DeviceIndex) -> bool {
        self.slots[slot.0].device == Some(device)
    }

    /// The slots that are on some other device in service.
    pub(crate) fn slots_away_from(&self, avoided: DeviceIndex) -> impl Iterator<Item = SlotId> {
        let is_away = move |slot: &SlotId| {
            let device = self.slots[slot.0].device;
            device.is_some_and(|device| device != avoided && !self.is_retired(device))
        };
        (0..self.slots.len()).map(SlotId).filter(is_away)
    }

    fn in_service(&self) -> impl Iterator<Item = DeviceIndex> {
        (0..self.retired.len())
            .map(DeviceIndex)
            .filter(|device| !self.is_retired(*device))
    }

    fn others(&self, slot: SlotId) -> impl Iterator<Item = &SlotState> {
        self.slots[..slot.0].iter().chain(&self.slots[slot.0 + 1..])
    }

    pub(crate) fn devices_in_service(&self) -> usize {
        self.in_service().count()
    }

    /// The devices that the slot's tests can see.
    pub(crate) fn visible_devices(&self, slot: SlotId) -> Vec<DeviceIndex> {
        let place = &self.slots[slot.0];
        let mut devices: Vec<_> = place.devices().collect();
        devices.sort();
        if matches!(place.occupant, Some(Neighbours::None(_))) {
            devices.extend(self.in_service().filter(|device| !place.has(*device)));
        }
        devices
    }

    /// Whether the slot's lease was promised all the devices that there are.
    pub(crate) fn sees_every_device(&self, slot: SlotId) -> bool {
        match self.slots[slot.0].occupant {
            Some(Neighbours::None(_)) => true,
            Some(Neighbours::Any) => self.gives_every_device,
            Some(Neighbours::NoneOnItsDevices(_)) | None => false,
        }
    }

    pub(crate) fn device_state(&self, slot: SlotId) -> DeviceState {
        let place = &self.slots[slot.0];
        if place.device.is_none() || place.devices().any(|device| self.is_retired(device)) {
            DeviceState::Retired
        } else if self
            .others(slot)
            .any(|other| other.doubts && other.overlaps(place))
        {
            DeviceState::Doubted
        } else {
            DeviceState::Trusted
        }
    }

    pub(crate) fn is_used_by_others(&self, slot: SlotId, device: DeviceIndex) -> bool {
        self.others(slot)
            .any(|other| other.occupant.is_some() && other.has(device))
    }

    /// Whether a lease that tolerates `neighbours` could start on the slot, given what the others do.
    pub(crate) fn admits(&self, slot: SlotId, neighbours: Neighbours) -> bool {
        let gets_along =
            |other: &SlotState| match other.occupant.map(|theirs| theirs.max(neighbours)) {
                None | Some(Neighbours::Any) => true,
                Some(Neighbours::NoneOnItsDevices(_)) => !other.overlaps(&self.slots[slot.0]),
                Some(Neighbours::None(_)) => false,
            };
        self.others(slot).all(gets_along) && self.extras_for(slot, neighbours).is_some()
    }

    /// The further devices that such a lease would get, unless it must wait for them. One that needs
    /// more than there are gets none, since no wait would help.
    fn extras_for(&self, slot: SlotId, neighbours: Neighbours) -> Option<Vec<DeviceIndex>> {
        let wanted = match neighbours {
            Neighbours::NoneOnItsDevices(count) if count <= self.devices_in_service() => count - 1,
            Neighbours::Any if self.gives_every_device => {
                self.devices_in_service().saturating_sub(1)
            }
            _ => return Some(Vec::new()),
        };
        let own = self.slots[slot.0].device;
        let is_free =
            |device: &DeviceIndex| Some(*device) != own && !self.is_used_by_others(slot, *device);
        let mut free: Vec<_> = self.in_service().filter(is_free).collect();
        // The fewer slots a device has, the fewer have to wait.
        free.sort_by_key(|device| self.others(slot).filter(|other| other.has(*device)).count());
        free.get(..wanted).map(Vec::from)
    }

    pub(crate) fn occupy(&mut self, slot: SlotId, neighbours: Neighbours) {
        let device = self.slots[slot.0].device;
        for place in &mut self.slots {
            place.shared_machine = true;
            place.shared_device |= place.device == device;
        }
        self.slots[slot.0].extras = self.extras_for(slot, neighbours).unwrap_or_default();
        self.slots[slot.0].occupant = Some(neighbours);
        self.test_starts(slot);
    }

    /// Empties the slot, and says whether it was occupied.
    pub(crate) fn vacate(&mut self, slot: SlotId) -> bool {
        self.slots[slot.0].extras.clear();
        self.slots[slot.0].occupant.take().is_some()
    }

    pub(crate) fn is_occupied(&self, slot: SlotId) -> bool {
        self.slots[slot.0].occupant.is_some()
    }

    pub(crate) fn test_starts(&mut self, slot: SlotId) {
        let device = self.slots[slot.0].device;
        let occupied = || self.others(slot).filter(|other| other.occupant.is_some());
        let has_company = occupied().next().is_some();
        let has_neighbours = occupied().any(|other| other.device == device);
        self.slots[slot.0].shared_machine = has_company;
        self.slots[slot.0].shared_device = has_neighbours;
    }

    /// Whether another process has been on the slot's device since its test started.
    pub(crate) fn shared_device(&self, slot: SlotId) -> bool {
        self.slots[slot.0].shared_device
    }

    /// Whether another process has run on the machine since the slot's test started.
    pub(crate) fn shared_machine(&self, slot: SlotId) -> bool {
        self.slots[slot.0].shared_machine
    }

    pub(crate) fn doubts(&self, slot: SlotId) -> bool {
        self.slots[slot.0].doubts
    }

    pub(crate) fn set_doubts(&mut self, slot: SlotId, doubts: bool) {
        self.slots[slot.0].doubts = doubts;
    }

    /// Takes the device out of service, and says whether it was still in it.
    pub(crate) fn retire(&mut self, device: DeviceIndex) -> bool {
        !std::mem::replace(&mut self.retired[device.0], true)
    }

    pub(crate) fn is_retired(&self, device: DeviceIndex) -> bool {
        self.retired[device.0]
    }
}
