//! What a policy's effects are carried out with.

use std::rc::Rc;

use anyhow::{Error, Result};
use shardwatch_gpu_probes::GROWING_ALLOCATORS;
use shardwatch_reports::text;
use shardwatch_runners::{Runner, WorkerSetting};
use shardwatch_watchdog::{Meter, Reason, Stop};

use super::lane_run::LaneRun;
use crate::devices::Roster;
use crate::protocol::{DeviceIndex, SlotId};
use crate::schedule::Packing;

pub(crate) struct RunContext<'a> {
    pub run: &'a LaneRun<'a>,
    pub runner: &'a dyn Runner,
    pub devices: &'a Roster,
    /// Set if the framework's controller wants no further test.
    pub halt: Stop,
    pub slots: usize,
    pub packing: Packing,
}

impl RunContext<'_> {
    /// Stops the run over trouble that is ours or the user's, and not a test's.
    pub(super) fn stop_for(&self, error: &Error) {
        let reason = text::single_spaced(&format!("{error:#}"));
        self.run.stop.set(Reason::plain(reason));
    }

    /// For one more tree.
    pub(super) fn meter(&self) -> Meter {
        Meter::new(self.run.lane.workers.limits, self.slots)
    }

    /// For a process in `slot` that sees these `devices`.
    pub(super) fn setting(
        &self,
        slot: SlotId,
        devices: &[DeviceIndex],
        watched: Rc<[regex::bytes::Regex]>,
    ) -> Result<WorkerSetting> {
        let LaneRun { host, lane, .. } = self.run;
        let mut own_env = vec![("SHARDWATCH_SLOT".into(), slot.0.to_string())];
        own_env.extend(self.devices.env(lane, devices));
        if !devices.is_empty() {
            // A run that a test starts must not wait for the lock that we hold.
            own_env.push(("SHARDWATCH_TMPDIR".into(), host.scratch()?.to_string()));
        }
        let mut env = lane.suite.env.clone();
        if self.packing != Packing::Off {
            let is_unset = |(name, _): &(&str, _)| std::env::var_os(name).is_none();
            let defaults = GROWING_ALLOCATORS.into_iter().filter(is_unset);
            env.splice(
                ..0,
                defaults.map(|(name, value)| (name.into(), value.into())),
            );
        }
        Ok(WorkerSetting {
            slot: slot.0,
            slots: self.slots,
            scratch: host.scratch()?.to_owned(),
            env,
            own_env,
            watched,
            secrets: host.secrets.clone(),
        })
    }
}
