//! Tells whether the machine has room for one more busy process.

use std::time::Duration;

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::process::facts::ProcessId;
use crate::sys::with_descendants;
use crate::time::clock::Instant;

/// Systems count processor time too coarsely for a shorter look.
const SHORTEST_LOOK: Duration = Duration::from_millis(200);
const LEAST_IDLE_CORES: f32 = 0.4;
/// At least one part in this many of the memory must be free.
const FREE_MEMORY_PART: u64 = 4;

pub struct Headroom {
    system: System,
    /// How many cores we may use, which in a container can be fewer than the machine has.
    cores: usize,
    looked_at: Instant,
}

impl Headroom {
    /// `None` if the system does not tell.
    pub fn new(cores: usize) -> Option<Self> {
        let mut system = System::new().ok()?;
        system.refresh_cpu_usage();
        Some(Self {
            system,
            cores,
            looked_at: Instant::now(),
        })
    }

    /// Whether there has been room since the last answer. `None` if it is too early to say.
    pub fn look(&mut self) -> Option<bool> {
        if self.looked_at.elapsed() < SHORTEST_LOOK {
            return None;
        }
        self.looked_at = Instant::now();
        Some(self.idle_cores() >= LEAST_IDLE_CORES && self.has_free_memory())
    }

    fn idle_cores(&mut self) -> f32 {
        let system = &mut self.system;
        system.refresh_cpu_usage();
        let idle_share = 1.0 - system.global_cpu_usage() / 100.0;
        let of_machine = idle_share * system.cpus().len() as f32;
        if self.cores >= system.cpus().len() {
            return of_machine;
        }
        let ours = with_descendants(ProcessId::own()).into_iter();
        let ours: Vec<_> = ours.map(|id| Pid::from_u32(id.number())).collect();
        let usage = ProcessRefreshKind::nothing().without_tasks().with_cpu();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&ours), true, usage);
        let processes = ours.iter().filter_map(|id| system.process(*id));
        let used: f32 = processes.map(|process| process.cpu_usage() / 100.0).sum();
        of_machine.min(self.cores as f32 - used)
    }

    fn has_free_memory(&mut self) -> bool {
        let system = &mut self.system;
        system.refresh_memory();
        let is_enough = |free: u64, total: u64| free >= total / FREE_MEMORY_PART;
        let has_room_in_container = system.cgroup_limits().is_none_or(|limits| {
            let free = limits.total_memory.saturating_sub(limits.rss);
            is_enough(free, limits.total_memory)
        });
        has_room_in_container && is_enough(system.available_memory(), system.total_memory())
    }
}
