//! Walks one thread's stack, from its registers and its process's unwind tables.

use std::ptr::{null_mut, without_provenance};

use windows_sys::Win32::System::Diagnostics::Debug::{
    AddrModeFlat, ReadProcessMemory, STACKFRAME64, StackWalk64, SymFunctionTableAccess64,
    SymGetModuleBase64,
};
use windows_sys::Win32::System::SystemInformation::IMAGE_FILE_MACHINE_AMD64;

use super::registers::Registers;
use super::symbols::Symbols;
use crate::sys::windows::threads::ThreadHandle;

const MOST_FRAMES: usize = 256;

/// Where each call of a suspended thread will go on, innermost first.
pub(super) fn walk(symbols: &Symbols, thread: &ThreadHandle, mut registers: Registers) -> Vec<u64> {
    let mut addresses = Vec::from_iter(undo_bad_call(symbols, &mut registers));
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
    while addresses.len() < MOST_FRAMES {
        // SAFETY: the pointers are to live locals, and the process has its symbols loaded.
        let has_frame = unsafe {
            StackWalk64(
                IMAGE_FILE_MACHINE_AMD64.into(),
                symbols.process(),
                thread.raw(),
                &raw mut frame,
                (&raw mut registers.0).cast(),
                None,
                Some(SymFunctionTableAccess64),
                Some(SymGetModuleBase64),
                None,
            )
        } != 0;
        if !has_frame || frame.AddrPC.Offset == 0 {
            break;
        }
        addresses.push(frame.AddrPC.Offset);
    }
    addresses
}

/// Moves `registers` to the caller, if the thread has called an address at which there is no
/// memory. Returns that address. Wine's `dbghelp` would find no frame at all.
fn undo_bad_call(symbols: &Symbols, registers: &mut Registers) -> Option<u64> {
    let called = registers.0.Rip;
    let start_of_word = called - called % size_of::<u64>() as u64;
    if word_at(symbols, start_of_word).is_some() {
        return None;
    }
    registers.0.Rip = word_at(symbols, registers.0.Rsp)?;
    registers.0.Rsp += size_of::<u64>() as u64;
    Some(called)
}

fn word_at(symbols: &Symbols, address: u64) -> Option<u64> {
    let mut word = 0_u64;
    // SAFETY: the call writes no more than the size that is given, into a live local.
    let is_read = unsafe {
        ReadProcessMemory(
            symbols.process(),
            without_provenance(address as usize),
            (&raw mut word).cast(),
            size_of_val(&word),
            null_mut(),
        )
    } != 0;
    is_read.then_some(word)
}
