//! Looks at processes through libproc. One that has gone in the meantime is simply left out.
//!
//! Reading a command line or variables reads the process's memory. The functions that do say "may
//! block".

use std::ffi::{CStr, c_int};
use std::sync::LazyLock;

use nix::libc;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

pub(in crate::sys) use super::descriptors::file_identity;
use crate::process::facts::{ProcessId, rank_among};
use crate::sys::Pid;

/// macOS has no such counter.
pub struct OomKills;

impl OomKills {
    pub fn find() -> Self {
        Self
    }

    pub fn count(&self) -> u64 {
        0
    }
}

/// The kernel has this kind of query, and the SDK leaves it out.
const PROC_PIDUNIQIDENTIFIERINFO: c_int = 17;
const PROC_PIDLISTTHREADIDS: c_int = 28;
const PROC_PIDTHREADID64INFO: c_int = 15;
const MOST_THREADS: usize = 4096;

#[repr(C)]
struct UniqueIds {
    program: [u8; 16],
    own: u64,
    parent: u64,
    reserved: [u64; 3],
}

/// # Safety
/// `T` must be the plain structure that this `kind` of query fills in.
unsafe fn query<T>(pid: Pid, kind: c_int, argument: u64) -> Option<T> {
    let size = size_of::<T>() as c_int;
    // SAFETY: zeroes are valid in a plain structure, and the call writes no more than `size` bytes.
    unsafe {
        let mut answer: T = std::mem::zeroed();
        let written = libc::proc_pidinfo(pid, kind, argument, (&raw mut answer).cast(), size);
        (written == size).then_some(answer)
    }
}

fn task_info(pid: Pid) -> Option<libc::proc_taskinfo> {
    // SAFETY: this is the structure for this kind.
    unsafe { query(pid, libc::PROC_PIDTASKINFO, 0) }
}

pub(in crate::sys) fn all_pids() -> Vec<Pid> {
    // SAFETY: with no buffer the call only counts. With one, it writes no more than the size given.
    unsafe {
        let count = libc::proc_listallpids(std::ptr::null_mut(), 0).max(0) as usize;
        // More may start meanwhile.
        let mut pids: Vec<Pid> = vec![0; count * 2];
        let size = size_of_val(pids.as_slice()) as c_int;
        let count = libc::proc_listallpids(pids.as_mut_ptr().cast(), size);
        pids.truncate(count.max(0) as usize);
        pids
    }
}

/// The numbers that no other process ever has: its own, and its parent's.
pub(in crate::sys) fn identities(process: &ProcessInfo) -> Option<(u64, u64)> {
    // SAFETY: this is the structure for this kind.
    let ids: UniqueIds = unsafe { query(process.pid, PROC_PIDUNIQIDENTIFIERINFO, 0) }?;
    Some((ids.own, ids.parent))
}

/// `root` and everything below it, parents first.
pub fn with_descendants(root: ProcessId) -> Vec<ProcessId> {
    let parents: Vec<_> = all_pids()
        .into_iter()
        .filter_map(ProcessInfo::of)
        .filter(ProcessInfo::is_alive)
        .map(|info| (ProcessId(info.pid), ProcessId(info.parent)))
        .collect();
    root.with_descendants_among(&parents)
}

pub(in crate::sys) struct ProcessInfo {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub name: String,
    status: u32,
    pub threads: i32,
    running_threads: i32,
    /// Its physical footprint, which counts its share of the GPU's memory too.
    pub resident_bytes: u64,
}

impl ProcessInfo {
    pub(in crate::sys) fn of(pid: Pid) -> Option<Self> {
        // SAFETY: this is the structure for this kind.
        let info: libc::proc_bsdshortinfo = unsafe { query(pid, libc::PROC_PIDT_SHORTBSDINFO, 0) }?;
        let task = task_info(pid);
        let name = info.pbsi_comm.map(i8::cast_unsigned);
        let name = CStr::from_bytes_until_nul(&name).map_or(&name[..], CStr::to_bytes);
        let session = nix::unistd::getsid(Some(nix::unistd::Pid::from_raw(pid))).ok()?;
        Some(Self {
            pid,
            parent: info.pbsi_ppid.cast_signed(),
            group: info.pbsi_pgid.cast_signed(),
            session: session.as_raw(),
            name: String::from_utf8_lossy(name).into_owned(),
            status: info.pbsi_status,
            threads: task.map_or(0, |task| task.pti_threadnum),
            running_threads: task.map_or(0, |task| task.pti_numrunning),
            resident_bytes: proportional_bytes(pid).unwrap_or(0),
        })
    }

    pub(in crate::sys) fn is_alive(&self) -> bool {
        self.status != libc::SZOMB
    }

    /// The short description has none, which leaves the order to the ids.
    pub(in crate::sys) fn start_time(&self) -> u64 {
        0
    }

    pub(in crate::sys) fn state(&self) -> &'static str {
        match self.status {
            libc::SSTOP => "stopped by a signal",
            libc::SZOMB => "exited",
            _ if self.running_threads > 0 => "running",
            _ => "sleeping",
        }
    }

    pub(in crate::sys) fn is_stopped(&self) -> bool {
        self.status == libc::SSTOP
    }

    /// Whether the state alone explains a hang.
    pub(in crate::sys) fn is_blocked(&self) -> bool {
        self.is_stopped()
    }
}

/// Memory with shared pages counted for one of their users.
pub(in crate::sys) fn proportional_bytes(pid: Pid) -> Option<u64> {
    // SAFETY: zeroes are valid in this structure, which is the one for this version.
    unsafe {
        let mut usage: libc::rusage_info_v0 = std::mem::zeroed();
        let status = libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V0, (&raw mut usage).cast());
        (status == 0).then_some(usage.ri_phys_footprint)
    }
}

pub(in crate::sys) fn cpu_seconds(pid: Pid) -> Option<f64> {
    // A task's times are in ticks, which are nanoseconds only on Intel.
    static SECONDS_PER_TICK: LazyLock<f64> = LazyLock::new(|| {
        let mut scale = mach2::mach_time::mach_timebase_info::default();
        // SAFETY: the pointer is to a live local.
        unsafe { mach2::mach_time::mach_timebase_info(&raw mut scale) };
        f64::from(scale.numer) / f64::from(scale.denom) / 1e9
    });
    let task = task_info(pid)?;
    Some((task.pti_total_user + task.pti_total_system) as f64 * *SECONDS_PER_TICK)
}

/// Each thread's id, as `sample` gives it, and its CPU time.
pub(in crate::sys) fn thread_times(pid: Pid) -> Vec<(Pid, u64)> {
    let mut ids = vec![0_u64; MOST_THREADS];
    let size = size_of_val(ids.as_slice()) as c_int;
    // SAFETY: the call writes no more than `size` bytes.
    let written =
        unsafe { libc::proc_pidinfo(pid, PROC_PIDLISTTHREADIDS, 0, ids.as_mut_ptr().cast(), size) };
    ids.truncate(written.max(0) as usize / size_of::<u64>());
    let time_of = |id: u64| {
        // SAFETY: this is the structure for this kind.
        let thread: libc::proc_threadinfo = unsafe { query(pid, PROC_PIDTHREADID64INFO, id) }?;
        Some((
            id.try_into().ok()?,
            thread.pth_user_time + thread.pth_system_time,
        ))
    };
    ids.into_iter().filter_map(time_of).collect()
}

/// macOS does not say where in the kernel a process sleeps.
pub(in crate::sys) fn wait_channel(_pid: Pid) -> Option<String> {
    None
}

/// libproc does not say. So a forked copy of a process is never asked for its stacks.
pub fn catches_signal(_process: ProcessId, _number: i32) -> bool {
    false
}

pub(in crate::sys) fn last_signal() -> i32 {
    libc::SIGUSR2
}

/// The `part` that is asked for of what the process was started with. May block.
fn start_words(pid: Pid, part: fn(&sysinfo::Process) -> &[std::ffi::OsString]) -> Vec<String> {
    let pid = sysinfo::Pid::from_u32(pid.cast_unsigned());
    let wanted = ProcessRefreshKind::nothing()
        .with_cmd(UpdateKind::Always)
        .with_environ(UpdateKind::Always);
    let Ok(mut system) = System::new() else {
        return Vec::new();
    };
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    let words = system.process(pid).map(part).unwrap_or_default();
    words
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect()
}

/// May block.
pub(in crate::sys) fn command_line(pid: Pid) -> Option<String> {
    let words = start_words(pid, sysinfo::Process::cmd);
    (!words.is_empty()).then(|| words.join(" "))
}

/// Only of use together with `bytes_written`.
pub(in crate::sys) fn program(_pid: Pid) -> Option<std::path::PathBuf> {
    None
}

/// macOS counts only what reaches a disk.
pub(in crate::sys) fn bytes_written(_pid: Pid) -> Option<u64> {
    None
}

/// Its variables, each as `NAME=value`. The system's own programs hide theirs. May block.
pub(in crate::sys) fn variables(pid: Pid) -> Vec<String> {
    start_words(pid, sysinfo::Process::environ)
}

/// The number that a launcher such as `mpiexec` has given the process. May block.
pub(in crate::sys) fn rank(pid: Pid) -> Option<usize> {
    rank_among(&variables(pid))
}
