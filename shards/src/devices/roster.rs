//! The devices that a run has been given, and how each is probed again.

use std::cell::RefCell;
use std::rc::Rc;

use shardwatch_gpu_probes::{Api, Device, DeviceState, Failure, Health};

use super::child::{Prober, Proof};
use super::finding::Finding;
use super::lock::{DeviceLock, Holder};
use super::recovery::is_busy_or_full;
use super::visibility;
use crate::lane::config::{Lane, Probe};
use crate::protocol::{DeviceIndex, ProbeOrder, ProbePassed};

#[derive(Clone, Default)]
pub(crate) struct Roster {
    /// As the reports name them. Without any, slots are not tied to devices.
    pub ids: Vec<String>,
    /// How many others are there and should work, but do not.
    pub bad_count: usize,
    /// Some serve only one process at a time.
    pub has_exclusive_device: bool,
    /// A Vulkan device's id is its index, which shifts when another device vanishes.
    current_ids: RefCell<Vec<String>>,
    uuids: Vec<Option<String>>,
    management_ids: Vec<Option<String>>,
    /// A command probe prints their memory figures.
    pub has_command_figures: bool,
    locks: Vec<Option<Rc<DeviceLock>>>,
}

impl Roster {
    /// Takes a healthy device in, with the lock that the run holds on it.
    pub(super) fn add(&mut self, finding: &Finding, lock: Option<DeviceLock>) {
        if let (Health::Healthy, Some(id)) = (finding.health, &finding.id) {
            let device = finding.device.clone().unwrap_or_default();
            self.ids.push(id.clone());
            self.current_ids.get_mut().push(id.clone());
            self.has_exclusive_device |= device.is_exclusive;
            self.has_command_figures |= finding.free_by_command.is_some();
            self.uuids.push(device.uuid);
            self.management_ids.push(device.management_id);
            self.locks.push(lock.map(Rc::new));
        } else if !matches!(finding.health, Health::Absent | Health::Refused) {
            self.bad_count += 1;
        }
    }

    /// Lets other runs have all but the first `count` devices. A probe takes one back, if it can.
    pub(crate) fn keep_only(&self, count: usize) {
        for lock in self.locks.iter().skip(count).flatten() {
            lock.release();
        }
    }

    /// Whether a sample's `state` is that of `device`.
    pub(super) fn is_state_of(&self, device: DeviceIndex, state: &DeviceState) -> bool {
        let id = &self.ids[device.0];
        match (&self.management_ids[device.0], &self.uuids[device.0]) {
            _ if self.has_command_figures => state.index == device.0,
            // NVML tells of the whole GPU, of which such a device has only a part.
            _ if id.starts_with("MIG-") => false,
            (Some(uuid), _) => state.is_called(uuid),
            (None, Some(digits)) => state.uuid.replace('-', "").ends_with(digits),
            (None, None) => state.is_called(id),
        }
    }

    /// What tells a process that these `devices` are its own.
    pub(crate) fn env(&self, lane: &Lane, devices: &[DeviceIndex]) -> Vec<(String, String)> {
        let ids: Vec<_> = devices
            .iter()
            .map(|device| self.current_id(*device))
            .collect();
        let uuids: Vec<_> = devices
            .iter()
            .filter_map(|device| self.uuids[device.0].clone())
            .collect();
        let mut env = visibility::device_env(lane, &ids);
        if !uuids.is_empty() {
            env.push(("SHARDWATCH_DEVICE_UUID".into(), uuids.join(",")));
        }
        env
    }

    /// What NVML calls these `devices`, as far as that is known.
    pub(crate) fn management_ids(&self, devices: &[DeviceIndex]) -> Vec<String> {
        let known = |device: &DeviceIndex| self.management_ids[device.0].clone();
        devices.iter().filter_map(known).collect()
    }

    fn current_id(&self, device: DeviceIndex) -> String {
        self.current_ids.borrow()[device.0].clone()
    }

    /// Probes a device that was healthy, and waits for it if its trouble may pass.
    pub(crate) async fn probe_again(
        &self,
        prober: Prober<'_>,
        order: ProbeOrder,
    ) -> Result<ProbePassed, Failure> {
        self.take_back(order.device)?;
        let is_command = matches!(prober.settings.probe, Probe::Command(_));
        let attempt = async || {
            let proof = self.prove_same_device(prober, order.device).await?;
            // A dead process's memory comes back late.
            if !order.has_neighbours {
                prober.check_free_memory(&proof)?;
            }
            Ok(())
        };
        let mut proof = ProbePassed::AtOnce;
        let may_pass = |failure: &Failure| {
            if failure.health == Health::OutOfMemory && order.has_neighbours {
                return false;
            }
            proof = ProbePassed::AfterRecovery;
            // A command cannot say whether its device is only busy.
            is_busy_or_full(failure) || (is_command && failure.health == Health::Broken)
        };
        prober.patiently(attempt, may_pass).await?;
        Ok(proof)
    }

    fn take_back(&self, device: DeviceIndex) -> Result<(), Failure> {
        let reason = match self.locks[device.0].as_deref().map(DeviceLock::take) {
            None | Some(Ok(Ok(()))) => return Ok(()),
            Some(Ok(Err(Holder(holder)))) => format!("it is held by {holder}"),
            Some(Err(error)) => format!("{error:#}"),
        };
        Err(Failure::new(Health::Refused, reason))
    }

    async fn prove_same_device(
        &self,
        prober: Prober<'_>,
        device: DeviceIndex,
    ) -> Result<Proof, Failure> {
        let Some(uuid) = &self.uuids[device.0] else {
            return prober.prove(&self.current_id(device)).await;
        };
        self.follow_shifts(&prober.list(Api::Vulkan).await?);
        let gone = || {
            Failure::new(
                Health::Absent,
                format!("no Vulkan device has the UUID {uuid} any more"),
            )
        };
        match prober.prove(&self.current_id(device)).await {
            Ok(Proof::BuiltIn(found)) if found.uuid.as_ref() != Some(uuid) => Err(gone()),
            Err(failure) if failure.health == Health::Absent => Err(gone()),
            answer => answer,
        }
    }

    /// Finds each device among those `present`. One that has gone gets an index that no other has.
    fn follow_shifts(&self, present: &[Device]) {
        for (id, uuid) in self.current_ids.borrow_mut().iter_mut().zip(&self.uuids) {
            let is_this_one = |device: &Device| device.uuid == *uuid;
            let at_its_index = id.parse().ok().and_then(|index: usize| present.get(index));
            if !at_its_index.is_some_and(is_this_one) {
                *id = present
                    .iter()
                    .position(is_this_one)
                    .unwrap_or(present.len())
                    .to_string();
            }
        }
    }
}
