//! Is a tree's debugger, to hold each process that crashes until its stacks have been taken.
//!
//! Windows shows a debugger each exception twice: before the program's handlers, and again if none
//! has dealt with it. Only the second time is it a crash.

use std::collections::HashSet;
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    DBG_CONTINUE, DBG_EXCEPTION_NOT_HANDLED, NTSTATUS, STATUS_ACCESS_VIOLATION, STATUS_BREAKPOINT,
    STATUS_INVALID_HANDLE, STATUS_STACK_OVERFLOW, STATUS_WX86_BREAKPOINT,
};
use windows_sys::Win32::System::Diagnostics::Debug::{
    CREATE_PROCESS_DEBUG_EVENT, ContinueDebugEvent, DEBUG_EVENT, EXCEPTION_DEBUG_EVENT,
    EXCEPTION_DEBUG_INFO, LOAD_DLL_DEBUG_EVENT, OUTPUT_DEBUG_STRING_EVENT, RIP_EVENT,
    WaitForDebugEvent,
};

use super::taking;
use crate::process::stack::Fault;
use crate::process::termination::Signal;
use crate::sys::news::News;
use crate::sys::windows::handles::own;
use crate::sys::windows::signals;

/// How often to ask, in milliseconds, whether the tree has ended.
const POLL: u32 = 100;

/// Serves the processes that this thread has started, until the tree `has_ended`. A crash's stacks
/// may take `limit`.
///
/// Events cannot tell the end, since a child's first may come after its parent's last.
pub(in crate::sys::windows) fn follow(
    limit: Duration,
    tell: &dyn Fn(News),
    has_ended: &dyn Fn() -> bool,
) {
    let mut debugger = Debugger {
        limit,
        tell,
        loading: HashSet::new(),
        crashed: HashSet::new(),
    };
    let mut event = DEBUG_EVENT::default();
    loop {
        // SAFETY: the pointer is to a live local.
        if unsafe { WaitForDebugEvent(&raw mut event, POLL) } != 0 {
            let status = debugger.handle(&event);
            // SAFETY: it takes no pointer.
            unsafe { ContinueDebugEvent(event.dwProcessId, event.dwThreadId, status) };
        } else if has_ended() {
            return;
        }
    }
}

struct Debugger<'a> {
    limit: Duration,
    tell: &'a dyn Fn(News),
    /// The breakpoints at which a process's loader has yet to stop for us. A 32-bit process has a
    /// second loader, with a breakpoint of its own.
    loading: HashSet<(u32, NTSTATUS)>,
    /// Those that we have ended. Their other threads may have crashed too, and have yet to say so.
    crashed: HashSet<u32>,
}

impl Debugger<'_> {
    /// Returns how the process is to go on.
    fn handle(&mut self, event: &DEBUG_EVENT) -> NTSTATUS {
        let process = event.dwProcessId;
        // SAFETY: the event's code says which member it has, and the files are ours to close.
        unsafe {
            match event.dwDebugEventCode {
                CREATE_PROCESS_DEBUG_EVENT => {
                    drop(own(event.u.CreateProcessInfo.hFile));
                    self.loading.insert((process, STATUS_BREAKPOINT));
                    self.loading.insert((process, STATUS_WX86_BREAKPOINT));
                    self.crashed.remove(&process);
                }
                LOAD_DLL_DEBUG_EVENT => drop(own(event.u.LoadDll.hFile)),
                EXCEPTION_DEBUG_EVENT => return self.handle_exception(event, &event.u.Exception),
                // These are exceptions underneath, for which a program may have a handler.
                OUTPUT_DEBUG_STRING_EVENT | RIP_EVENT => return DBG_EXCEPTION_NOT_HANDLED,
                _ => {}
            }
        }
        DBG_CONTINUE
    }

    fn handle_exception(&mut self, event: &DEBUG_EVENT, info: &EXCEPTION_DEBUG_INFO) -> NTSTATUS {
        let is_crash = info.dwFirstChance == 0;
        match info.ExceptionRecord.ExceptionCode {
            code if self.loading.remove(&(event.dwProcessId, code)) => return DBG_CONTINUE,
            // Closing a bad handle is an exception only under a debugger.
            STATUS_INVALID_HANDLE if !is_crash => return DBG_CONTINUE,
            _ if self.crashed.contains(&event.dwProcessId) => {}
            _ if is_crash => self.end_in_crash(event, info),
            _ => {}
        }
        DBG_EXCEPTION_NOT_HANDLED
    }

    /// The process would not die by itself if the unwinder was killed with its threads suspended.
    fn end_in_crash(&mut self, event: &DEBUG_EVENT, info: &EXCEPTION_DEBUG_INFO) {
        self.take_stacks(event, info);
        self.crashed.insert(event.dwProcessId);
        let status = info.ExceptionRecord.ExceptionCode.cast_unsigned();
        signals::end_with(event.dwProcessId.cast_signed(), status);
    }

    fn take_stacks(&self, event: &DEBUG_EVENT, info: &EXCEPTION_DEBUG_INFO) {
        let record = &info.ExceptionRecord;
        let has_address = record.ExceptionCode == STATUS_ACCESS_VIOLATION;
        let fault = Fault {
            thread: event.dwThreadId.cast_signed(),
            signal: Signal::of_nt_status(record.ExceptionCode.cast_unsigned()),
            address: has_address.then_some(record.ExceptionInformation[1] as u64),
            is_stack_overflow: record.ExceptionCode == STATUS_STACK_OVERFLOW,
            ..Fault::default()
        };
        (self.tell)(News::Crashing(self.limit));
        let pid = event.dwProcessId.cast_signed();
        for taken in taking::take(&[pid], Some(fault), self.limit) {
            (self.tell)(News::Crashed(taken));
        }
    }
}
