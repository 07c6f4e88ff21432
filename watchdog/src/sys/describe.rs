//! Describes processes for a report, without ever blocking on one that is stuck in a driver.

use std::collections::HashMap;
use std::time::Duration;

use super::Pid;
use super::inspect::{self, ProcessInfo};
use crate::process::facts::{Process, ProcessId};
use crate::time::clock::{self, Instant};

/// CPU time is counted in ticks of 10 ms, so this tells use to a twentieth of a core.
const SAMPLE: Duration = Duration::from_millis(200);
const BLOCKING_READ: Duration = Duration::from_millis(500);

pub(super) fn living(ids: &[ProcessId]) -> Vec<ProcessInfo> {
    let found = ids.iter().filter_map(|id| ProcessInfo::of(id.0));
    found.filter(ProcessInfo::is_alive).collect()
}

pub fn is_alive(process: ProcessId) -> bool {
    !living(&[process]).is_empty()
}

pub(crate) async fn describe_living(ids: &[ProcessId]) -> Vec<Process> {
    describe(&living(ids)).await
}

/// As `describe_living`, with how busy each process is over a moment.
pub(crate) async fn describe_with_load(members: &dyn Fn() -> Vec<ProcessId>) -> Vec<Process> {
    let before = living(&members());
    let seconds_before: HashMap<_, _> = before
        .iter()
        .filter_map(|info| Some((info.pid, inspect::cpu_seconds(info.pid)?)))
        .collect();
    let ticks_before: HashMap<_, _> = before
        .iter()
        .flat_map(|info| inspect::thread_times(info.pid))
        .collect();
    let began = Instant::now();
    clock::sleep(SAMPLE).await;
    let after = living(&members());
    let seconds_after: Vec<_> = after
        .iter()
        .map(|info| inspect::cpu_seconds(info.pid).unwrap_or(0.0))
        .collect();
    let elapsed = began.elapsed().as_secs_f64();
    let mut processes = describe(&after).await;
    for (process, seconds) in processes.iter_mut().zip(seconds_after) {
        let pid = process.id.0;
        let used = seconds - seconds_before.get(&pid).unwrap_or(&0.0);
        process.cores = Some(used / elapsed);
        if process.is_busy() {
            process.busy_threads = busy_threads(pid, &ticks_before);
        }
    }
    processes
}

/// The threads that have used at least a quarter as much as the busiest, which is first.
fn busy_threads(pid: Pid, ticks_before: &HashMap<Pid, u64>) -> Vec<ProcessId> {
    let mut used: Vec<_> = inspect::thread_times(pid)
        .into_iter()
        .map(|(thread, ticks)| {
            (
                ticks.saturating_sub(*ticks_before.get(&thread).unwrap_or(&0)),
                thread,
            )
        })
        .collect();
    used.sort_by(|a, b| b.cmp(a));
    let most = used.first().map_or(0, |(ticks, _)| *ticks);
    used.retain(|(ticks, _)| *ticks > 0 && ticks * 4 >= most);
    used.into_iter()
        .map(|(_, thread)| ProcessId(thread))
        .collect()
}

pub(super) async fn describe(all: &[ProcessInfo]) -> Vec<Process> {
    let pids: Vec<_> = all.iter().map(|info| info.pid).collect();
    let read_commands = move || {
        pids.into_iter()
            .map(|pid| (inspect::command_line(pid), inspect::rank(pid)))
            .collect::<Vec<_>>()
    };
    let mut commands = abandonable(read_commands)
        .await
        .unwrap_or_default()
        .into_iter();
    let describe = |info: &ProcessInfo| {
        let (command, rank) = commands.next().unwrap_or_default();
        let command = command.unwrap_or_else(|| info.name.clone());
        Process {
            parent: Some(ProcessId(info.parent)),
            rank,
            state: info.state(),
            is_blocked: info.is_blocked(),
            wait_channel: inspect::wait_channel(info.pid),
            resident_bytes: info.resident_bytes,
            ..Process::bare(ProcessId(info.pid), command)
        }
    };
    all.iter().map(describe).collect()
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
