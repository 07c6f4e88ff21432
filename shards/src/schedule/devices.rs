//! Probes devices that trouble has put in doubt, and retires those that are bad.

use shardwatch_gpu_probes::{Failure, Health};
use shardwatch_reports::record::NoteKind;

use super::slot::Activity;
use super::state::{Round, Schedule};
use crate::protocol::{DeviceIndex, Effect, ProbeOrder, Proof, SlotId};

impl Schedule<'_> {
    /// Keeps new tests off the slot's device until its process has gone and it has been probed.
    pub(super) fn doubt_device(&mut self, slot: SlotId) {
        self.occupancy
            .set_doubts(slot, !self.settings.devices.is_empty());
    }

    /// Probes the first of `devices` for a slot with doubts. With none left, its doubts are over.
    pub(super) fn probe_devices(&mut self, slot: SlotId, mut devices: Vec<DeviceIndex>) {
        if devices.is_empty() || self.is_stopping {
            self.occupancy.set_doubts(slot, false);
            self.slot(slot).activity = Activity::Idle;
            self.has_changed = true;
            return;
        }
        self.order_probe(devices.remove(0), Some(slot));
        self.slot(slot).activity = Activity::Probing { rest: devices };
    }

    pub(super) fn order_probe(&mut self, device: DeviceIndex, slot: Option<SlotId>) {
        self.effects.push(Effect::Probe(ProbeOrder {
            device,
            slot,
            has_neighbours: slot.is_some_and(|slot| self.occupancy.is_used_by_others(slot, device)),
            ordered_at: self.now,
        }));
    }

    pub(super) fn take_probe_answer(&mut self, order: ProbeOrder, answer: Result<Proof, Failure>) {
        match answer {
            Ok(Proof::AtOnce) => self.skips.confirm(order.device, order.ordered_at),
            Ok(Proof::AfterRecovery) => {
                for skip in self.skips.take_doubtful(order.device) {
                    self.withdraw(skip, order.device);
                }
                self.skips.confirm(order.device, order.ordered_at);
            }
            // A probe that was cut short says nothing.
            Err(_) if self.is_stopping => {}
            // Neighbours may be holding all the memory of a device that is fine.
            Err(failure) if failure.health == Health::OutOfMemory && order.has_neighbours => {}
            Err(failure) => self.retire(order.device, &failure),
        }
        if let Some(slot) = order.slot
            && let Activity::Probing { rest } = std::mem::take(&mut self.slot(slot).activity)
        {
            self.probe_devices(slot, rest);
        } else if let Round::Probing { unanswered } = &mut self.round {
            *unanswered -= 1;
        }
    }

    fn retire(&mut self, device: DeviceIndex, failure: &Failure) {
        if !self.occupancy.retire(device) {
            return;
        }
        let text = format!(
            "device {} was retired, since its probe says {failure}",
            self.device_id(device)
        );
        if !self.occupancy.has_device_in_service() {
            self.stop(format!("no device is left: {text}"));
        }
        self.note(NoteKind::Device, text);
        self.withdraw_skips(device);
        self.has_changed = true;
    }
}
