//! Holds a whole tree to its limits on processes and memory, by looking at it from time to time.

use std::time::Duration;

use crate::sys::Tree;
use crate::time::clock::Instant;

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// All trees together are looked at for about one part in this many of the time.
const DUTY: u32 = 150;

/// What one tree may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub processes: usize,
    pub bytes: Option<u64>,
}

impl Limits {
    pub const NONE: Self = Self {
        processes: usize::MAX,
        bytes: None,
    };
}

/// A limit that a tree has passed.
#[derive(Clone, Copy, Debug)]
pub enum Breach {
    Processes { found: usize, limit: usize },
    Memory { found: u64, limit: u64 },
}

/// Says when a tree is next to be looked at, and looks.
pub struct Meter {
    limits: Limits,
    trees: u32,
    pub due: Instant,
}

impl Meter {
    /// `trees` is how many meters run at once.
    pub fn new(limits: Limits, trees: usize) -> Self {
        Self {
            limits,
            trees: trees as u32,
            due: Instant::now() + SHORTEST_PERIOD,
        }
    }

    pub async fn check(&mut self, tree: &Tree<'_>) -> Option<Breach> {
        let began = Instant::now();
        let breach = self.measure(tree).await;
        self.due = Instant::now()
            + (began.elapsed() * self.trees * DUTY).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        breach
    }

    /// Whether the tree holds more than two thirds of the memory that it may.
    pub fn is_near_memory_limit(&self, tree: &Tree<'_>) -> bool {
        self.limits
            .bytes
            .is_some_and(|limit| tree.resident_bytes() > limit / 3 * 2)
    }

    async fn measure(&self, tree: &Tree<'_>) -> Option<Breach> {
        let limit = self.limits.processes;
        if let Some(found) = tree.processes_above(limit) {
            return Some(Breach::Processes { found, limit });
        }
        let limit = self.limits.bytes?;
        let found = tree.memory_above(limit).await?;
        Some(Breach::Memory { found, limit })
    }
}
