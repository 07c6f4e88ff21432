//! The helper process, which walks the stacks of other processes' threads.
//!
//! It writes each process's stacks twice: with exported names alone, and then with what `.pdb`
//! files add. So there is an answer even if such a file is too large to read in time, or is damaged
//! and ends this process.

use std::io::{self, Write};
use std::os::windows::io::RawHandle;

use serde::{Deserialize, Serialize};
use shardwatch_unwinder::Detail;
use windows_sys::Win32::System::Diagnostics::Debug::{
    AddrModeFlat, CONTEXT, CONTEXT_FULL_AMD64, GetThreadContext, STACKFRAME64, StackWalk64,
    SymFunctionTableAccess64, SymGetModuleBase64,
};
use windows_sys::Win32::System::SystemInformation::IMAGE_FILE_MACHINE_AMD64;

use super::handles::check;
use super::inspect;
use super::symbols::Symbols;
use super::threads::ThreadHandle;
use crate::stack::{Fault, NativeStacks, Thread};
use crate::sys::Pid;
use crate::sys::news::Taken;

pub(super) const ROLE: &str = "unwinder";
const MOST_THREADS: usize = 1024;
const MOST_FRAMES: usize = 256;
/// Tells the reader of a first answer why it has few names.
const FIRST_SOURCE: &str = "dbghelp without .pdb files";

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub pids: Vec<Pid>,
    /// What has happened to the one process, if that is held in its crash.
    pub fault: Option<Fault>,
}

/// Reads the task from standard input, and writes a line for each answer.
pub(super) fn serve() -> io::Result<()> {
    let task: Task = serde_json::from_reader(io::stdin().lock())?;
    let mut walked = Vec::new();
    for pid in task.pids {
        let stacks = match stacks_of(pid, task.fault.clone()) {
            Ok(stacks) => Ok(stacks),
            Err(_) if inspect::living(vec![pid]).is_empty() => Ok(NativeStacks::default()),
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
    let mut threads = Vec::new();
    for (position, handle) in ThreadHandle::all_of(pid).into_iter().enumerate() {
        let is_at_fault = fault
            .as_ref()
            .is_some_and(|fault| fault.thread == handle.id);
        if (position >= MOST_THREADS && !is_at_fault) || handle.suspend().is_err() {
            continue;
        }
        let addresses = walk(symbols.process(), &handle).unwrap_or_default();
        let _ = handle.resume();
        let frames = addresses.iter().enumerate();
        let id = handle.id as u64;
        threads.push(Thread {
            title: format!("thread {id} \"{}\"", handle.name()),
            id: Some(handle.id),
            is_first: position == 0,
            frames: frames
                .map(|(depth, address)| symbols.frame(*address, depth > 0))
                .collect(),
            is_held: false,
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

/// Windows needs this alignment, which the bindings do not state.
#[derive(Default)]
#[repr(C, align(16))]
struct Registers(CONTEXT);

/// Where each call of a suspended thread will go on, innermost first.
fn walk(process: RawHandle, thread: &ThreadHandle) -> io::Result<Vec<u64>> {
    let mut registers = Registers::default();
    registers.0.ContextFlags = CONTEXT_FULL_AMD64;
    // SAFETY: the pointer is to a live, aligned local.
    check(unsafe { GetThreadContext(thread.raw(), &raw mut registers.0) })?;
    let mut frame = STACKFRAME64::default();
    let places = [
        &mut frame.AddrPC,
        &mut frame.AddrStack,
        &mut frame.AddrFrame,
    ];
    let values = [registers.0.Rip, registers.0.Rsp, registers.0.Rbp];
    for (place, value) in places.into_iter().zip(values) {
        place.Offset = value;
        place.Mode = AddrModeFlat;
    }
    let mut addresses = Vec::new();
    while addresses.len() < MOST_FRAMES {
        // SAFETY: the pointers are to live locals, and `process` has its symbols loaded.
        let has_frame = unsafe {
            StackWalk64(
                IMAGE_FILE_MACHINE_AMD64.into(),
                process,
                thread.raw(),
                &raw mut frame,
                (&raw mut registers.0).cast(),
                None,
                Some(SymFunctionTableAccess64),
                Some(SymGetModuleBase64),
                None,
            )
        } != 0;
        // The first is 0 after a call through a null pointer.
        if !has_frame || (frame.AddrPC.Offset == 0 && !addresses.is_empty()) {
            break;
        }
        addresses.push(frame.AddrPC.Offset);
    }
    Ok(addresses)
}
