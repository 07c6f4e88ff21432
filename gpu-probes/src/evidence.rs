//! All that is known of the devices of a test that has hung or faulted.

use std::path::PathBuf;

use crate::dump::Kernels;
use crate::watch::DeviceState;

#[derive(Debug, Default)]
pub struct DeviceEvidence {
    /// Of the devices that the test may have used. Their Xid errors are those of the whole test.
    pub states: Vec<DeviceState>,
    /// For how many seconds NVML has not answered, if it has stopped.
    pub silent_seconds: Option<f64>,
    /// The test's own processes.
    pub own_processes: Vec<u32>,
    /// NVML is seen to use our ids for processes. In a container it may use the host's.
    pub are_ids_comparable: bool,
    /// NCCL's account of which ranks lag.
    pub collectives: Option<String>,
    /// Each dump's file, and what it shows or why it cannot be read.
    pub dumps: Vec<(PathBuf, Result<Kernels, String>)>,
}

/// Whether a thread that is in this `library` is in a driver whose devices can be dumped.
pub fn is_driver(library: &str) -> bool {
    let drivers = ["libcuda.so", "libamdhip64.so", "libhsa-runtime64.so"];
    drivers.iter().any(|driver| library.contains(driver))
}
