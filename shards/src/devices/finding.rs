//! What a probe has found, as it is shown to a person.

use bytesize::ByteSize;
use serde::Serialize;
use shardwatch_gpu_probes::{Device, Failure, Health};

use super::child::Proof;
use crate::lane::config::{Devices, Probe};

/// A probe's answer for one device or, with no `id`, for a driver that offers none.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub probe: String,
    pub id: Option<String>,
    pub health: Health,
    /// Why it is not healthy.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub device: Option<Device>,
    /// What a command has printed as the device's free memory.
    #[serde(skip)]
    pub(super) free_by_command: Option<u64>,
}

impl Finding {
    pub(super) fn new(
        settings: &Devices,
        id: Option<&String>,
        answer: Result<Proof, Failure>,
    ) -> Self {
        let probe = match &settings.probe {
            Probe::Api(api) => api.to_string().to_lowercase(),
            Probe::Command(_) => "command".into(),
        };
        let mut finding = Self {
            probe,
            id: id.cloned(),
            health: Health::Healthy,
            reason: None,
            device: None,
            free_by_command: None,
        };
        match answer {
            Ok(Proof::BuiltIn(device)) => finding.device = Some(*device),
            Ok(Proof::Command { free_memory }) => finding.free_by_command = free_memory,
            Err(Failure { health, reason, .. }) => {
                finding.health = health;
                finding.reason = Some(reason);
            }
        }
        finding
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let which = self
            .id
            .as_ref()
            .map(|id| format!(", device {id}"))
            .unwrap_or_default();
        write!(f, "{} probe{which}: {}", self.probe, self.health)?;
        let as_free = |bytes| format!("{} free", ByteSize(bytes));
        let facts = self.device.iter().flat_map(|device| {
            let capability = device
                .compute_capability
                .as_ref()
                .map(|version| format!("compute capability {version}"));
            let free = device.free_memory.map(as_free);
            let software = device
                .software
                .then(|| "a software device, not a GPU".into());
            [
                Some(device.name.clone()),
                capability,
                Some(device.driver.clone()),
                device
                    .driver_version
                    .as_ref()
                    .map(|version| format!("driver {version}")),
                device
                    .is_exclusive
                    .then(|| "for one process at a time".into()),
                free,
                software,
            ]
            .into_iter()
            .flatten()
        });
        let facts = facts.chain(self.free_by_command.map(as_free));
        let said: Vec<_> = self.reason.iter().cloned().chain(facts).collect();
        if said.is_empty() {
            Ok(())
        } else {
            write!(f, ": {}", said.join(", "))
        }
    }
}
