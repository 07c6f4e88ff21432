//! Ranks the threads of a whole tree, and folds those that are in the same place.

use std::collections::{BTreeMap, HashMap};

use shardwatch_watchdog::{Process, ProcessId};

use super::threads::{self, Role, ThreadSummary};

const MOST_GROUPS: usize = 4;
/// With fewer siblings, none can be the odd one out.
const FEWEST_SIBLINGS: usize = 3;

/// Threads that are in the same place.
pub struct Group<'a> {
    pub first: ThreadSummary<'a>,
    pub threads: usize,
    pub processes: Vec<ProcessId>,
}

/// Among threads with the same role, the order of `processes` is kept.
pub(super) fn of<'a>(processes: &[&'a Process], main: Option<ProcessId>) -> Vec<Group<'a>> {
    let mut by_process: Vec<_> = processes
        .iter()
        .map(|process| threads::of(process))
        .collect();
    by_process.retain(|summaries| !summaries.is_empty());
    let odd = odd_ones(&by_process);
    let mut groups: Vec<Group<'a>> = Vec::new();
    let mut positions = HashMap::new();
    for summaries in by_process {
        for (rank, mut summary) in summaries.into_iter().enumerate() {
            let process = summary.process;
            let mut children = processes
                .iter()
                .filter(|other| other.parent == Some(process.id));
            let is_parent = children.clone().next().is_some();
            let has_work_of_its_own = summary.site().is_some_and(|frame| frame.line.is_some())
                || (!process.waits_for_a_child()
                    && children.any(|child| child.is_copy_of(process)));
            // A shell or a launcher only waits for its children.
            if is_parent
                && !has_work_of_its_own
                && summary.role >= Role::Main
                && summary.python.is_empty()
                && Some(process.id) != main
            {
                continue;
            }
            let signature = summary.signature();
            if rank == 0 && odd.contains(&process.id) {
                summary.role = summary.role.min(Role::Odd);
            }
            let position = *positions
                .entry((summary.role, signature))
                .or_insert(groups.len());
            match groups.get_mut(position) {
                Some(group) => {
                    group.threads += 1;
                    group.processes.push(process.id);
                    group.processes.dedup();
                }
                None => groups.push(Group {
                    first: summary,
                    threads: 1,
                    processes: vec![process.id],
                }),
            }
        }
    }
    // A thread that is like many others is one of a pool, and has nothing to do.
    groups.sort_by_key(|group| {
        (
            group.first.role,
            group.first.role == Role::Other && group.threads > 1,
        )
    });
    let has_cause = groups
        .first()
        .is_some_and(|group| group.first.role < Role::Main);
    let mut position = 0;
    groups.retain(|group| {
        position += 1;
        let is_guess = group.first.role > Role::Main;
        position == 1
            || (group.first.site().is_some() && !(has_cause && is_guess))
            || group.first.role < Role::Main
    });
    groups.truncate(MOST_GROUPS);
    groups
}

/// The processes that are not where most of their siblings are.
fn odd_ones(by_process: &[Vec<ThreadSummary<'_>>]) -> Vec<ProcessId> {
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for first in by_process.iter().map(|summaries| &summaries[0]) {
        if let Some(parent) = first.process.parent {
            families
                .entry(parent)
                .or_default()
                .push((first.process.id, first.signature()));
        }
    }
    let mut odd = Vec::new();
    for siblings in families
        .values()
        .filter(|siblings| siblings.len() >= FEWEST_SIBLINGS)
    {
        let is_usual = |place| {
            siblings.iter().filter(|(_, other)| other == place).count() * 2 > siblings.len()
        };
        if let Some((_, usual)) = siblings.iter().find(|(_, place)| is_usual(place)) {
            odd.extend(
                siblings
                    .iter()
                    .filter(|(_, place)| place != usual)
                    .map(|(id, _)| *id),
            );
        }
    }
    odd
}
