//! A lane's `[devices]` table.

use std::path::MAIN_SEPARATOR;
use std::time::Duration;

use serde::{Deserialize, Deserializer};
use shardwatch_gpu_probes::Api;

use super::hint::hint;
use super::values::{self, Jobs};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Devices {
    pub probe: Probe,
    #[serde(deserialize_with = "values::list")]
    pub ids: Vec<String>,
    pub required: bool,
    pub jobs_per_device: Jobs,
    /// How long to wait for devices that other runs hold.
    #[serde(deserialize_with = "values::duration")]
    pub wait_timeout: Duration,
    #[serde(deserialize_with = "values::duration")]
    pub probe_timeout: Duration,
    #[serde(deserialize_with = "values::size")]
    pub min_free_memory: Option<u64>,
}

impl Devices {
    pub(crate) const USUAL_JOBS: usize = 4;
    /// With `Jobs::Auto`, no more workers than this share a device.
    pub(crate) const MOST_PACKED: usize = 16;
}

impl Default for Devices {
    fn default() -> Self {
        Self {
            probe: Probe::Api(Api::Cuda),
            ids: Vec::new(),
            required: true,
            jobs_per_device: Jobs::Count(Self::USUAL_JOBS),
            wait_timeout: Duration::from_secs(30 * 60),
            probe_timeout: Duration::from_secs(30),
            min_free_memory: None,
        }
    }
}

/// What proves that a device works.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Probe {
    Api(Api),
    Command(Vec<String>),
}

impl<'de> Deserialize<'de> for Probe {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(from)?;
        let word = value
            .as_str()
            .filter(|text| !text.contains([' ', '/', MAIN_SEPARATOR]))
            .map(str::to_lowercase);
        match word.as_deref() {
            Some("cuda") => Ok(Self::Api(Api::Cuda)),
            Some("d3d12") => Ok(Self::Api(Api::D3d12)),
            Some("hip") => Ok(Self::Api(Api::Hip)),
            Some("metal") => Ok(Self::Api(Api::Metal)),
            Some("vulkan") => Ok(Self::Api(Api::Vulkan)),
            Some(other) if which::which(other).is_err() => Err(serde::de::Error::custom(format!(
                "`{other}` is no installed command and no built-in probe{}",
                hint(other, &["cuda", "d3d12", "hip", "metal", "vulkan"])
            ))),
            _ => values::command(value)
                .map(Self::Command)
                .map_err(|error| serde::de::Error::custom(error.message())),
        }
    }
}
