//! Takes the device's side of the evidence on a hang or a fault.

mod dumps;
mod monitor;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use shardwatch_gpu_probes::dump::Kernels;
use shardwatch_gpu_probes::{Collectives, DeviceEvidence, DeviceState, Management};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{Host, Process, ProcessId, Spec, Stop, on_a_thread, with_descendants};

use self::dumps::Dumps;
use self::monitor::Monitor;
use crate::lane::config::{Lane, Taken};

/// NCCL waits for up to 5 s for a rank that is stuck.
const COLLECTIVES_LIMIT: Duration = Duration::from_secs(12);

/// For one run.
pub(crate) struct Watch<'a> {
    host: &'a Host,
    lane: &'a Lane,
    stop: &'a Stop,
    monitor: Monitor,
}

/// For one tree.
pub(crate) struct TreeWatch<'a> {
    watch: &'a Watch<'a>,
    /// Its devices, by index or by the start of their UUID. With none, it may use any.
    devices: Vec<String>,
    dumps: Option<Dumps<'a>>,
    collectives: Option<Collectives>,
}

impl<'a> Watch<'a> {
    pub(crate) fn new(host: &'a Host, lane: &'a Lane, stop: &'a Stop) -> Self {
        let is_wanted = !lane.timeouts.evidence.is_zero() || lane.wants_packing();
        Self {
            host,
            lane,
            stop,
            monitor: Monitor::new(is_wanted && Management::is_installed()),
        }
    }

    pub(crate) fn has_nvml(&self) -> bool {
        self.monitor.is_on
    }

    /// NVML's next sample, and when that began. It has no states if NVML is silent.
    pub(super) async fn next_states(&self) -> (Instant, Vec<DeviceState>) {
        self.monitor.next_states().await
    }

    /// Devices can be asked about only during `work`.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let Self {
            host, lane, stop, ..
        } = self;
        self.monitor.beside(host, lane, stop, work).await
    }

    /// Gives `spec` the variables that the evidence needs. `uuids` are of the devices that it has
    /// been given, where those are known.
    pub(crate) fn equip(&'a self, spec: &mut Spec, uuids: Vec<String>) -> Result<TreeWatch<'a>> {
        let mut tree = TreeWatch {
            watch: self,
            devices: uuids,
            dumps: None,
            collectives: None,
        };
        if tree.devices.is_empty() {
            let mask = spec.lookup("CUDA_VISIBLE_DEVICES").unwrap_or_default();
            tree.devices = mask.split_terminator(',').map(Into::into).collect();
        }
        if self.lane.device_dumps() == Taken::Always {
            let dumps = tree
                .dumps
                .insert(Dumps::new(self.host, self.lane, self.stop)?);
            spec.env.extend(dumps.folder.variables());
        }
        if self.lane.suite.has_launcher() {
            let given = spec.lookup(Collectives::VARIABLE);
            let given = given.map(|address| Collectives { address });
            tree.collectives = given.or_else(Collectives::on_a_free_port);
        }
        if let Some(Collectives { address }) = tree.collectives.clone() {
            spec.env.push((Collectives::VARIABLE.into(), address));
        }
        Ok(tree)
    }

    /// Gives the `evidence` the Xid errors of a test that has begun `since`.
    pub(crate) fn add_xids(&self, evidence: &mut DeviceEvidence, since: Instant) {
        for state in &mut evidence.states {
            state.xids = self.monitor.xids_of(state.index, since);
        }
    }
}

impl TreeWatch<'_> {
    /// For a test whose `processes` are stuck. A dump ends them, so this comes after their stacks.
    pub(crate) async fn at_hang(&self, processes: &[Process]) -> DeviceEvidence {
        let ids: Vec<_> = processes.iter().map(|process| process.id).collect();
        let mut evidence = self.states(&ids).await;
        evidence.collectives = self.ask_collectives().await;
        if let Some(dumps) = &self.dumps {
            dumps.trigger(processes).await;
            let is_own = |process| evidence.own_processes.contains(&process);
            evidence.dumps = dumps.collect(is_own).await;
        }
        evidence
    }

    /// `members` are the processes that the tree still has. Their dumps may not be whole yet.
    pub(crate) async fn at_fault(&self, members: &[ProcessId]) -> DeviceEvidence {
        let mut evidence = self.states(members).await;
        evidence.dumps = self.dumps_of_faults().await;
        evidence
    }

    /// Those that the tree has written by itself.
    pub(crate) async fn dumps_of_faults(&self) -> Vec<(PathBuf, Result<Kernels, String>)> {
        match &self.dumps {
            Some(dumps) => dumps.collect(|_| true).await,
            None => Vec::new(),
        }
    }

    async fn states(&self, own: &[ProcessId]) -> DeviceEvidence {
        let mut evidence = DeviceEvidence {
            own_processes: own.iter().map(|id| id.number()).collect(),
            ..DeviceEvidence::default()
        };
        match self.watch.monitor.fresh_states(self.watch.stop).await {
            Ok(states) => evidence.states = states,
            Err(silence) => evidence.silent_seconds = Some(silence.as_secs_f64()),
        }
        if evidence.states.is_empty() {
            return evidence;
        }
        let of_the_run = with_descendants(ProcessId::own());
        let of_the_run: Vec<_> = of_the_run.iter().map(|id| id.number()).collect();
        let has_any_of = |state: &DeviceState, ids: &[u32]| {
            let mut processes = state.processes.iter();
            processes.any(|process| ids.contains(&process.id))
        };
        let states = &mut evidence.states;
        evidence.are_ids_comparable = states.iter().any(|state| has_any_of(state, &of_the_run));
        narrow(states, |state| has_any_of(state, &evidence.own_processes));
        narrow(states, |state| {
            self.devices.iter().any(|name| state.is_called(name))
        });
        evidence
    }

    async fn ask_collectives(&self) -> Option<String> {
        let collectives = self.collectives.clone()?;
        let asking = on_a_thread("asking NCCL", move || Ok(collectives.complaints()));
        tokio::select! {
            biased;
            _ = self.watch.stop.wait() => None,
            () = clock::sleep(COLLECTIVES_LIMIT.min(self.watch.lane.timeouts.evidence)) => None,
            answer = asking => answer.ok()?,
        }
    }
}

/// Keeps the states that are meant, unless none is.
fn narrow(states: &mut Vec<DeviceState>, is_meant: impl Fn(&DeviceState) -> bool) {
    if states.iter().any(&is_meant) {
        states.retain(is_meant);
    }
}
