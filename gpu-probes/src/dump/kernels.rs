//! What a dump shows. Names are as the compiler has mangled them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernels {
    pub fault: Option<KernelFault>,
    /// Those with the most warps first.
    pub running: Vec<RunningKernel>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelFault {
    /// As in `illegal address`.
    pub exception: String,
    pub place: Place,
    /// These three are not known once the warp has ended.
    pub kernel: Option<String>,
    pub block: Option<[u32; 3]>,
    pub thread: Option<[u32; 3]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunningKernel {
    pub name: String,
    /// How many blocks are on the device, and how many it has in all. Only CUDA tells.
    pub blocks: Option<(u64, u64)>,
    /// Each place at which warps stand, with their number. The most crowded is first.
    pub warps: Vec<(Place, usize)>,
}

/// A place in a device's code.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// Empty if the dump does not have that code.
    pub function: String,
    /// A file and a line, where the code has line information.
    pub source: Option<(String, u64)>,
}

impl Kernels {
    /// Puts the lists in their order.
    pub(super) fn new(fault: Option<KernelFault>, mut running: Vec<RunningKernel>) -> Self {
        for kernel in &mut running {
            kernel.warps.sort_by_key(|(_, count)| usize::MAX - count);
        }
        running.sort_by_key(|kernel| usize::MAX - kernel.warp_count());
        Self { fault, running }
    }
}

impl RunningKernel {
    pub fn warp_count(&self) -> usize {
        self.warps.iter().map(|(_, count)| count).sum()
    }
}
