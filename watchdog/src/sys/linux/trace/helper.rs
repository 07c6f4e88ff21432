//! The helper process, which unwinds and names the stacks of threads that its keeper holds.
//!
//! It writes each process's stacks twice: with symbols alone, and then with lines. So there is an
//! answer even if it is killed at its deadline.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use procfs::FromRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};
use serde::{Deserialize, Serialize};
use shardwatch_unwinder::{
    AddressSpace, Detail, Mapping, Memory, Modules, Registers, Source, Trace,
};

use crate::process::stack::{Fault, NativeStacks, Thread};
use crate::sys::Pid;
use crate::sys::inspect;
use crate::sys::news::Taken;

pub(in crate::sys::linux) const ROLE: &str = "unwinder";

/// A driver can hold the lock on a process's memory map for ever.
const MAP_WAIT: Duration = Duration::from_secs(1);
/// A fault this close to the stack pointer is the stack running out.
const OVERFLOW_DISTANCE: u64 = 64 << 10;

/// One process to unwind.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub pid: Pid,
    /// Its memory, which only the keeper may open. The helper inherits it.
    pub memory: RawFd,
    pub threads: Vec<StoppedThread>,
    pub fault: Option<Fault>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoppedThread {
    pub id: Pid,
    pub registers: Registers,
    /// It could not be stopped.
    pub is_in_kernel: bool,
}

/// Reads the jobs from standard input, and writes a line for each answer.
pub(in crate::sys::linux) fn serve() -> io::Result<()> {
    let jobs: Vec<Job> = serde_json::from_reader(io::stdin().lock())?;
    let modules = Modules::default();
    let mut walked = Vec::new();
    for job in jobs {
        let pid = job.pid;
        match Walked::of(job, &modules) {
            Ok(process) => {
                answer(&process.named(Detail::Symbols))?;
                walked.push(process);
            }
            Err(reason) => answer(&Taken {
                pid,
                command: String::new(),
                rank: None,
                stacks: Err(reason),
            })?,
        }
    }
    for process in walked {
        answer(&process.named(Detail::Lines))?;
    }
    Ok(())
}

fn answer(taken: &Taken) -> io::Result<()> {
    let line = serde_json::to_string(taken)? + "\n";
    io::stdout().write_all(line.as_bytes())
}

struct Walked<'a> {
    job: Job,
    command: String,
    rank: Option<usize>,
    space: AddressSpace<'a>,
    /// One for each of the job's threads.
    traces: Vec<Trace>,
}

impl<'a> Walked<'a> {
    fn of(job: Job, modules: &'a Modules) -> Result<Self, String> {
        // The first thread may have exited, and then shows nothing of its process.
        let living = job.threads[0].id;
        // SAFETY: the keeper opened this descriptor for this job alone.
        let memory = ProcessMemory(unsafe { File::from_raw_fd(job.memory) });
        let space = AddressSpace::new(mappings(living)?, memory, modules);
        Ok(Self {
            command: inspect::command_line(living).unwrap_or_default(),
            rank: inspect::rank(living),
            traces: job
                .threads
                .iter()
                .map(|thread| space.walk(&thread.registers))
                .collect(),
            space,
            job,
        })
    }

    fn named(&self, detail: Detail) -> Taken {
        let unflushed = self.space.unflushed_output().unwrap_or_default();
        let mut stacks = NativeStacks {
            unflushed: String::from_utf8_lossy(&unflushed).into_owned(),
            ..NativeStacks::default()
        };
        for (stopped, trace) in self.job.threads.iter().zip(&self.traces) {
            let stack_pointer = stopped.registers.stack_pointer();
            // A handler may run on a stack of its own.
            let start = trace.interrupted_stack.unwrap_or(stack_pointer);
            let end = self
                .space
                .mapping_at(start)
                .map_or(start, |mapping| mapping.addresses.end);
            let thread = Thread {
                title: format!("thread {} \"{}\"", stopped.id, inspect::name(stopped.id)),
                id: Some(stopped.id),
                frames: self.space.name(trace, detail),
                is_blocked: stopped.is_in_kernel,
                memory: start..end,
                ..Thread::default()
            };
            if let Some(fault) = self
                .job
                .fault
                .as_ref()
                .filter(|fault| fault.thread == stopped.id)
            {
                stacks.fault = Some(self.explain(fault.clone(), &thread, trace));
            }
            stacks.threads.push(thread);
        }
        Taken {
            pid: self.job.pid,
            command: self.command.clone(),
            rank: self.rank,
            stacks: Ok(stacks),
        }
    }

    /// Adds to a fault what the thread's stack shows.
    fn explain(&self, mut fault: Fault, thread: &Thread, trace: &Trace) -> Fault {
        if fault.was_handled {
            fault.address = fault.address.or(trace.fault_address);
        }
        fault.is_stack_overflow = fault
            .address
            .is_some_and(|address| address.abs_diff(thread.memory.start) < OVERFLOW_DISTANCE);
        fault
    }
}

struct ProcessMemory(File);

impl Memory for ProcessMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.0.read_exact_at(buffer, address).is_ok()
    }
}

fn mappings(thread: Pid) -> Result<Vec<Mapping>, String> {
    let read = move || MemoryMaps::from_file(format!("/proc/{thread}/maps"));
    let (sender, receiver) = mpsc::channel();
    let maps = match std::thread::Builder::new().spawn(move || drop(sender.send(read()))) {
        Ok(_) => receiver
            .recv_timeout(MAP_WAIT)
            .map_err(|_| "its memory map is locked, as by a driver")?,
        // The process table is full.
        Err(_) => read(),
    };
    let maps = maps.map_err(|error| format!("its memory map cannot be read: {error}"))?;
    let program = std::fs::read_link(format!("/proc/{thread}/exe")).unwrap_or_default();
    Ok(maps
        .into_iter()
        .map(|map| mapping(map, thread, &program))
        .collect())
}

fn mapping(map: MemoryMap, thread: Pid, program: &Path) -> Mapping {
    let file = |path: String| Source::File {
        path: path.into(),
        identity: format!("{:?} {}", map.dev, map.inode),
    };
    // These links lead to the files that the process has, even in another mount namespace. The
    // first does so even if the program has been rebuilt since.
    let (name, source) = match &map.pathname {
        MMapPath::Path(path) if path == program => (
            path.display().to_string(),
            file(format!("/proc/{thread}/exe")),
        ),
        MMapPath::Path(path) => (
            path.display().to_string(),
            file(format!("/proc/{thread}/root{}", path.display())),
        ),
        MMapPath::Vdso => ("[vdso]".into(), Source::Memory),
        _ => (String::new(), Source::None),
    };
    Mapping {
        addresses: map.address.0..map.address.1,
        is_executable: map.perms.contains(MMPermissions::EXECUTE),
        file_offset: map.offset,
        name,
        source,
    }
}
