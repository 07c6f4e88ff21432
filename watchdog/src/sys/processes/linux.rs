//! Looks at processes through `/proc`. One that has gone in the meantime is simply left out.
//!
//! Reading a command line or a memory map takes a lock that a stuck driver can hold for ever. The
//! functions that do say "may block", and are called only from a thread that can be abandoned.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use procfs::process::{Process, Stat};
use procfs::{FromRead, WithCurrentSystemInfo};

pub use super::oom_kills::OomKills;
use crate::process::facts::{ProcessId, rank_among};
use crate::sys::Pid;

/// What `ps` calls a keeper.
pub(in crate::sys) const KEEPER_NAME: &std::ffi::CStr = c"sw-keeper";

/// Whether `/proc` numbers processes as we do. If it does not, an id from there names some other
/// process.
pub(in crate::sys) fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()))
}

/// The direct children of all of a process's threads.
pub(in crate::sys) fn children(pid: Pid) -> Vec<Pid> {
    static KERNEL_LISTS_THEM: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*KERNEL_LISTS_THEM {
        let all = procfs::process::all_processes()
            .into_iter()
            .flatten()
            .flatten();
        return all
            .filter_map(|process| process.stat().ok())
            .filter(|stat| stat.ppid == pid)
            .map(|stat| stat.pid)
            .collect();
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let mut children = Vec::new();
    for list in lists {
        children.extend(
            list.split_whitespace()
                .filter_map(|pid| pid.parse::<Pid>().ok()),
        );
    }
    // gVisor lists every thread of each child.
    if children.len() > 1 {
        children.retain(|child| status(*child).is_some_and(|status| status.process == *child));
    }
    children
}

/// `roots` and everything below them, parents first.
pub(in crate::sys) fn pids_with_descendants(mut roots: Vec<Pid>) -> Vec<Pid> {
    let mut next = 0;
    while let Some(&pid) = roots.get(next) {
        roots.extend(children(pid));
        next += 1;
    }
    roots
}

/// Everything below this process, parents first.
pub(in crate::sys) fn own_descendants() -> Vec<Pid> {
    pids_with_descendants(children(std::process::id() as Pid))
}

/// `root` and everything below it, parents first.
pub fn with_descendants(root: ProcessId) -> Vec<ProcessId> {
    pids_with_descendants(vec![root.0])
        .into_iter()
        .map(ProcessId)
        .collect()
}

#[derive(Clone, Debug)]
pub(in crate::sys) struct ProcessInfo {
    pub pid: Pid,
    pub parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub name: String,
    state: char,
    pub threads: i64,
    pub start_ticks: u64,
    /// Counts shared pages in full.
    pub resident_bytes: u64,
}

impl ProcessInfo {
    pub(in crate::sys) fn of(pid: Pid) -> Option<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
        Some(Self {
            pid,
            group: stat.pgrp,
            session: stat.session,
            parent: stat.ppid,
            // A traced process that a signal has stopped shows as stopped by its tracer.
            state: if stat.state == 't' && is_traced_by_a_keeper(pid) {
                'T'
            } else {
                stat.state
            },
            threads: stat.num_threads,
            start_ticks: stat.starttime,
            resident_bytes: stat.rss_bytes().get(),
            name: stat.comm,
        })
    }

    /// A process whose main thread has exited shows as a zombie while its other threads run.
    pub(in crate::sys) fn is_alive(&self) -> bool {
        !self.has_exited() || self.threads > 1
    }

    pub(in crate::sys) fn start_time(&self) -> u64 {
        self.start_ticks
    }

    /// Of this one thread.
    pub(in crate::sys) fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }

    pub(in crate::sys) fn state(&self) -> &'static str {
        match self.state {
            'R' => "running",
            'S' | 'I' => "sleeping",
            'D' => "in an uninterruptible kernel wait",
            'T' => "stopped by a signal",
            't' => "stopped by a debugger",
            'Z' | 'X' if self.is_alive() => "exited but for some threads",
            'Z' | 'X' => "exited",
            _ => "in an unknown state",
        }
    }

    pub(in crate::sys) fn is_stopped(&self) -> bool {
        self.state == 'T'
    }

    /// Whether the state alone explains a hang.
    pub(in crate::sys) fn is_blocked(&self) -> bool {
        matches!(self.state, 'D' | 'T' | 't')
    }
}

/// What `/proc` says of a thread. gVisor leaves some of it out, which is then 0.
pub(in crate::sys) struct Status {
    pub process: Pid,
    tracer: Pid,
    /// Masks of signals.
    pub caught: u64,
    pub ignored: u64,
}

pub(in crate::sys) fn status(thread: Pid) -> Option<Status> {
    let bytes = fs::read(format!("/proc/{thread}/status")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let number = |name: &str, radix| {
        let value = text.lines().find_map(|line| line.strip_prefix(name))?;
        u64::from_str_radix(value.trim(), radix).ok()
    };
    Some(Status {
        process: number("Tgid:", 10)? as Pid,
        tracer: number("TracerPid:", 10).unwrap_or(0) as Pid,
        caught: number("SigCgt:", 16).unwrap_or(0),
        ignored: number("SigIgn:", 16).unwrap_or(0),
    })
}

fn is_traced_by_a_keeper(pid: Pid) -> bool {
    status(pid).is_some_and(|status| name(status.tracer).as_bytes() == KEEPER_NAME.to_bytes())
}

/// Whether the process has a handler for the signal with this `number`.
pub fn catches_signal(process: ProcessId, number: i32) -> bool {
    status(process.0).is_some_and(|status| has_signal(status.caught, number))
}

pub(in crate::sys) fn last_signal() -> i32 {
    nix::libc::SIGRTMAX()
}

pub(in crate::sys) fn has_signal(mask: u64, number: i32) -> bool {
    mask >> (number - 1) & 1 == 1
}

/// What a thread or a process calls itself.
pub(in crate::sys) fn name(thread: Pid) -> String {
    let bytes = fs::read(format!("/proc/{thread}/comm")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_end().to_owned()
}

/// The ids of a process's threads, oldest first.
pub(in crate::sys) fn threads(pid: Pid) -> Vec<Pid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// For a thread that waits in the kernel: its system call's number and arguments, if it is in one,
/// and then its stack pointer and its program counter.
pub(in crate::sys) fn system_call(thread: Pid) -> Option<Vec<u64>> {
    let text = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let number = |word: &str| match word.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => word.parse::<i64>().ok().map(i64::cast_unsigned),
    };
    text.split_whitespace().map(number).collect()
}

/// The kernel function in which the main thread sleeps.
pub(in crate::sys) fn wait_channel(pid: Pid) -> Option<String> {
    Process::new(pid)
        .and_then(|process| process.wchan())
        .ok()
        .filter(|name| !name.is_empty() && name != "0")
}

pub(in crate::sys) fn cpu_seconds(pid: Pid) -> Option<f64> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    Some((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

/// Each thread's id and CPU time, in ticks.
pub(in crate::sys) fn thread_times(pid: Pid) -> Vec<(Pid, u64)> {
    let threads = Process::new(pid)
        .and_then(|process| process.tasks())
        .into_iter()
        .flatten()
        .flatten();
    threads
        .filter_map(|thread| thread.stat().ok())
        .map(|stat| (stat.pid, stat.utime + stat.stime))
        .collect()
}

/// May block.
pub(in crate::sys) fn command_line(pid: Pid) -> Option<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline"))
        .ok()
        .filter(|bytes| !bytes.is_empty())?;
    Some(
        String::from_utf8_lossy(&bytes)
            .trim_end_matches('\0')
            .replace('\0', " "),
    )
}

/// May block.
pub(in crate::sys) fn program(pid: Pid) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// By its main thread.
pub(in crate::sys) fn bytes_written(pid: Pid) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{pid}/io")).ok()?;
    let count = text.lines().find_map(|line| line.strip_prefix("wchar:"))?;
    count.trim().parse().ok()
}

/// Its variables, each as `NAME=value`. May block.
pub(in crate::sys) fn variables(pid: Pid) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').map(str::to_owned).collect()
}

/// The number that a launcher such as `mpiexec` has given the process. May block.
pub(in crate::sys) fn rank(pid: Pid) -> Option<usize> {
    rank_among(&variables(pid))
}

/// Memory with shared pages divided among their users. May block.
pub(in crate::sys) fn proportional_bytes(pid: Pid) -> Option<u64> {
    let rollup = Process::new(pid)
        .and_then(|process| process.smaps_rollup())
        .ok()?;
    rollup
        .memory_map_rollup
        .0
        .first()?
        .extension
        .map
        .get("Pss")
        .copied()
}

#[cfg(any(feature = "macos-keeper", test))]
pub(in crate::sys) fn all_pids() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

/// Stands in for the numbers that macOS gives no other process: its own, and its parent's.
#[cfg(any(feature = "macos-keeper", test))]
pub(in crate::sys) fn identities(process: &ProcessInfo) -> Option<(u64, u64)> {
    let identity = |info: &ProcessInfo| info.start_ticks << 32 | info.pid as u64;
    let parent = ProcessInfo::of(process.parent);
    Some((identity(process), parent.as_ref().map_or(0, identity)))
}

/// The same numbers for each descriptor, in any process, of one file or pipe.
#[cfg(any(feature = "macos-keeper", test))]
pub(in crate::sys) fn file_identity(pid: Pid, descriptor: i32) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;

    let file = fs::metadata(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    Some((file.dev(), file.ino()))
}
