//! Finds GPUs and proves that they compute. Drivers are loaded at run time, so none is needed to
//! build or run.
//!
//! A driver can hang or crash its caller, and what it allocates is released when the process ends.
//! So shardwatch calls this crate only in a short-lived child under its watchdog.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod cuda;
mod vulkan;

use std::fmt;

pub use cuda::Code as CudaCode;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Cuda,
    Vulkan,
}

impl Api {
    /// The devices that this process can see. There is at least one.
    pub fn list(self) -> Result<Vec<Device>, Failure> {
        let devices = match self {
            Self::Cuda => cuda::list(),
            Self::Vulkan => vulkan::list(),
        }?;
        if devices.is_empty() {
            Err(Failure::new(Health::Absent, format!("no {self} device")))
        } else {
            Ok(devices)
        }
    }

    /// Has the device at `index` do work that depends on `seed`, and checks the result on the CPU.
    pub fn prove(self, index: usize, seed: u32) -> Result<Device, Failure> {
        match self {
            Self::Cuda => cuda::prove(index, seed),
            Self::Vulkan => vulkan::prove(index, seed),
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "CUDA",
            Self::Vulkan => "Vulkan",
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    pub driver: String,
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
}

impl Failure {
    pub fn new(health: Health, reason: impl Into<String>) -> Self {
        Self {
            health,
            reason: reason.into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.health, self.reason)
    }
}

/// Words that differ with the seed and the position, so that stale or constant memory cannot pass
/// for a result.
fn pattern(seed: u32, count: usize) -> Vec<u32> {
    (0..count as u32)
        .map(|index| {
            (seed ^ index)
                .wrapping_add(1)
                .wrapping_mul(0x9e37_79b1)
                .rotate_left(13)
        })
        .collect()
}

fn compare(what: &str, found: &[u32], wanted: &[u32]) -> Result<(), Failure> {
    let wrong: Vec<_> = (0..wanted.len())
        .filter(|&index| found[index] != wanted[index])
        .collect();
    let Some(&first) = wrong.first() else {
        return Ok(());
    };
    let count = wrong.len();
    let total = wanted.len();
    let found = found[first];
    let wanted = wanted[first];
    let reason = format!(
        "wrong values in {what}: {count} of {total}; word {first} is {found:#x}, not {wanted:#x}"
    );
    Err(Failure::new(Health::Broken, reason))
}
