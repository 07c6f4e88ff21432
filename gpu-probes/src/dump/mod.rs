//! Has a driver write down where a device's threads stand, and reads that.
//!
//! CUDA writes a core dump, and ROCm's debug agent a text. Both are read into `Kernels`.

mod arming;
mod cuda;
mod kernels;
mod rocm;

use std::fs::File;
use std::path::Path;

pub use arming::{DumpFolder, debug_agent, is_debug_agent, trigger};
pub use kernels::{KernelFault, Kernels, Place, RunningKernel};

/// Reads a file that a `DumpFolder` has. The error says what is wrong with it.
pub fn read(path: &Path) -> Result<Kernels, String> {
    let file = File::open(path).map_err(|error| error.to_string())?;
    // SAFETY: the process that wrote the file has done so, and the caller is a helper of its own.
    let bytes = unsafe { memmap2::Mmap::map(&file) }.map_err(|error| error.to_string())?;
    if arming::is_of_debug_agent(path) {
        return Ok(rocm::read(&bytes));
    }
    cuda::read(&bytes)
}
