//! Measures what each worker holds of its device's memory.

mod loads;
mod owners;
mod source;

use std::collections::HashMap;

use shardwatch_gpu_probes::DeviceState;
use shardwatch_reports::record::DeviceLoad;
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{ProcessId, is_alive, with_descendants};

use self::loads::Loads;
use self::owners::{Company, Owner, Owners, WorkerNumber};
pub(crate) use self::source::{Sample, Source};
use super::Roster;
use crate::protocol::{DeviceIndex, DeviceMemory, Holding, Reading, SlotId};

/// Turns samples into readings for a policy, and into records for a plot.
pub(crate) struct Gauge<'a> {
    roster: &'a Roster,
    /// The first device that a lane without devices can see, by its index or its UUID.
    first_visible: String,
    origin: Instant,
    /// In the order of starting.
    workers: Vec<Worker>,
    worker_count: WorkerNumber,
    last_departure: Instant,
    /// By the source's number for the device.
    devices: HashMap<usize, (Owners, Loads)>,
    has_seen_use: bool,
    has_large_bystander: bool,
}

struct Worker {
    number: WorkerNumber,
    slot: SlotId,
    top: Option<ProcessId>,
    devices: Vec<DeviceIndex>,
}

impl<'a> Gauge<'a> {
    /// `mask` is the value of `CUDA_VISIBLE_DEVICES` that the lane's tests inherit.
    pub(crate) fn new(roster: &'a Roster, mask: Option<String>, origin: Instant) -> Self {
        let mask = mask.unwrap_or_else(|| "0".into());
        Self {
            roster,
            first_visible: mask.split(',').next().unwrap_or_default().into(),
            origin,
            workers: Vec::new(),
            worker_count: 0,
            last_departure: Instant::default(),
            devices: HashMap::new(),
            has_seen_use: false,
            has_large_bystander: false,
        }
    }

    /// `top` is above all the worker's processes.
    pub(crate) fn add_worker(
        &mut self,
        slot: SlotId,
        top: Option<ProcessId>,
        devices: &[DeviceIndex],
    ) {
        self.worker_count += 1;
        self.workers.push(Worker {
            number: self.worker_count,
            slot,
            top,
            devices: devices.to_vec(),
        });
    }

    pub(crate) fn remove_worker(&mut self, slot: SlotId) {
        self.workers.retain(|worker| worker.slot != slot);
        self.last_departure = Instant::now();
    }

    /// Whether a process of the run that is no worker's has held over half of a device.
    pub(crate) fn has_seen_a_large_bystander(&self) -> bool {
        self.has_large_bystander
    }

    pub(crate) fn read(&mut self, sample: &Sample) -> (Reading, Vec<DeviceLoad>) {
        let mut reading = Reading {
            began: sample.began,
            ..Reading::default()
        };
        let mut loads = Vec::new();
        for device in (0..self.roster.ids.len().max(1)).map(DeviceIndex) {
            let Some(state) = self.state_of(device, &sample.states) else {
                reading.devices.push(None);
                continue;
            };
            let holdings = self.holdings_on(device, state, sample.began);
            let ours: u64 = holdings.iter().map(|(_, holding)| holding.bytes).sum();
            self.has_seen_use |= ours > 0;
            reading.holdings.extend(holdings);
            reading.devices.push(Some(DeviceMemory {
                total: state.total_bytes,
                foreign: state.used_bytes.saturating_sub(ours),
            }));
            loads.extend(self.load_of(device, state, sample.began));
        }
        (reading, loads)
    }

    /// A lane without devices is taken to be on one.
    fn state_of<'s>(
        &self,
        device: DeviceIndex,
        states: &'s [DeviceState],
    ) -> Option<&'s DeviceState> {
        let mut states = states.iter().filter(|state| state.total_bytes > 0);
        match self.roster.ids.is_empty() {
            true => states.find(|state| state.is_called(&self.first_visible)),
            false => states.find(|state| self.roster.is_state_of(device, state)),
        }
    }

    fn holdings_on(
        &mut self,
        device: DeviceIndex,
        state: &DeviceState,
        began: Instant,
    ) -> Vec<(SlotId, Holding)> {
        let has_devices = !self.roster.ids.is_empty();
        let is_there = |worker: &&Worker| !has_devices || worker.devices.contains(&device);
        let workers: Vec<_> = self.workers.iter().filter(is_there).collect();
        let company = Company {
            workers: &Vec::from_iter(workers.iter().map(|worker| worker.number)),
            owns_remainder: has_devices && self.last_departure <= began,
        };
        let (owners, _) = self.devices.entry(state.index).or_default();
        let holdings = owners.divide(state, &company, |id| owner_of(id, &self.workers));
        self.has_large_bystander |=
            owners.largest_of(state, Owner::Bystander) > state.total_bytes / 2;
        let slots = workers.iter().map(|worker| worker.slot);
        slots.zip(holdings).collect()
    }

    /// A lane that has nothing to do with a machine's GPU gets no plot of it.
    fn load_of(
        &mut self,
        device: DeviceIndex,
        state: &DeviceState,
        began: Instant,
    ) -> Option<DeviceLoad> {
        let id = match self.roster.ids.get(device.0) {
            Some(id) => id,
            None if self.has_seen_use => &self.first_visible,
            None => return None,
        };
        let (_, loads) = self.devices.entry(state.index).or_default();
        loads.take(DeviceLoad {
            at: began.since(self.origin).as_millis() as f64 / 1e3,
            device: id.clone(),
            used_bytes: state.used_bytes,
            total_bytes: state.total_bytes,
            busy_percent: state.busy_percent,
        })
    }
}

fn owner_of(id: u32, workers: &[Worker]) -> Owner {
    let process = ProcessId::numbered(id);
    if !is_alive(process) {
        return Owner::Hidden;
    }
    let has_it = |worker: &&Worker| {
        let top = worker.top;
        top.is_some_and(|top| with_descendants(top).contains(&process))
    };
    match workers.iter().find(has_it) {
        Some(worker) => Owner::Worker(worker.number),
        None if with_descendants(ProcessId::own()).contains(&process) => Owner::Bystander,
        None => Owner::Stranger,
    }
}
