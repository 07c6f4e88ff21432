//! Finds out what a tree is doing, before it is killed and under a deadline of its own.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use shardwatch_reports::text;

use super::Keepers;
use super::debuggers::{self, NativeStacks};
use crate::clock::{self, Instant};
use crate::os::{self, Pid, ProcessInfo};
use crate::stop::{Reason, Stop};

/// CPU time is counted in ticks of 10 ms, so this tells use to a twentieth of a core.
const SAMPLE: Duration = Duration::from_millis(200);
const BUSY_CORES: f64 = 0.1;
const MOST_DEBUGGED: usize = 4;
const BLOCKING_READ: Duration = Duration::from_millis(500);
/// What debuggers still get once the run is stopping.
const HURRY: Duration = Duration::from_millis(1500);

/// Lists the processes in question, parents first.
pub(crate) type Members<'a> = dyn Fn() -> Vec<Pid> + 'a;

#[derive(Default)]
pub(crate) struct Snapshot {
    /// Parents first.
    pub processes: Vec<Process>,
}

pub(crate) struct Process {
    pub info: ProcessInfo,
    command: String,
    wait_channel: Option<String>,
    /// Cores in use, if that was measured.
    cores: Option<f64>,
    pub busiest_thread: Option<Pid>,
    pub stacks: Option<Result<NativeStacks, String>>,
}

impl Snapshot {
    /// States and CPU use of every process, and native stacks of the telling ones, such as `main`.
    pub(crate) async fn take(
        keepers: &Keepers,
        members: &Members<'_>,
        main: Option<Pid>,
        limit: Duration,
        stop: &Stop,
    ) -> Self {
        let deadline = Instant::now() + limit;
        let before = os::living(members());
        let threads_before: HashMap<_, _> = before
            .iter()
            .flat_map(|info| os::thread_times(info.pid))
            .collect();
        let began = Instant::now();
        clock::sleep(SAMPLE).await;
        let after = os::living(members());
        let elapsed = began.elapsed().as_secs_f64();
        let mut processes = describe(after).await;
        for process in &mut processes {
            let earlier = before
                .iter()
                .find(|earlier| earlier.pid == process.info.pid);
            process.cores = Some(
                (process.info.cpu_seconds - earlier.map_or(0.0, |earlier| earlier.cpu_seconds))
                    / elapsed,
            );
            let used = os::thread_times(process.info.pid)
                .into_iter()
                .map(|(id, ticks)| {
                    (
                        ticks.saturating_sub(threads_before.get(&id).copied().unwrap_or(0)),
                        id,
                    )
                });
            process.busiest_thread = used.max().filter(|_| process.is_busy()).map(|(_, id)| id);
        }

        let mut snapshot = Self { processes };
        let chosen: Vec<_> = snapshot
            .by_interest(main)
            .iter()
            .take(MOST_DEBUGGED)
            .map(|process| process.info.pid)
            .collect();
        let give_up = Stop::default();
        let debugged = join_all(
            chosen
                .iter()
                .map(|&pid| debuggers::stacks(keepers, pid, deadline, &give_up)),
        );
        let hurry = async {
            stop.after(HURRY).await;
            give_up.set(Reason::plain("the run is stopping"));
            // A debugger can be as stuck as its subject. Dropping it leaves it to its keeper.
            clock::sleep(BLOCKING_READ).await;
        };
        let stacks = tokio::select! {
            stacks = debugged => stacks,
            () = hurry => Vec::new(),
        };
        for (pid, stacks) in chosen.into_iter().zip(stacks) {
            if let Some(process) = snapshot
                .processes
                .iter_mut()
                .find(|process| process.info.pid == pid)
            {
                process.stacks = Some(stacks);
            }
        }
        snapshot
    }

    /// Only who is there. Quick enough for a tree that is outgrowing its limits.
    pub(crate) async fn glance(members: &Members<'_>) -> Self {
        Self {
            processes: describe(os::living(members())).await,
        }
    }

    /// Those that spin or are held come first, then `main`, then the youngest, for which the others
    /// usually wait.
    pub(crate) fn by_interest(&self, main: Option<Pid>) -> Vec<&Process> {
        let mut processes: Vec<_> = self.processes.iter().rev().collect();
        processes.sort_by_key(|process| {
            (
                !process.info.is_held(),
                !process.is_busy(),
                Some(process.info.pid) != main,
            )
        });
        processes
    }
}

impl Process {
    fn is_busy(&self) -> bool {
        self.cores.is_some_and(|cores| cores >= BUSY_CORES)
    }

    pub(crate) fn title(&self) -> String {
        format!(
            "`{}` (pid {})",
            text::shorten(&self.command, 300),
            self.info.pid
        )
    }

    /// As in `busy (1.0 cores)` or `idle, sleeping in futex_wait`.
    pub(crate) fn condition(&self) -> String {
        let channel = self
            .wait_channel
            .as_ref()
            .map(|channel| format!(" in {channel}"))
            .unwrap_or_default();
        let state = format!("{}{channel}", self.info.state());
        match self.cores {
            Some(cores) if self.is_busy() => format!("busy ({cores:.1} cores), {state}"),
            Some(_) => format!("idle, {state}"),
            None => state,
        }
    }
}

pub(super) async fn describe(all: Vec<ProcessInfo>) -> Vec<Process> {
    let pids: Vec<_> = all.iter().map(|info| info.pid).collect();
    let commands =
        abandonable(move || pids.into_iter().map(os::command_line).collect::<Vec<_>>()).await;
    let commands = commands
        .into_iter()
        .flatten()
        .chain(std::iter::repeat(None));
    let describe = |(info, command): (ProcessInfo, Option<String>)| Process {
        command: command.unwrap_or_else(|| info.name.clone()),
        wait_channel: os::wait_channel(info.pid),
        info,
        cores: None,
        busiest_thread: None,
        stacks: None,
    };
    all.into_iter().zip(commands).map(describe).collect()
}

/// Runs a read that a stuck driver could block for ever, and gives up on it after a moment.
pub(super) async fn abandonable<T: Send + 'static>(
    read: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (answer, answered) = tokio::sync::oneshot::channel();
    // A test may have filled the process table, and then there is no answer either.
    std::thread::Builder::new()
        .spawn(move || drop(answer.send(read())))
        .ok()?;
    tokio::select! {
        biased;
        answer = answered => answer.ok(),
        () = clock::sleep(BLOCKING_READ) => None,
    }
}
