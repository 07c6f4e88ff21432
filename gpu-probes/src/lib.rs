//! Finds GPUs, proves that they compute, and reads their state and their dumps. Drivers are loaded
//! at run time, so none is needed to build or run.
//!
//! A driver can hang or crash its caller, and what it allocates is released when the process ends.
//! So shardwatch calls a driver only in a child under its watchdog.
//!
//! This crate is internal to shardwatch and has no stable interface.

mod answer;
mod code;
mod cuda;
#[cfg(windows)]
mod d3d12;
pub mod dump;
mod evidence;
mod hip;
mod library;
#[cfg(target_os = "macos")]
mod metal;
mod pattern;
mod vulkan;
mod watch;

use std::fmt;

pub use answer::{Device, Failure, Health};
pub use code::Code as CudaCode;
pub use evidence::{DeviceEvidence, is_driver};
use serde::{Deserialize, Serialize};
pub use watch::{Collectives, DeviceProcess, DeviceState, Management, Settling};

/// These keep JAX and TensorFlow from taking most of a device's memory as they start.
pub const GROWING_ALLOCATORS: [(&str, &str); 2] = [
    ("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
    ("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Cuda,
    D3d12,
    Hip,
    Metal,
    Vulkan,
}

impl Api {
    pub const ALL: [Self; 5] = [
        Self::Cuda,
        Self::D3d12,
        Self::Hip,
        Self::Metal,
        Self::Vulkan,
    ];

    /// Those that this system can have.
    pub const HERE: &[Self] = if cfg!(target_os = "macos") {
        &[Self::Metal, Self::Vulkan]
    } else if cfg!(windows) {
        &[Self::Cuda, Self::D3d12, Self::Hip, Self::Vulkan]
    } else {
        &[Self::Cuda, Self::Hip, Self::Vulkan]
    };

    /// The devices that this process can see. There is at least one.
    pub fn list(self) -> Result<Vec<Device>, Failure> {
        let devices = match self {
            Self::Cuda => cuda::list(),
            Self::Hip => hip::list(),
            Self::Vulkan => vulkan::list(),
            #[cfg(windows)]
            Self::D3d12 => d3d12::list(),
            #[cfg(target_os = "macos")]
            Self::Metal => metal::list(),
            _ => Err(self.of_another_system()),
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
            Self::Hip => hip::prove(index, seed),
            Self::Vulkan => vulkan::prove(index, seed),
            #[cfg(windows)]
            Self::D3d12 => d3d12::prove(index, seed),
            #[cfg(target_os = "macos")]
            Self::Metal => metal::prove(index, seed),
            _ => Err(self.of_another_system()),
        }
    }

    fn of_another_system(self) -> Failure {
        Failure::new(Health::Absent, format!("this system has no {self}"))
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cuda => "CUDA",
            Self::D3d12 => "D3D12",
            Self::Hip => "HIP",
            Self::Metal => "Metal",
            Self::Vulkan => "Vulkan",
        })
    }
}
