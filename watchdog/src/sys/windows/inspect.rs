//! Looks at other processes. One that has gone in the meantime is simply left out.
//!
//! Reading a command line reads the process's memory. The function that does says "may block".

use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::{FILETIME, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::ProcessStatus::{
    K32EnumProcesses, K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS,
};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, OpenProcess, PEB, PROCESS_BASIC_INFORMATION,
    PROCESS_QUERY_LIMITED_INFORMATION, PROCESS_SYNCHRONIZE, PROCESS_VM_READ,
    QueryFullProcessImageNameW, RTL_USER_PROCESS_PARAMETERS, WaitForSingleObject,
};

use super::handles::{check, own, text_in, ticks};
use super::threads::ThreadHandle;
use crate::process::facts::ProcessId;
use crate::sys::Pid;

const TICKS_PER_SECOND: f64 = 1e7;
const MOST_PROCESSES: usize = 1 << 16;
pub(super) const LONGEST_PATH: usize = 4096;

/// Windows kills no process for want of memory.
pub struct OomKills;

impl OomKills {
    pub fn find() -> Self {
        Self
    }

    pub fn count(&self) -> u64 {
        0
    }
}

pub(super) fn open(pid: Pid, access: u32) -> io::Result<OwnedHandle> {
    let access = access | PROCESS_QUERY_LIMITED_INFORMATION | PROCESS_SYNCHRONIZE;
    // SAFETY: it takes no pointer, and the handle is new.
    unsafe { own(OpenProcess(access, 0, pid.cast_unsigned())) }
}

pub(in crate::sys) struct ProcessInfo {
    pub pid: Pid,
    /// It may have ended, and its id then belong to a younger process.
    pub parent: Pid,
    pub name: String,
    /// In units of 100 ns.
    pub began: u64,
    is_alive: bool,
    /// Its working set, or the memory that it shares with no other process if that is less.
    pub resident_bytes: u64,
}

impl ProcessInfo {
    pub(in crate::sys) fn of(pid: Pid) -> Option<Self> {
        let process = open(pid, 0).ok()?;
        let handle = process.as_raw_handle();
        let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        let mut memory = PROCESS_MEMORY_COUNTERS::default();
        let mut path = [0; LONGEST_PATH];
        let mut length = LONGEST_PATH as u32;
        // SAFETY: each pointer is to a live local, with its size where the call takes one.
        let is_alive = unsafe {
            GetProcessTimes(
                handle,
                &raw mut began,
                &raw mut ended,
                &raw mut kernel,
                &raw mut user,
            );
            K32GetProcessMemoryInfo(handle, &raw mut memory, size_of_val(&memory) as u32);
            QueryFullProcessImageNameW(handle, 0, path.as_mut_ptr(), &raw mut length);
            WaitForSingleObject(handle, 0) == WAIT_TIMEOUT
        };
        Some(Self {
            pid,
            parent: basics(&process).map_or(0, |basics| basics.InheritedFromUniqueProcessId as Pid),
            name: text_in(&path).rsplit('\\').next()?.to_owned(),
            began: ticks(began),
            is_alive,
            resident_bytes: memory.WorkingSetSize.min(memory.PagefileUsage) as u64,
        })
    }

    pub(in crate::sys) fn is_alive(&self) -> bool {
        self.is_alive
    }

    pub(in crate::sys) fn start_time(&self) -> u64 {
        self.began
    }

    /// Only its threads have states.
    pub(in crate::sys) fn state(&self) -> &'static str {
        if self.is_alive { "" } else { "exited" }
    }

    /// Windows has no state that alone explains a hang.
    pub(in crate::sys) fn is_blocked(&self) -> bool {
        false
    }

    /// Whether it is what Windows starts to serve a console.
    pub(super) fn is_a_console(&self) -> bool {
        self.name.eq_ignore_ascii_case("conhost.exe")
    }
}

fn basics(process: &OwnedHandle) -> Option<PROCESS_BASIC_INFORMATION> {
    let mut basics = PROCESS_BASIC_INFORMATION::default();
    // SAFETY: the structure is the one for this class, and its size is given.
    let status = unsafe {
        NtQueryInformationProcess(
            process.as_raw_handle(),
            ProcessBasicInformation,
            (&raw mut basics).cast(),
            size_of_val(&basics) as u32,
            null_mut(),
        )
    };
    (status >= 0).then_some(basics)
}

/// `root` and everything below it, parents first.
pub fn with_descendants(root: ProcessId) -> Vec<ProcessId> {
    let mut pids: Vec<Pid> = vec![0; MOST_PROCESSES];
    let mut written = 0;
    let size = size_of_val(pids.as_slice()) as u32;
    // SAFETY: the call writes no more than `size` bytes.
    unsafe { K32EnumProcesses(pids.as_mut_ptr().cast(), size, &raw mut written) };
    pids.truncate(written as usize / size_of::<Pid>());
    let all = pids.into_iter().filter_map(ProcessInfo::of);
    let all: Vec<_> = all.filter(ProcessInfo::is_alive).collect();
    let mut parents = Vec::new();
    for child in &all {
        let is_impostor =
            |other: &ProcessInfo| other.pid == child.parent && other.began > child.began;
        if !all.iter().any(is_impostor) {
            parents.push((ProcessId(child.pid), ProcessId(child.parent)));
        }
    }
    root.with_descendants_among(&parents)
}

/// Of the threads that it has now.
pub(in crate::sys) fn cpu_seconds(pid: Pid) -> Option<f64> {
    let ticks: u64 = thread_times(pid).iter().map(|(_, ticks)| ticks).sum();
    Some(ticks as f64 / TICKS_PER_SECOND)
}

/// Each thread's id and CPU time, in ticks.
pub(in crate::sys) fn thread_times(pid: Pid) -> Vec<(Pid, u64)> {
    ThreadHandle::all_of(pid)
        .iter()
        .map(|thread| (thread.id, thread.cpu_time))
        .collect()
}

/// May block.
pub(in crate::sys) fn command_line(pid: Pid) -> Option<String> {
    let process = open(pid, PROCESS_VM_READ).ok()?;
    let mut block = [PEB::default()];
    let mut parameters = [RTL_USER_PROCESS_PARAMETERS::default()];
    // SAFETY: these are plain structures and numbers, for which any bytes are valid.
    unsafe {
        read(&process, basics(&process)?.PebBaseAddress, &mut block)?;
        read(&process, block[0].ProcessParameters, &mut parameters)?;
        let line = parameters[0].CommandLine;
        let mut text = vec![0_u16; usize::from(line.Length) / 2];
        read(&process, line.Buffer, &mut text)?;
        Some(text_in(&text))
    }
}

/// Fills `buffer` from an `address` in another process.
///
/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn read<T>(process: &OwnedHandle, address: *const T, buffer: &mut [T]) -> Option<()> {
    // SAFETY: the call writes no more than the size that is given.
    let has_succeeded = unsafe {
        ReadProcessMemory(
            process.as_raw_handle(),
            address.cast(),
            buffer.as_mut_ptr().cast(),
            size_of_val(buffer),
            null_mut(),
        )
    };
    check(has_succeeded).ok()
}

/// `resident_bytes` already leaves out what processes share.
pub(in crate::sys) fn proportional_bytes(_pid: Pid) -> Option<u64> {
    None
}

/// Only of use together with `bytes_written`.
pub(in crate::sys) fn program(_pid: Pid) -> Option<std::path::PathBuf> {
    None
}

/// Windows does not count this for one thread.
pub(in crate::sys) fn bytes_written(_pid: Pid) -> Option<u64> {
    None
}

/// Windows has no documented way to another process's variables.
pub(in crate::sys) fn variables(_pid: Pid) -> Vec<String> {
    Vec::new()
}

/// A rank that runs a plugin of ours says its number itself.
pub(in crate::sys) fn rank(_pid: Pid) -> Option<usize> {
    None
}

/// The innermost frames of a thread's stack say this.
pub(in crate::sys) fn wait_channel(_pid: Pid) -> Option<String> {
    None
}

/// No process is a forked copy of another, with its handlers.
pub fn catches_signal(_process: ProcessId, _number: i32) -> bool {
    false
}
