//! What a probe answers: a device, or why there is none.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub driver: String,
    /// NVIDIA's own number for its driver.
    pub driver_version: Option<String>,
    /// Vulkan only. It stays the same when the device's index shifts.
    pub uuid: Option<String>,
    /// CUDA only: the UUID by which NVML knows it.
    pub management_id: Option<String>,
    /// Whether it serves only one process at a time.
    #[serde(rename = "exclusive")]
    pub is_exclusive: bool,
    /// CUDA only.
    pub compute_capability: Option<String>,
    /// In bytes. CUDA tells it only to a proof, and some Vulkan drivers never.
    pub free_memory: Option<u64>,
    /// Whether the CPU does the work.
    pub software: bool,
}

/// A probe's answer, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Healthy,
    /// There is no driver or no device.
    Absent,
    /// The device is there, and cannot or may not serve us.
    Refused,
    OutOfMemory,
    Broken,
    Hung,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Absent => "absent",
            Self::Refused => "refused",
            Self::OutOfMemory => "out of memory",
            Self::Broken => "broken",
            Self::Hung => "hung",
        })
    }
}

/// Why a device is not healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub health: Health,
    pub reason: String,
    /// The device is taken or recovering, which may pass.
    pub is_busy: bool,
}

impl Failure {
    pub fn new(health: Health, reason: impl Into<String>) -> Self {
        Self {
            health,
            reason: reason.into(),
            is_busy: false,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.health, self.reason)
    }
}
