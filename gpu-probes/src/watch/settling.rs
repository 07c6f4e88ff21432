//! What a test's own process needs to know to ask its driver about the work that a test has left.

use std::time::Duration;

use serde::Serialize;

use crate::code::Code;
use crate::library::CUDA_FILES;

/// Work that takes longer than this is left to run beside the next test.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

const HIP_NAMES: [&str; 4] = [
    "libamdhip64.so",
    "libamdhip64.so.7",
    "libamdhip64.so.6",
    "libamdhip64.so.5",
];

/// For `settling/` in the pytest plugin.
#[derive(Clone, Debug, Serialize)]
pub struct Settling {
    seconds: f64,
    /// The codes that are faults.
    faults: Vec<u32>,
    /// The names under which each library may have been loaded.
    cuda: &'static [&'static str],
    hip: &'static [&'static str],
}

impl Default for Settling {
    fn default() -> Self {
        Self {
            seconds: LONGEST_WAIT.as_secs_f64(),
            faults: (0..1000).filter(|code| Code(*code).is_fault()).collect(),
            cuda: &CUDA_FILES[..1],
            // On Windows, nothing tells whether HIP has been started without starting it.
            hip: if cfg!(windows) { &[] } else { &HIP_NAMES },
        }
    }
}
