//! Divides a device's memory among the workers on it.
//!
//! That is plain where a driver gives our own process ids. In a container it may give the host's,
//! and some drivers give only a total.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use shardwatch_gpu_probes::{DeviceProcess, DeviceState};

use crate::protocol::Holding;

/// A worker's number. One that has started later has a higher one.
pub(super) type WorkerNumber = u64;

/// Whose process an id stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Owner {
    Worker(WorkerNumber),
    /// It is the run's, and no worker's.
    Bystander,
    Stranger,
    /// No process that we can see has the id.
    Hidden,
}

/// For one device.
#[derive(Default)]
pub(super) struct Owners {
    by_id: BTreeMap<u32, Owner>,
    /// The driver has named one of our processes, and so would name them all.
    knows_our_ids: bool,
    /// What no process accounts for while no worker is there. `None` before the first sample.
    background: Option<u64>,
}

/// What is known of the workers on a device, beside its state.
pub(super) struct Company<'a> {
    /// In ascending order.
    pub workers: &'a [WorkerNumber],
    /// Whether memory that no process accounts for can only be theirs.
    pub owns_remainder: bool,
}

impl Owners {
    /// What each of the company's workers holds, in their order.
    pub(super) fn divide(
        &mut self,
        state: &DeviceState,
        company: &Company<'_>,
        look_up: impl Fn(u32) -> Owner,
    ) -> Vec<Holding> {
        let workers = company.workers;
        self.take_ids(state, workers, look_up);
        self.pair_hidden_ids(workers);
        let remainder = self.remainder(state, company);

        let hidden = self.bytes_of(state, Owner::Hidden);
        let mut suspects = self.without_an_id(workers);
        if suspects.is_empty() {
            suspects = workers.to_vec();
        }
        let unclaimed = hidden.iter().sum::<u64>() + remainder;
        let most_for_one = match hidden.len() <= suspects.len() {
            true => hidden.iter().max().unwrap_or(&0) + remainder,
            false => unclaimed,
        };
        let holding = |worker: &WorkerNumber| {
            let own: u64 = self.bytes_of(state, Owner::Worker(*worker)).iter().sum();
            match suspects.contains(worker) {
                true => Holding {
                    bytes: own + unclaimed / suspects.len() as u64,
                    at_most: own + most_for_one,
                },
                false => Holding::exactly(own),
            }
        };
        workers.iter().map(holding).collect()
    }

    fn take_ids(
        &mut self,
        state: &DeviceState,
        workers: &[WorkerNumber],
        look_up: impl Fn(u32) -> Owner,
    ) {
        let is_listed = |id: &u32| state.processes.iter().any(|process| process.id == *id);
        self.by_id.retain(|id, _| is_listed(id));
        for process in &state.processes {
            if let Entry::Vacant(entry) = self.by_id.entry(process.id) {
                let owner = entry.insert(look_up(process.id));
                self.knows_our_ids |= matches!(owner, Owner::Worker(_));
            }
        }
        let was_there_before = self.background.is_none() || workers.is_empty();
        if was_there_before || self.knows_our_ids {
            for owner in self.by_id.values_mut() {
                if *owner == Owner::Hidden {
                    *owner = Owner::Stranger;
                }
            }
        }
    }

    /// The host numbers processes in the order in which they start, as we do our workers.
    fn pair_hidden_ids(&mut self, workers: &[WorkerNumber]) {
        let unpaired = self.without_an_id(workers);
        let owners = self.by_id.values_mut();
        let hidden: Vec<_> = owners.filter(|owner| **owner == Owner::Hidden).collect();
        if hidden.len() == unpaired.len() {
            for (owner, worker) in hidden.into_iter().zip(unpaired) {
                *owner = Owner::Worker(worker);
            }
        }
    }

    /// The memory that no process accounts for, and that must be the workers'.
    fn remainder(&mut self, state: &DeviceState, company: &Company<'_>) -> u64 {
        let processes = state.processes.iter();
        let accounted: u64 = processes.filter_map(|process| process.bytes).sum();
        let unaccounted = state.used_bytes.saturating_sub(accounted);
        let background = match self.background {
            Some(earlier) if !company.workers.is_empty() => earlier.min(unaccounted),
            _ => unaccounted,
        };
        self.background = Some(background);
        // Where our processes have figures, the rest is the driver's own.
        let has_figure = |process: &DeviceProcess| {
            let owner = self.by_id.get(&process.id);
            process.bytes.is_some() && matches!(owner, Some(Owner::Worker(_) | Owner::Hidden))
        };
        match company.owns_remainder && !state.processes.iter().any(has_figure) {
            true => unaccounted - background,
            false => 0,
        }
    }

    pub(super) fn largest_of(&self, state: &DeviceState, owner: Owner) -> u64 {
        self.bytes_of(state, owner).into_iter().max().unwrap_or(0)
    }

    fn without_an_id(&self, workers: &[WorkerNumber]) -> Vec<WorkerNumber> {
        let has_id = |worker| self.by_id.values().any(|id| *id == Owner::Worker(worker));
        Vec::from_iter(workers.iter().copied().filter(|worker| !has_id(*worker)))
    }

    fn bytes_of(&self, state: &DeviceState, owner: Owner) -> Vec<u64> {
        let processes = state.processes.iter();
        let own = processes.filter(|process| self.by_id.get(&process.id) == Some(&owner));
        own.filter_map(|process| process.bytes).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The workers, the memory in use, and each process's id and memory.
    type Sample = (&'static [WorkerNumber], u64, &'static [(u32, u64)]);

    /// Ids below 10 are those of the worker with that number, and 10 is a stranger's. The rest are
    /// the host's. Returns the last sample's holdings, as `bytes` or `bytes..at_most`.
    fn divide(samples: &[Sample]) -> String {
        let look_up = |id| match id {
            ..10 => Owner::Worker(id.into()),
            10 => Owner::Stranger,
            _ => Owner::Hidden,
        };
        let mut owners = Owners::default();
        let mut holdings = Vec::new();
        for &(workers, used_bytes, processes) in samples {
            let process = |&(id, bytes)| DeviceProcess {
                id,
                bytes: Some(bytes),
                is_working: false,
            };
            let state = DeviceState {
                used_bytes,
                processes: processes.iter().map(process).collect(),
                ..DeviceState::default()
            };
            let company = Company {
                workers,
                owns_remainder: true,
            };
            holdings = owners.divide(&state, &company, look_up);
        }
        let in_words = |Holding { bytes, at_most }| match bytes == at_most {
            true => bytes.to_string(),
            false => format!("{bytes}..{at_most}"),
        };
        Vec::from_iter(holdings.into_iter().map(in_words)).join(" ")
    }

    #[test]
    fn memory_goes_to_its_worker_or_is_shared_with_a_bound() {
        const EMPTY: Sample = (&[], 0, &[]);
        let cases: &[(&str, &[Sample], &str)] = &[
            (
                "our own ids",
                &[EMPTY, (&[1, 2], 60, &[(1, 5), (2, 30), (10, 20)])],
                "5 30",
            ),
            (
                "another container's process, where ids are ours",
                &[EMPTY, (&[1, 2], 35, &[(1, 5), (500, 30)])],
                "5 0",
            ),
            (
                "the host's ids, in the order of starting",
                &[EMPTY, (&[1, 2], 35, &[(600, 30), (500, 5)])],
                "5 30",
            ),
            (
                "the host's id that was there before",
                &[(&[], 20, &[(400, 20)]), (&[1], 25, &[(400, 20), (500, 5)])],
                "5",
            ),
            (
                "a worker that has no id yet",
                &[EMPTY, (&[1, 2, 3], 36, &[(500, 6), (600, 30)])],
                "12..30 12..30 12..30",
            ),
            (
                "an id stays with its worker",
                &[
                    EMPTY,
                    (&[2], 5, &[(600, 5)]),
                    (&[2, 3, 4], 37, &[(600, 7), (700, 30)]),
                ],
                "7 15..30 15..30",
            ),
            (
                "memory that comes back late",
                &[EMPTY, (&[1], 90, &[(500, 90)]), (&[2], 90, &[(500, 90)])],
                "0",
            ),
            (
                "one worker with two of the host's ids",
                &[EMPTY, (&[1], 12, &[(500, 5), (501, 7)])],
                "12",
            ),
            ("only a total", &[(&[], 3, &[]), (&[1], 33, &[])], "30"),
            (
                "only a total, for two",
                &[(&[], 3, &[]), (&[1, 2], 33, &[])],
                "15..30 15..30",
            ),
        ];
        for (name, samples, expected) in cases {
            assert_eq!(divide(samples), *expected, "{name}");
        }
    }
}
