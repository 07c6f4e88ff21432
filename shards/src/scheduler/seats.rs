//! Which slot is on which device, who has company, and which devices can be trusted.
//!
//! A lane without devices is one device that never fails.

use super::queue::Neighbours;

#[derive(Clone, Copy, Default)]
struct Seat {
    device: Option<usize>,
    /// It has a job or a process. An idle process still holds device memory.
    occupied: Option<Neighbours>,
    /// Another process has shared its device since its test started.
    crowded: bool,
    /// Another process has run, on any device, since its test started.
    accompanied: bool,
    /// It has seen trouble that calls for a probe.
    doubts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Trusted,
    /// A probe is due or under way.
    Doubted,
    Retired,
}

pub(super) struct Seats {
    seats: Vec<Seat>,
    retired: Vec<bool>,
    per_device: usize,
}

impl Seats {
    pub(super) fn new(slots: usize, devices: usize, per_device: usize) -> Self {
        let mut seats = Self {
            seats: vec![Seat::default(); slots],
            retired: vec![false; devices.max(1)],
            per_device,
        };
        (0..slots).for_each(|slot| _ = seats.reseat(slot));
        seats
    }

    /// Moves an empty slot to the least used device that has room, and says whether there was one.
    pub(super) fn reseat(&mut self, slot: usize) -> bool {
        self.seats[slot].device = None;
        let loads = self.in_service().map(|device| {
            (
                self.seats
                    .iter()
                    .filter(|seat| seat.device == Some(device))
                    .count(),
                device,
            )
        });
        self.seats[slot].device = loads
            .min()
            .filter(|(load, _)| *load < self.per_device)
            .map(|(_, device)| device);
        self.seats[slot].device.is_some()
    }

    fn in_service(&self) -> impl Iterator<Item = usize> {
        (0..self.retired.len()).filter(|&device| !self.retired[device])
    }

    /// The devices that the slot's tests can see, its own first.
    pub(super) fn devices(&self, slot: usize) -> Vec<usize> {
        let seat = self.seats[slot];
        let others = self.in_service().filter(|&device| {
            seat.occupied == Some(Neighbours::Alone) && Some(device) != seat.device
        });
        seat.device.into_iter().chain(others).collect()
    }

    fn others(&self, slot: usize) -> impl Iterator<Item = &Seat> {
        self.seats
            .iter()
            .enumerate()
            .filter(move |(index, _)| *index != slot)
            .map(|(_, seat)| seat)
    }

    pub(super) fn standing(&self, slot: usize) -> Standing {
        match self.seats[slot]
            .device
            .filter(|&device| !self.retired[device])
        {
            None => Standing::Retired,
            device
                if self
                    .others(slot)
                    .any(|seat| seat.doubts && seat.device == device) =>
            {
                Standing::Doubted
            }
            _ => Standing::Trusted,
        }
    }

    /// Whether a job that keeps `company` could start on the slot, given what the others are doing.
    pub(super) fn admits(&self, slot: usize, company: Neighbours) -> bool {
        self.others(slot).all(|other| {
            match other
                .occupied
                .map(|theirs| if theirs > company { theirs } else { company })
            {
                None | Some(Neighbours::Any) => true,
                Some(Neighbours::DeviceToItself) => other.device != self.seats[slot].device,
                Some(Neighbours::Alone) => false,
            }
        })
    }

    pub(super) fn occupy(&mut self, slot: usize, company: Neighbours) {
        let device = self.seats[slot].device;
        self.seats
            .iter_mut()
            .filter(|seat| seat.device == device)
            .for_each(|seat| seat.crowded = true);
        self.seats
            .iter_mut()
            .for_each(|seat| seat.accompanied = true);
        self.seats[slot].occupied = Some(company);
        self.test_starts(slot);
    }

    pub(super) fn vacate(&mut self, slot: usize) {
        self.seats[slot].occupied = None;
    }

    pub(super) fn is_occupied(&self, slot: usize) -> bool {
        self.seats[slot].occupied.is_some()
    }

    pub(super) fn test_starts(&mut self, slot: usize) {
        let device = self.seats[slot].device;
        let crowded = self
            .others(slot)
            .any(|seat| seat.device == device && seat.occupied.is_some());
        let accompanied = self.others(slot).any(|seat| seat.occupied.is_some());
        self.seats[slot].crowded = crowded;
        self.seats[slot].accompanied = accompanied;
    }

    pub(super) fn had_company(&self, slot: usize) -> bool {
        self.seats[slot].accompanied
    }

    pub(super) fn had_neighbours(&self, slot: usize) -> bool {
        self.seats[slot].crowded
    }

    pub(super) fn doubts(&mut self, slot: usize) -> &mut bool {
        &mut self.seats[slot].doubts
    }

    /// Says whether the device was still in service.
    pub(super) fn retire(&mut self, device: usize) -> bool {
        !std::mem::replace(&mut self.retired[device], true)
    }

    pub(super) fn is_retired(&self, device: usize) -> bool {
        self.retired[device]
    }

    pub(super) fn none_left(&self) -> bool {
        self.in_service().next().is_none()
    }
}
