//! Tells which of ctest's children is which test, and whether a GoogleTest among them gets on.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::path::PathBuf;

use camino::Utf8Path;
use shardwatch_watchdog::{Glimpse, ProcessId};

use crate::api::JobId;
use crate::frameworks::ctest::invocation::is_ctests_name;
use crate::frameworks::gtest;
use crate::support::executable;
use crate::support::watching::Look;

/// What has found no partner in so many looks has none, and must not keep the others apart.
const MOST_LOOKS: usize = 20;

/// ctest prints a test's start just before it starts the process, so both come in one order.
#[derive(Default)]
pub(super) struct Pairing {
    /// In how many looks in a row each has been seen.
    jobs: HashMap<JobId, usize>,
    children: HashMap<ProcessId, usize>,
}

impl Pairing {
    /// Takes the `jobs` and the `children` that have no partner, the oldest first. Only those that
    /// were there at the previous look too are paired, since a line may be heard a little late.
    pub(super) fn pair(
        &mut self,
        jobs: &[JobId],
        children: &[ProcessId],
    ) -> Vec<(JobId, ProcessId)> {
        let jobs = lasting(&mut self.jobs, jobs);
        let children = lasting(&mut self.children, children);
        if jobs.len() != children.len() {
            return Vec::new();
        }
        jobs.into_iter().zip(children).collect()
    }
}

fn lasting<T: Copy + Eq + Hash>(looks: &mut HashMap<T, usize>, seen: &[T]) -> Vec<T> {
    let counted = |item: &T| (*item, looks.get(item).map_or(1, |count| count + 1));
    *looks = seen.iter().map(counted).collect();
    let is_lasting = |item: &T| (2..=MOST_LOOKS).contains(&looks[item]);
    seen.iter().copied().filter(is_lasting).collect()
}

/// Each ctest that runs tests and is not a test itself, the oldest first. A launcher of the same
/// name, such as pip's, has the same arguments and is above it.
pub(super) fn find_ctests(look: &Look) -> Vec<&Glimpse> {
    let arguments = |process: &Glimpse| {
        let command_line = process.origin().command_line;
        // A launcher that is a script has its interpreter before its own name.
        let words = command_line.split_whitespace();
        let from_name = words.skip_while(|word| !is_ctests_name(word.trim_matches('"')));
        Vec::from_iter(from_name.skip(1).map(str::to_owned))
    };
    let mut found = Vec::new();
    let mut below_one = HashSet::new();
    for first in look.processes.iter().filter(|process| is_ctest(process)) {
        if below_one.contains(&first.id) {
            continue;
        }
        let branch = look.branch(first.id);
        below_one.extend(branch.iter().map(|process| process.id));
        let is_the_same =
            |process: &&Glimpse| is_ctest(process) && arguments(process) == arguments(first);
        found.push(
            branch
                .into_iter()
                .skip(1)
                .rfind(is_the_same)
                .unwrap_or(first),
        );
    }
    found
}

/// The processes that a test has left behind with its output, whose end ctest waits for.
pub(super) fn holding_output(look: &Look, ctest: ProcessId) -> Vec<ProcessId> {
    let branch = look.branch(ctest);
    let Some(own) = branch.first().map(|ctest| ctest.pipes()) else {
        return Vec::new();
    };
    let is_of_a_test = |pipe: &PathBuf| {
        let mut descriptors = own.iter().filter(|(_, other)| other == pipe).peekable();
        descriptors.peek().is_some() && descriptors.all(|(number, _)| *number > 2)
    };
    let has_output_of_a_test = |process: &&Glimpse| {
        let mut pipes = process.pipes().into_iter();
        pipes.any(|(number, pipe)| matches!(number, 1 | 2) && is_of_a_test(&pipe))
    };
    let others = look.processes.iter();
    let others = others.filter(|process| branch.iter().all(|own| own.id != process.id));
    let holding = others.filter(has_output_of_a_test);
    holding.map(|process| process.id).collect()
}

fn is_ctest(process: &Glimpse) -> bool {
    is_ctests_name(&process.name)
}

/// ctest keeps a test's output to itself until the test ends. But GoogleTest writes a line for each
/// of its own tests, and the system counts what is written.
#[derive(Default)]
pub(super) struct Writers {
    bytes: HashMap<ProcessId, u64>,
    is_gtest: HashMap<PathBuf, bool>,
}

impl Writers {
    /// Whether a GoogleTest among these processes has written since the previous look.
    pub(super) fn has_progress(&mut self, processes: &[&Glimpse]) -> bool {
        let mut has_progress = false;
        for process in processes {
            let Some(bytes) = process.bytes_written() else {
                continue;
            };
            let before = self.bytes.insert(process.id, bytes);
            has_progress |= before.is_some_and(|before| before < bytes) && self.is_gtest(process);
        }
        has_progress
    }

    fn is_gtest(&mut self, process: &Glimpse) -> bool {
        let has_mark = |path: &PathBuf| {
            Utf8Path::from_path(path).is_some_and(|path| executable::has_mark(path, gtest::MARKS))
        };
        let program = process.origin().program;
        program.is_some_and(|path| *self.is_gtest.entry(path).or_insert_with_key(has_mark))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look(pairing: &mut Pairing, jobs: &[u64], children: &[i32]) -> Vec<(u64, String)> {
        let jobs: Vec<_> = jobs.iter().copied().map(JobId).collect();
        let process = |id: &i32| serde_json::from_value(serde_json::json!(id)).unwrap();
        let children: Vec<_> = children.iter().map(process).collect();
        let pairs = pairing.pair(&jobs, &children).into_iter();
        pairs
            .map(|(job, child)| (job.0, child.to_string()))
            .collect()
    }

    #[test]
    fn a_test_that_has_just_ended_does_not_get_the_next_ones_process() {
        let pairing = &mut Pairing::default();
        assert_eq!(look(pairing, &[1, 2], &[11, 12]), []);
        assert_eq!(look(pairing, &[1, 2], &[12, 13]), []);
        let pairs = look(pairing, &[2, 3], &[12, 14]);
        assert_eq!(pairs, [(2, "12".into())]);
    }

    #[test]
    fn a_test_with_no_process_holds_up_no_later_one() {
        let pairing = &mut Pairing::default();
        for _ in 0..MOST_LOOKS {
            assert_eq!(look(pairing, &[1], &[]), []);
        }
        look(pairing, &[1, 2], &[12]);
        assert_eq!(look(pairing, &[1, 2], &[12]), [(2, "12".into())]);
    }
}
