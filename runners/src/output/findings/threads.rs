//! Picks the threads of one process that may explain a hang or a crash.

use shardwatch_watchdog::{Frame, Process, Thread};

use super::frames::{self, is_system, is_the_suites};

/// How many frames are shown of a thread that has none but an interpreter's.
const MOST_OF_AN_INTERPRETER: usize = 6;

/// Why a thread is shown, the strongest reason first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Role {
    Crashed,
    /// It is stopped, or in a wait in the kernel that nothing can interrupt.
    Blocked,
    /// Most of its process's siblings are in one other place.
    Odd,
    Busy,
    OnLock,
    /// It is the one that runs the test, or its process's first.
    Main,
    /// The main one may be waiting for it.
    Other,
    /// It is the main one, and only waits for the others to end.
    Finished,
}

/// One thread, with the frames that say where it is, innermost first.
pub struct ThreadSummary<'a> {
    pub process: &'a Process,
    /// `None` for a process's main thread.
    pub title: Option<&'a str>,
    pub role: Role,
    pub native: Vec<&'a Frame>,
    /// Only the suite's own. They come after the native ones.
    pub python: Vec<&'a Frame>,
}

impl<'a> ThreadSummary<'a> {
    /// The innermost frame that is neither a language's own nor generated code.
    pub fn site(&self) -> Option<&'a Frame> {
        self.native
            .iter()
            .chain(&self.python)
            .copied()
            .find(|frame| !is_system(frame) && !frame.file.is_empty())
    }

    /// What threads that are in the same place have in common. One that spins is never at quite
    /// the same instruction twice.
    pub(super) fn signature(&self) -> Vec<(&'a str, &'a str, Option<u64>)> {
        let mut own: Vec<_> = self
            .native
            .iter()
            .filter(|frame| !is_system(frame))
            .collect();
        if !self.python.is_empty() {
            own.drain(..own.len().saturating_sub(1));
        } else if own.is_empty() {
            own.extend(&self.native);
        }
        let place = |frame: &&'a Frame| {
            let position = frame.line.map(u64::from).or(frame.offset);
            let is_moving = self.role == Role::Busy && frame.address.is_some();
            (
                frame.function.as_str(),
                frame.file.as_str(),
                position.filter(|_| !is_moving),
            )
        };
        own.into_iter().chain(&self.python).map(place).collect()
    }
}

/// A thread as the system knows it, as Python does, or both.
struct Pair<'a> {
    native: Option<&'a Thread>,
    python: Option<&'a Thread>,
}

pub(super) fn of(process: &Process) -> Vec<ThreadSummary<'_>> {
    let pairs = pairs(process);
    let main = main_position(process, &pairs);
    let mut summaries = Vec::new();
    for (position, pair) in pairs.iter().enumerate() {
        let is_main = position == main;
        let role = match strong_role(process, pair, is_main) {
            Some(role) => role,
            None if is_main && pair.python.is_some() && !is_at_work(pair) => Role::Finished,
            None if is_main => Role::Main,
            None if may_be_awaited(pair, &pairs[main]) => Role::Other,
            None => continue,
        };
        let mut native = pair.native.map_or(&[][..], |thread| &thread.frames);
        // The handler of a fatal signal is no part of the fault.
        if role == Role::Crashed
            && process.fault().is_some_and(|fault| fault.was_handled)
            && let Some(trampoline) = native.iter().position(|frame| frame.is_signal)
        {
            native = &native[trampoline + 1..];
        }
        let python = pair.python.into_iter().flat_map(|thread| &thread.frames);
        let python: Vec<_> = python.filter(|frame| is_the_suites(frame)).collect();
        let mut shown = frames::native(native);
        if shown.is_empty() && python.is_empty() {
            shown.extend(native.iter().take(MOST_OF_AN_INTERPRETER));
        }
        summaries.push(ThreadSummary {
            process,
            title: pair
                .native
                .or(pair.python)
                .filter(|_| !is_main)
                .map(|thread| thread.title.as_str()),
            role,
            native: shown,
            python,
        });
    }
    summaries.sort_by_key(|summary| summary.role);
    summaries
}

/// The busiest come first.
fn pairs(process: &Process) -> Vec<Pair<'_>> {
    let threads = process.threads();
    let mut pairs: Vec<_> = threads
        .iter()
        .map(|thread| Pair {
            native: Some(thread),
            python: None,
        })
        .collect();
    for (position, python) in process.python.iter().enumerate() {
        let is_same = |native: &Thread| {
            (python.id.is_some() && native.id == python.id)
                || native.memory.contains(&python.memory.start)
        };
        let main = || {
            threads
                .iter()
                .position(|thread| position == 0 && process.is_main_thread(thread))
        };
        match threads.iter().position(is_same).or_else(main) {
            Some(found) => pairs[found].python = Some(python),
            None => pairs.push(Pair {
                native: None,
                python: Some(python),
            }),
        }
    }
    pairs.sort_by_key(|pair| {
        pair.native
            .and_then(|thread| process.place_by_load(thread))
            .unwrap_or(usize::MAX)
    });
    pairs
}

/// libtest starts a thread for the test, and its first thread only waits for that one.
fn main_position(process: &Process, pairs: &[Pair<'_>]) -> usize {
    let threads = || {
        pairs
            .iter()
            .enumerate()
            .filter_map(|(position, pair)| Some((position, pair.native?)))
    };
    let first = threads().find(|(_, thread)| process.is_main_thread(thread));
    let of_libtest = first
        .filter(|(_, thread)| is_harness(thread))
        .and_then(|_| {
            threads()
                .filter(|(_, thread)| !is_harness(thread))
                .min_by_key(|(_, thread)| (!calls(thread, "run_test_in_process"), thread.id))
        });
    of_libtest.or(first).map_or(0, |(position, _)| position)
}

fn is_harness(thread: &Thread) -> bool {
    calls(thread, "run_tests_console") && !calls(thread, "run_test_in_process")
}

fn calls(thread: &Thread, name: &str) -> bool {
    let mut frames = thread.frames.iter();
    frames.any(|frame| frame.function.contains(name))
}

fn strong_role(process: &Process, pair: &Pair<'_>, is_main: bool) -> Option<Role> {
    if process.has_crashed() {
        let is_at_fault = match process.fault() {
            Some(fault) => pair
                .native
                .is_some_and(|thread| thread.id == Some(fault.thread)),
            None => pair
                .python
                .is_some_and(|thread| thread.title.starts_with("Current")),
        };
        return is_at_fault.then_some(Role::Crashed);
    }
    if process.is_blocked && is_main {
        return Some(Role::Blocked);
    }
    let Some(thread) = pair.native else {
        return (is_main && process.is_busy()).then_some(Role::Busy);
    };
    if thread.is_blocked {
        Some(Role::Blocked)
    } else if process.place_by_load(thread).is_some() {
        Some(Role::Busy)
    } else {
        frames::waits_for_a_lock(thread).then_some(Role::OnLock)
    }
}

fn is_at_work(pair: &Pair<'_>) -> bool {
    let mut frames = pair.python.into_iter().flat_map(|thread| &thread.frames);
    frames.any(|frame| is_the_suites(frame) && !is_system(frame))
}

fn may_be_awaited(pair: &Pair<'_>, main: &Pair<'_>) -> bool {
    let Some(main_in_python) = main.python else {
        return pair.native.is_some_and(|thread| !is_harness(thread));
    };
    let mut main_frames = main.native.into_iter().flat_map(|thread| &thread.frames);
    let main_waits = main_in_python.frames.first().is_some_and(is_system)
        || main_frames.any(|frame| frame.function.starts_with("PyThread_acquire_lock"))
        || !is_at_work(main);
    main_waits && is_at_work(pair)
}
