//! The helper process, which walks the stacks of other processes' threads.
//!
//! It writes each process's stacks twice: with exported names alone, and then with what `.pdb`
//! files add. So there is an answer even if such a file is too large to read in time, or is damaged
//! and ends this process.

use std::io::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shardwatch_unwinder::Detail;

use super::calls::walk;
use super::registers;
use super::symbols::Symbols;
use crate::process::stack::{Fault, NativeStacks, Thread};
use crate::sys::Pid;
use crate::sys::news::Taken;
use crate::sys::windows::inspect;
use crate::sys::windows::threads::ThreadHandle;

pub(in crate::sys::windows) const ROLE: &str = "unwinder";
const MOST_THREADS: usize = 1024;
/// Tells the reader of a first answer why it has few names.
const FIRST_SOURCE: &str = "dbghelp without .pdb files";

#[derive(Serialize, Deserialize)]
pub(in crate::sys::windows) struct Task {
    pub pids: Vec<Pid>,
    /// What has happened to the one process, if that is held in its crash.
    pub fault: Option<Fault>,
}

/// Reads the task from standard input, and writes a line for each answer.
pub(in crate::sys::windows) fn serve() -> io::Result<()> {
    let task: Task = serde_json::from_reader(io::stdin().lock())?;
    let mut walked = Vec::new();
    for pid in task.pids {
        let stacks = match stacks_of(pid, task.fault.clone()) {
            Ok(stacks) => Ok(stacks),
            Err(_) if !inspect::ProcessInfo::of(pid).is_some_and(|info| info.is_alive()) => {
                Ok(NativeStacks::default())
            }
            Err(error) => Err(format!("it cannot be read: {error}")),
        };
        let taken = Taken {
            pid,
            command: inspect::command_line(pid).unwrap_or_default(),
            rank: None,
            stacks,
        };
        answer(&taken)?;
        walked.push(taken);
    }
    for mut taken in walked {
        if let Ok(stacks) = &mut taken.stacks
            && let Ok(symbols) = Symbols::of(taken.pid, Detail::Lines)
        {
            add_names_and_lines(stacks, &symbols);
            answer(&taken)?;
        }
    }
    Ok(())
}

fn answer(taken: &Taken) -> io::Result<()> {
    let line = serde_json::to_string(taken)? + "\n";
    io::stdout().write_all(line.as_bytes())
}

fn add_names_and_lines(stacks: &mut NativeStacks, symbols: &Symbols) {
    for thread in &mut stacks.threads {
        for (depth, frame) in thread.frames.iter_mut().enumerate() {
            let Some(address) = frame.address else {
                continue;
            };
            let named = symbols.frame(address, depth > 0);
            // The process has gone on meanwhile, and may have unloaded the library.
            if !named.function.is_empty() && named.library == frame.library {
                *frame = named;
            }
        }
    }
    stacks.debugger = None;
}

fn stacks_of(pid: Pid, fault: Option<Fault>) -> io::Result<NativeStacks> {
    let symbols = Symbols::of(pid, Detail::Symbols)?;
    let at_fault = fault.as_ref().map(|fault| fault.thread);
    let all_threads = ThreadHandle::all_of(pid);
    let first = all_threads.first().map(|handle| handle.id);
    let mut suspended = Vec::new();
    for (position, handle) in all_threads.into_iter().enumerate() {
        let is_wanted = position < MOST_THREADS || at_fault == Some(handle.id);
        if is_wanted && handle.suspend().is_ok() {
            suspended.push(Arc::new(handle));
        }
    }
    let mut all_registers = registers::of_all(&suspended);
    let mut threads = Vec::new();
    for handle in suspended {
        let answer = all_registers.remove(&handle.id);
        let is_blocked = answer.is_none();
        let addresses = match answer {
            Some(Ok(registers)) => walk(&symbols, &handle, registers),
            _ => Vec::new(),
        };
        let _ = handle.resume();
        let frames = addresses.iter().enumerate();
        let id = handle.id as u64;
        threads.push(Thread {
            title: format!("thread {id} \"{}\"", handle.name()),
            id: Some(handle.id),
            is_first: first == Some(handle.id),
            frames: frames
                .map(|(depth, address)| symbols.frame(*address, depth > 0))
                .collect(),
            is_blocked,
            memory: id..id + 1,
        });
    }
    Ok(NativeStacks {
        debugger: Some(FIRST_SOURCE.into()),
        threads,
        fault,
        ..NativeStacks::default()
    })
}
