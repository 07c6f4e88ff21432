//! Works out how many workers a run has.

use shardwatch_gpu_probes::Management;

use crate::devices::Roster;
use crate::lane::config::{Devices, Jobs, Lane};
use crate::schedule::{Packing, RecordedRun};

pub(super) struct Width {
    pub slots: usize,
    pub jobs_per_device: usize,
    pub packing: Packing,
}

impl Width {
    /// A replay has the slots that were `recorded`.
    pub(super) fn of(lane: &Lane, devices: &Roster, recorded: Option<&[RecordedRun]>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if lane.wants_packing() && recorded.is_none() && why_not_packed(devices).is_none() {
            return Self::packed(lane, devices, cores);
        }
        let jobs_per_device = match lane.devices.as_ref().map(|table| table.jobs_per_device) {
            _ if devices.has_exclusive_device => 1,
            Some(Jobs::Count(count)) => count,
            Some(Jobs::Auto) => Devices::USUAL_JOBS,
            None => 1,
        };
        let slots = match recorded {
            Some(recorded) => recorded.iter().map(|run| run.slot + 1).max().unwrap_or(0),
            None => lane.slots(cores, devices.ids.len() * jobs_per_device),
        };
        Self {
            slots,
            jobs_per_device,
            packing: Packing::Off,
        }
    }

    fn packed(lane: &Lane, devices: &Roster, cores: usize) -> Self {
        let device_count = devices.ids.len().max(1);
        let most = device_count * Devices::MOST_PACKED;
        let slots = lane.workers.jobs.unwrap_or(most).min(most);
        Self {
            slots,
            jobs_per_device: slots.div_ceil(device_count).max(Devices::USUAL_JOBS),
            packing: match lane.workers.jobs {
                Some(_) => Packing::WithinSlots,
                None => Packing::WithinCores(cores),
            },
        }
    }
}

/// What keeps a lane from having as many workers as fit its devices' memory.
pub(super) fn why_not_packed(devices: &Roster) -> Option<&'static str> {
    if devices.has_exclusive_device {
        Some("a device serves one process at a time")
    } else if !devices.has_command_figures && !Management::is_installed() {
        Some("neither NVML nor a command probe tells of a device's memory")
    } else {
        None
    }
}
