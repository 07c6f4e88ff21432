//! Finds the threads of another process, and holds them still.

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle, RawHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{FILETIME, LocalFree};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::Threading::{
    GetThreadDescription, GetThreadTimes, OpenThread, ResumeThread, SuspendThread,
    THREAD_GET_CONTEXT, THREAD_QUERY_INFORMATION, THREAD_SUSPEND_RESUME,
};

use super::handles::{own, text_at, ticks};
use crate::sys::Pid;

pub(super) struct ThreadHandle {
    pub id: Pid,
    handle: OwnedHandle,
    /// Both in units of 100 ns.
    began: u64,
    pub cpu_time: u64,
}

impl ThreadHandle {
    /// Oldest first.
    pub(super) fn all_of(pid: Pid) -> Vec<Self> {
        let mut threads: Vec<_> = ids_of(pid).into_iter().filter_map(Self::open).collect();
        threads.sort_by_key(|thread| thread.began);
        threads
    }

    fn open(id: u32) -> Option<Self> {
        let access = THREAD_GET_CONTEXT | THREAD_QUERY_INFORMATION | THREAD_SUSPEND_RESUME;
        // SAFETY: it takes no pointer, and the handle is new.
        let handle = unsafe { own(OpenThread(access, 0, id)) }.ok()?;
        let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: each pointer is to a live local.
        unsafe {
            GetThreadTimes(
                handle.as_raw_handle(),
                &raw mut began,
                &raw mut ended,
                &raw mut kernel,
                &raw mut user,
            )
        };
        Some(Self {
            id: id.cast_signed(),
            handle,
            began: ticks(began),
            cpu_time: ticks(kernel) + ticks(user),
        })
    }

    pub(super) fn raw(&self) -> RawHandle {
        self.handle.as_raw_handle()
    }

    /// What it calls itself.
    pub(super) fn name(&self) -> String {
        let mut name = null_mut();
        // SAFETY: on success the call leaves text that ends in a zero, and that is ours to free.
        unsafe {
            if GetThreadDescription(self.raw(), &raw mut name) < 0 || name.is_null() {
                return String::new();
            }
            let text = text_at(name);
            LocalFree(name.cast());
            text
        }
    }

    pub(super) fn suspend(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check_count(unsafe { SuspendThread(self.raw()) })
    }

    pub(super) fn resume(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check_count(unsafe { ResumeThread(self.raw()) })
    }
}

fn check_count(earlier_suspensions: u32) -> io::Result<()> {
    match earlier_suspensions {
        u32::MAX => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn ids_of(pid: Pid) -> Vec<u32> {
    let mut ids = Vec::new();
    let mut entry = THREADENTRY32 {
        dwSize: size_of::<THREADENTRY32>() as u32,
        ..THREADENTRY32::default()
    };
    // SAFETY: the handle is new, and `entry` states its own size.
    unsafe {
        let Ok(snapshot) = own(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0)) else {
            return ids;
        };
        let mut has_entry = Thread32First(snapshot.as_raw_handle(), &raw mut entry);
        while has_entry != 0 {
            if entry.th32OwnerProcessID.cast_signed() == pid {
                ids.push(entry.th32ThreadID);
            }
            has_entry = Thread32Next(snapshot.as_raw_handle(), &raw mut entry);
        }
    }
    ids
}
