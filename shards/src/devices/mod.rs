//! Finds a lane's devices and proves that they work, before a run and during it. `watch` takes their
//! side of the evidence, `memory` measures them, and `sharing` keeps other runs off them.

mod child;
mod figures;
mod finding;
mod lock;
mod memory;
pub(crate) mod recovery;
mod roster;
mod sharing;
mod tasks;
mod visibility;
mod watch;

use std::collections::HashSet;

use futures_util::future::join_all;
use shardwatch_gpu_probes::{Api, Failure, Health, dump};
use shardwatch_watchdog::{Host, Stop};

use self::child::Candidate;
pub(crate) use self::child::Prober;
pub use self::finding::Finding;
pub(crate) use self::memory::{Gauge, Sample, Source};
use self::recovery::is_busy_or_full;
pub(crate) use self::roster::Roster;
pub use self::tasks::serve;
pub(crate) use self::watch::{TreeWatch, Watch};
use crate::lane::config::{Devices, Lane, Probe};

/// Probes the lane's devices or, if it declares none, whatever each built-in probe finds.
pub fn survey(host: &Host, lane: &Lane) -> anyhow::Result<Vec<Finding>> {
    let with = |api| Lane {
        devices: Some(Devices {
            probe: Probe::Api(api),
            ..Devices::default()
        }),
        ..lane.clone()
    };
    let lanes = match lane.devices {
        Some(_) => vec![lane.clone()],
        None => Api::HERE.iter().copied().map(with).collect(),
    };
    let probers = lanes
        .iter()
        .filter_map(|lane| Prober::of(host, lane, &host.cancelled));
    host.block_on(async { Ok(join_all(probers.map(Prober::examine)).await.concat()) })
}

/// Whether this machine has a driver that can write a dump, and that is not stuck.
pub(crate) async fn can_dump(host: &Host, lane: &Lane, stop: &Stop) -> bool {
    let prober = Prober {
        host,
        lane,
        settings: &Devices::default(),
        stop,
    };
    let is_missing = |failure: &Failure| matches!(failure.health, Health::Absent | Health::Hung);
    dump::debug_agent().is_some()
        || !prober
            .list(Api::Cuda)
            .await
            .is_err_and(|failure| is_missing(&failure))
}

impl Prober<'_> {
    /// One finding for each of the lane's devices.
    async fn examine(self) -> Vec<Finding> {
        match self.candidates().await {
            Ok(all) => join_all(all.iter().map(|one| self.examine_one(&one.id))).await,
            Err(failure) => vec![Finding::new(self.settings, None, Err(failure))],
        }
    }

    async fn examine_one(self, id: &String) -> Finding {
        let attempt = async || {
            let proof = self.prove(id).await?;
            self.check_free_memory(&proof)?;
            Ok(proof)
        };
        let answer = self.patiently(attempt, is_busy_or_full).await;
        Finding::new(self.settings, Some(id), answer)
    }

    /// The devices that the lane names or else all, within what an inherited mask allows.
    async fn candidates(self) -> Result<Vec<Candidate>, Failure> {
        let named = &self.settings.ids;
        let mut ids = match self.settings.probe {
            Probe::Api(api) => match self.within_inherited(api, named).await {
                Some(visible) => visible?,
                None if named.is_empty() => {
                    let attempt = async || self.listed(api).await;
                    return self.patiently(attempt, is_busy_or_full).await;
                }
                None => named.clone(),
            },
            Probe::Command(_) if named.is_empty() => vec!["0".into()],
            Probe::Command(_) => named.clone(),
        };
        let mut seen = HashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        let candidate = |id| Candidate { id, listed: None };
        Ok(ids.into_iter().map(candidate).collect())
    }

    async fn within_inherited(
        self,
        api: Api,
        named: &[String],
    ) -> Option<Result<Vec<String>, Failure>> {
        let most = match visibility::may_end_early(self.lane, api) {
            true => self.list(api).await.map_or(usize::MAX, |shown| shown.len()),
            false => usize::MAX,
        };
        visibility::within_inherited(self.lane, api, most, named)
    }

    async fn listed(self, api: Api) -> Result<Vec<Candidate>, Failure> {
        let devices = self.list(api).await?;
        // Tests must not pass on the CPU while there is a GPU to run them on.
        let has_hardware = devices.iter().any(|device| !device.software);
        let mut usable: Vec<_> = (0..devices.len()).collect();
        usable.retain(|index| !(has_hardware && devices[*index].software));
        // Each Vulkan driver that serves a GPU lists it. One that knows no UUID gives zeros.
        let mut seen = HashSet::new();
        usable.retain(|index| match &devices[*index].uuid {
            Some(uuid) if uuid.contains(|digit| digit != '0') => seen.insert(uuid),
            _ => true,
        });
        let candidate = |index: usize| Candidate {
            id: index.to_string(),
            listed: Some(devices[index].clone()),
        };
        Ok(usable.into_iter().map(candidate).collect())
    }
}
