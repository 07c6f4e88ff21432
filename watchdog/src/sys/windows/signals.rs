//! What Windows has in place of signals: a console's events, and ways to reach into a process.

use std::io;
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut, without_provenance};

use tokio::signal::windows::{self, CtrlBreak, CtrlC, CtrlClose, CtrlShutdown};
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleW, GetProcAddress};
use windows_sys::Win32::System::Threading::{
    CreateRemoteThread, LPTHREAD_START_ROUTINE, PROCESS_CREATE_THREAD, PROCESS_QUERY_INFORMATION,
    PROCESS_TERMINATE, PROCESS_VM_OPERATION, PROCESS_VM_READ, PROCESS_VM_WRITE, TerminateProcess,
};
use windows_sys::core::{s, w};

use super::handles::own;
use super::inspect::open;
use super::job::KILLED;
use crate::process::facts::ProcessId;
use crate::process::termination::{LINUX_SIGNALS, Signal, SignalRequest};
use crate::sys::Pid;

const SIGHUP: i32 = 1;
const SIGINT: i32 = 2;
const SIGTERM: i32 = 15;
/// As C's runtime numbers it.
const SIGBREAK: i32 = 21;

pub fn kill(process: ProcessId) {
    end_with(process.0, KILLED);
}

pub(super) fn end_with(pid: Pid, status: u32) {
    if let Ok(handle) = open(pid, PROCESS_TERMINATE) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(handle.as_raw_handle(), status) };
    }
}

/// No process asks for a signal here, so none is sent.
pub fn signal_and_wake(_process: ProcessId, _number: i32) {}

/// Has Python's `faulthandler` write its stacks, which it can while the interpreter lock is held.
///
/// It does so at any exception, even one that is then dealt with. So a new thread in the process
/// calls a function of Windows' that tries a bad address, catches the exception and returns.
pub fn ask_for_python_stacks(process: ProcessId, _signal: i32) {
    let access = PROCESS_CREATE_THREAD
        | PROCESS_QUERY_INFORMATION
        | PROCESS_VM_OPERATION
        | PROCESS_VM_READ
        | PROCESS_VM_WRITE;
    let Ok(handle) = open(process.0, access) else {
        return;
    };
    // SAFETY: kernel32 has one address in every process, and this function takes one pointer as a
    // thread's does. The thread's handle is new.
    unsafe {
        let function = GetProcAddress(GetModuleHandleW(w!("kernel32.dll")), s!("IsBadCodePtr"));
        let start: LPTHREAD_START_ROUTINE = std::mem::transmute(function);
        if start.is_some() {
            let bad_address = without_provenance(1);
            let process = handle.as_raw_handle();
            let thread = CreateRemoteThread(process, null(), 0, start, bad_address, 0, null_mut());
            drop(own(thread));
        }
    }
}

/// The signal that has this number on Linux, if one has.
pub(crate) fn known_signal(number: i32) -> Option<Signal> {
    (1..=64).contains(&number).then(|| signal_of(number))
}

pub(crate) fn signal_of(number: i32) -> Signal {
    let name = match LINUX_SIGNALS.get((number - 1) as usize) {
        Some(name) => format!("SIG{name}"),
        None => format!("signal {number}"),
    };
    Signal { number, name }
}

/// Nothing pauses a run on Windows.
pub(crate) fn pause_self() {}

/// The events that cancel a run. After the last two, Windows ends us within seconds.
pub(crate) struct Signals {
    control_c: CtrlC,
    control_break: CtrlBreak,
    close: CtrlClose,
    shutdown: CtrlShutdown,
}

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self {
            control_c: windows::ctrl_c()?,
            control_break: windows::ctrl_break()?,
            close: windows::ctrl_close()?,
            shutdown: windows::ctrl_shutdown()?,
        })
    }

    pub(crate) async fn next(&mut self) -> SignalRequest {
        SignalRequest::Cancel(tokio::select! {
            _ = self.control_c.recv() => signal_of(SIGINT),
            _ = self.control_break.recv() => Signal { number: SIGBREAK, name: "SIGBREAK".into() },
            _ = self.close.recv() => signal_of(SIGHUP),
            _ = self.shutdown.recv() => signal_of(SIGTERM),
        })
    }
}
