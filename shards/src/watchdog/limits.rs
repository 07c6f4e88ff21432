//! Holds a whole tree to `max-processes` and `max-memory`, by looking at it from time to time.

use std::time::Duration;

use super::Tree;
use super::evidence::abandonable;
use crate::clock::Instant;
use crate::os::{self, ProcessInfo};

const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(1);
/// All trees together are looked at for about one part in this many of the time.
const DUTY: u32 = 150;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub processes: usize,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Breach {
    Processes { found: usize, limit: usize },
    Memory { found: u64, limit: u64 },
}

pub(crate) struct Meter {
    limits: Limits,
    trees: u32,
    pub due: Instant,
}

impl Meter {
    /// `trees` is how many meters run at once.
    pub(crate) fn new(limits: Limits, trees: usize) -> Self {
        Self {
            limits,
            trees: trees as u32,
            due: Instant::now() + SHORTEST_PERIOD,
        }
    }

    pub(crate) async fn check(&mut self, tree: &Tree<'_>) -> Option<Breach> {
        let began = Instant::now();
        let breach = self.measure(tree).await;
        self.due = Instant::now()
            + (began.elapsed() * self.trees * DUTY).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        breach
    }

    async fn measure(&self, tree: &Tree<'_>) -> Option<Breach> {
        let members = tree.members();
        if members.len() <= self.limits.processes && self.limits.bytes.is_none() {
            return None;
        }
        let living = os::living(members);
        if living.len() > self.limits.processes {
            return Some(Breach::Processes {
                found: living.len(),
                limit: self.limits.processes,
            });
        }
        let limit = self.limits.bytes?;
        if living
            .iter()
            .map(|process| process.resident_bytes)
            .sum::<u64>()
            <= limit
        {
            return None;
        }
        // Forked children share their parent's pages, which the cheap sum counts once for each.
        let share = |process: &ProcessInfo| {
            os::proportional_bytes(process.pid)
                .or_else(|| Some(ProcessInfo::of(process.pid)?.resident_bytes))
        };
        let found = abandonable(move || living.iter().filter_map(share).sum()).await?;
        (found > limit).then_some(Breach::Memory { found, limit })
    }
}
