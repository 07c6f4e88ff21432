//! Stands in for the devices' memory. A process keeps the most that it has taken, as a caching
//! allocator does.

use super::process::Process;
use super::scenario::{DEVICE_BYTES, Scenario, Test};
use crate::protocol::{DeviceMemory, Holding, Reading, SlotId};

/// Has the slot's process take what `test` needs, and says whether there was room.
pub(super) fn allocate(
    scenario: &Scenario,
    processes: &mut [Option<Process>],
    slot: SlotId,
    test: &Test,
) -> bool {
    let own = processes[slot.0].as_ref().expect("it is in a test");
    let wanted = own.device_bytes.max(scenario.unit(&test.unit).device_bytes);
    let is_on_its_device = |other: &&Process| other.devices.first() == own.devices.first();
    let on_its_device = processes.iter().flatten().filter(is_on_its_device);
    let used: u64 = on_its_device.map(|process| process.device_bytes).sum();
    let has_room = used - own.device_bytes + wanted <= DEVICE_BYTES;
    if let Some(own) = processes[slot.0].as_mut().filter(|_| has_room) {
        own.device_bytes = wanted;
    }
    has_room
}

pub(super) fn reading(
    scenario: &Scenario,
    processes: &[Option<Process>],
    is_blind: bool,
) -> Reading {
    if is_blind {
        return Reading::default();
    }
    let device = DeviceMemory {
        total: DEVICE_BYTES,
        foreign: 0,
    };
    let holding = |(slot, process): (usize, &Option<Process>)| {
        let bytes = process.as_ref()?.device_bytes;
        Some((SlotId(slot), Holding::exactly(bytes)))
    };
    Reading {
        devices: vec![Some(device); scenario.device_deaths.len().max(1)],
        holdings: processes.iter().enumerate().filter_map(holding).collect(),
        ..Reading::default()
    }
}
