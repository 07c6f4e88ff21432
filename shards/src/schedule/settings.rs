//! What a run is given besides its lane and its units.

use shardwatch_reports::timings::Timings;
use shardwatch_runners::{Pools, RequestSize, UnitId};
use shardwatch_watchdog::clock::Instant;

pub(crate) struct Settings<'a> {
    pub slots: usize,
    /// The ids of the usable devices. Without any, slots are not tied to devices.
    pub devices: &'a [String],
    /// How many other devices failed their first probe, though they should work.
    pub bad_devices: usize,
    pub jobs_per_device: usize,
    pub packing: Packing,
    /// The one slot is for all the ranks of a launcher, so its tests see every device.
    pub gives_every_device: bool,
    /// The instant from which the journal counts.
    pub origin: Instant,
    pub repeat: usize,
    pub fail_fast: bool,
    pub purpose: RunPurpose,
    /// Every unit of the lane, and whether to run those that the framework finds beyond them.
    pub lane_units: &'a [UnitId],
    pub takes_unplanned_units: bool,
    /// What stands for the unit in a result of the whole run.
    pub session_unit: &'a str,
    /// What earlier runs have measured.
    pub usual: &'a Timings,
    /// What the runner says that units' claims are served from.
    pub pools: Option<Pools>,
    pub request_size: RequestSize,
    /// A failing test makes its process exit with a failing status.
    pub failure_sets_exit_status: bool,
}

/// Whether only so many of the slots work as fit their devices' memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Packing {
    Off,
    WithinSlots,
    /// More than so many work only while the machine has room for them.
    WithinCores(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RunPurpose {
    Verdict,
    /// A bisection's trial or a diagnostic run. It goes on to the trouble that it seeks, whatever
    /// comes first, and verifies nothing afterwards.
    Trial,
}
