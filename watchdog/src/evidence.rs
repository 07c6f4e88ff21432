//! Finds out what a tree is doing, before it is killed and under a deadline of its own.

use std::time::Duration;

use futures_util::future::join_all;

use crate::clock::{self, Instant};
use crate::host::Host;
use crate::process::{Process, ProcessId};
use crate::stop::{Reason, Stop};
use crate::{debuggers, sys};

const MOST_DEBUGGED: usize = 4;
/// What debuggers still get once the run is stopping.
const HURRY: Duration = Duration::from_millis(1500);
/// What a debugger then gets to end in.
const DEBUGGER_EXIT_WAIT: Duration = Duration::from_millis(500);

/// Lists the processes in question, parents first.
pub type Members<'a> = dyn Fn() -> Vec<ProcessId> + 'a;

#[derive(Default)]
pub struct Snapshot {
    /// Parents first.
    pub processes: Vec<Process>,
}

impl Snapshot {
    /// States and CPU use of every process, and native stacks of the telling ones, such as `main`.
    pub async fn take(
        host: &Host,
        members: &Members<'_>,
        main: Option<ProcessId>,
        limit: Duration,
        stop: &Stop,
    ) -> Self {
        let deadline = Instant::now() + limit;
        let mut snapshot = Self {
            processes: sys::describe_with_load(members).await,
        };
        let telling = snapshot.by_interest(main).into_iter().take(MOST_DEBUGGED);
        let chosen: Vec<_> = telling.map(|process| process.id).collect();
        let give_up = Stop::default();
        let debugged = join_all(
            chosen
                .iter()
                .map(|&id| debuggers::stacks(host, id, deadline, &give_up)),
        );
        let hurry = async {
            stop.after(HURRY).await;
            give_up.set(Reason::plain("the run is stopping"));
            // A debugger can be as stuck as its subject. Dropping it leaves it to its keeper.
            clock::sleep(DEBUGGER_EXIT_WAIT).await;
        };
        let stacks = tokio::select! {
            stacks = debugged => stacks,
            () = hurry => Vec::new(),
        };
        for (id, stacks) in chosen.into_iter().zip(stacks) {
            if let Some(process) = snapshot
                .processes
                .iter_mut()
                .find(|process| process.id == id)
            {
                process.stacks = Some(stacks);
            }
        }
        snapshot
    }

    /// Only who is there. This is quick enough for a tree that is outgrowing its limits.
    pub async fn glance(members: &Members<'_>) -> Self {
        Self {
            processes: sys::describe_living(&members()).await,
        }
    }

    /// The processes, most telling first: those that spin or are held, then `main`, and then the
    /// youngest, for which the others usually wait.
    pub fn by_interest(&self, main: Option<ProcessId>) -> Vec<&Process> {
        let mut processes: Vec<_> = self.processes.iter().rev().collect();
        processes.sort_by_key(|process| {
            (
                !process.is_held,
                !process.is_busy(),
                Some(process.id) != main,
            )
        });
        processes
    }
}
