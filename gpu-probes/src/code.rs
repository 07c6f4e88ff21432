//! What CUDA's result codes mean. Its driver, its runtime and HIP number these alike.

use crate::answer::Health;

/// A `CUresult` or `cudaError_t`, as a plain number: drivers return codes that no binding knows
/// yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u32);

impl Code {
    /// HIP's codes from 900 on have meanings of their own.
    pub fn of_hip(number: u32) -> Option<Self> {
        (number < 900).then_some(Self(number))
    }

    pub fn is_out_of_memory(self) -> bool {
        self.0 == 2
    }

    /// The context is lost for the life of the process, or the hardware has failed.
    pub fn is_fault(self) -> bool {
        matches!(
            self.0,
            214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911
        )
    }

    /// There is no device, or it cannot serve this program.
    pub fn is_refusal(self) -> bool {
        matches!(self.0, 34 | 35 | 46 | 100..=102 | 209 | 221..=223 | 800..=804)
    }

    /// The device is taken or hidden (101), or the driver is badly installed (802 to 804).
    pub fn is_machine_trouble(self) -> bool {
        self.is_busy() || matches!(self.0, 101 | 802..=804)
    }

    /// Another process has the device to itself (46), or MPS cannot take a client (805 to 809).
    pub(crate) fn is_busy(self) -> bool {
        matches!(self.0, 46 | 805..=809)
    }

    /// The machine has no driver, or no device, that could be used.
    pub fn is_lack_of_device(self) -> bool {
        matches!(self.0, 34 | 35 | 100 | 102)
    }

    pub(crate) fn health(self) -> Health {
        match self.0 {
            100 => Health::Absent,
            _ if self.is_out_of_memory() => Health::OutOfMemory,
            _ if self.is_refusal() => Health::Refused,
            _ => Health::Broken,
        }
    }
}
