//! Reads the registers of suspended threads, and gives up on those that do not answer.
//!
//! A thread hands them over itself, which one that is stuck in a driver never does. Nor does one
//! under Wine that has yet to start.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use windows_sys::Win32::System::Diagnostics::Debug::{
    CONTEXT, CONTEXT_FULL_AMD64, GetThreadContext,
};

use crate::sys::Pid;
use crate::sys::windows::handles::check;
use crate::sys::windows::threads::ThreadHandle;

/// How long after the latest answer the next may still come.
const REGISTERS_WAIT: Duration = Duration::from_secs(2);
const READER_STACK_BYTES: usize = 128 << 10;

/// Windows needs this alignment, which the bindings do not state.
#[derive(Default)]
#[repr(C, align(16))]
pub(super) struct Registers(pub CONTEXT);

/// By thread, for those that have answered. All are asked at once, so that those which are stuck
/// cost one wait between them.
pub(super) fn of_all(threads: &[Arc<ThreadHandle>]) -> HashMap<Pid, io::Result<Registers>> {
    let (sender, answers) = mpsc::channel();
    for thread in threads {
        let asked = Arc::clone(thread);
        let own_sender = sender.clone();
        let reader = thread::Builder::new().stack_size(READER_STACK_BYTES);
        let reading = reader.spawn(move || drop(own_sender.send((asked.id, of(&asked)))));
        if let Err(error) = reading {
            let _ = sender.send((thread.id, Err(error)));
        }
    }
    drop(sender);
    std::iter::from_fn(|| answers.recv_timeout(REGISTERS_WAIT).ok()).collect()
}

fn of(thread: &ThreadHandle) -> io::Result<Registers> {
    let mut registers = Registers::default();
    registers.0.ContextFlags = CONTEXT_FULL_AMD64;
    // SAFETY: the pointer is to a live, aligned local.
    check(unsafe { GetThreadContext(thread.raw(), &raw mut registers.0) })?;
    Ok(registers)
}
