//! Finds out what a tree is doing, before it is killed and under a deadline of its own.

use std::time::Duration;

use futures_util::future::join_all;

use super::host::Host;
use super::py_spy;
use crate::process::facts::{Branch, Process, ProcessId};
use crate::sys;
use crate::sys::Tree;
use crate::time::clock::{self, Instant};
use crate::time::stop::{Reason, Stop};

const MOST_UNWOUND: usize = 256;
/// How many processes py-spy is run on.
const MOST_DEBUGGED: usize = 16;
/// What the evidence still gets once the run is stopping.
const HURRY: Duration = Duration::from_millis(1500);
/// What a keeper or a debugger gets beyond its deadline, to answer or to end in.
const ANSWER_WAIT: Duration = Duration::from_millis(500);

/// The processes in question.
#[derive(Clone, Copy)]
pub struct Scope {
    /// Only this part of the tree.
    pub below: Option<Branch>,
    /// The one that runs the tests, where that is known.
    pub main: Option<ProcessId>,
}

impl Scope {
    /// Parents first.
    pub fn members(self, tree: &Tree<'_>) -> Vec<ProcessId> {
        let in_tree = tree.members();
        let Some(branch) = self.below else {
            return in_tree;
        };
        let mut members = sys::with_descendants(branch.root);
        members.retain(|id| branch.has_root || *id != branch.root);
        members.retain(|id| in_tree.contains(id));
        members
    }
}

#[derive(Default)]
pub struct Snapshot {
    /// Parents first.
    pub processes: Vec<Process>,
}

impl Snapshot {
    /// The state, the CPU use and the native stacks of every process.
    pub async fn take(tree: &mut Tree<'_>, scope: Scope, deadline: Instant, stop: &Stop) -> Self {
        let has_time = !deadline.remaining().is_zero();
        let mut snapshot = Self {
            processes: sys::describe_with_load(&|| scope.members(tree)).await,
        };
        let most_relevant = snapshot
            .by_interest(scope.main)
            .into_iter()
            .take(MOST_UNWOUND);
        let chosen: Vec<_> = most_relevant.map(|process| process.id).collect();
        if !has_time || chosen.is_empty() {
            return snapshot;
        }
        let longest = if stop.get().is_some() {
            HURRY - ANSWER_WAIT
        } else {
            Duration::MAX
        };
        let limit = deadline.remaining().min(longest);
        tree.ask_for_stacks(&chosen, limit);
        tokio::select! {
            () = tree.await_stacks(chosen.len()) => {}
            () = clock::sleep(limit + ANSWER_WAIT) => {}
            () = stop.after(HURRY) => {}
        }
        for process in snapshot
            .processes
            .iter_mut()
            .filter(|process| chosen.contains(&process.id))
        {
            process.stacks = tree
                .stacks_of(process.id)
                .or(Some(Err("no time was left".into())));
        }
        snapshot
    }

    /// Has py-spy, where it is installed, fill in the Python stacks that are missing.
    pub async fn ask_py_spy(&mut self, host: &Host, deadline: Instant, stop: &Stop) {
        let give_up = Stop::default();
        let lacking = self
            .processes
            .iter_mut()
            .rev()
            .filter(|process| py_spy::could_add_to(process));
        let debugged = join_all(
            lacking
                .take(MOST_DEBUGGED)
                .map(|process| py_spy::add_to(process, host, deadline, &give_up)),
        );
        let hurry = async {
            stop.after(HURRY).await;
            give_up.set(Reason::plain("the run is stopping"));
            // A debugger can be as stuck as its subject. Dropping it leaves it to its keeper.
            clock::sleep(ANSWER_WAIT).await;
        };
        tokio::select! {
            _ = debugged => {}
            () = hurry => {}
        }
    }

    /// Only who is there. This is quick enough for a tree that is outgrowing its limits.
    pub async fn glance(tree: &Tree<'_>, scope: Scope) -> Self {
        Self {
            processes: sys::describe_living(&scope.members(tree)).await,
        }
    }

    /// The processes, most relevant first: those that are blocked or spin, then `main`, and then the
    /// youngest, for which the others usually wait.
    pub fn by_interest(&self, main: Option<ProcessId>) -> Vec<&Process> {
        let mut processes: Vec<_> = self.processes.iter().rev().collect();
        processes.sort_by_key(|process| {
            (
                !process.is_blocked,
                !process.is_busy(),
                Some(process.id) != main,
                process.is_a_cleaner(),
            )
        });
        processes
    }
}
