//! One taking of stacks: stops every thread of some processes, and holds them while a helper reads.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use shardwatch_unwinder::Registers;

use super::helper::{self, Job, StoppedThread};
use super::ptrace::{self, Pause};
use crate::process::stack::{Fault, NativeStacks};
use crate::sys::Pid;
use crate::sys::inspect::{self, ProcessInfo};
use crate::sys::linux::control::confine;
use crate::sys::news::Taken;
use crate::sys::posix::{control, signals};

/// A thread in an uninterruptible wait never stops.
pub(super) const STOP_WAIT: Duration = Duration::from_millis(500);
const MOST_THREADS: usize = 1024;

/// Whose stacks are wanted.
pub(super) struct StackRequest {
    /// The most relevant first.
    pub processes: Vec<Pid>,
    /// If this is for the crash of one process.
    pub fault: Option<Fault>,
    /// The stop in which the thread at fault is held already.
    pub pause: Option<Pause>,
    pub limit: Duration,
}

pub(super) struct StackCapture {
    pub request: StackRequest,
    /// By process: the threads that we have got hold of.
    threads: HashMap<Pid, Vec<Pid>>,
    complaints: HashMap<Pid, String>,
    /// The threads that have yet to stop, and those that have.
    awaited: HashSet<Pid>,
    stopped: Vec<(Pid, Pause)>,
    began: Instant,
    stage: Stage,
    /// What the helper has written.
    answers: Option<File>,
}

#[derive(PartialEq)]
enum Stage {
    Stopping,
    Unwinding { helper: Pid },
    Done,
}

impl StackCapture {
    pub(super) fn begin(request: StackRequest) -> Self {
        let mut capture = Self {
            request,
            threads: HashMap::new(),
            complaints: HashMap::new(),
            awaited: HashSet::new(),
            stopped: Vec::new(),
            began: Instant::now(),
            stage: Stage::Stopping,
            answers: None,
        };
        for pid in capture.request.processes.clone() {
            capture.stop_threads(pid);
        }
        if let StackRequest {
            fault: Some(fault),
            pause: Some(pause),
            ..
        } = &capture.request
        {
            capture.hold(fault.thread, *pause);
        }
        capture
    }

    fn stop_threads(&mut self, pid: Pid) {
        let mut threads = inspect::threads(pid);
        let at_fault = self.request.fault.as_ref().map(|fault| fault.thread);
        threads.sort_by_key(|thread| Some(*thread) != at_fault);
        threads.truncate(MOST_THREADS);
        for thread in threads {
            if ProcessInfo::of(thread).is_none_or(|info| info.has_exited()) {
                continue;
            }
            let seize = |_| ptrace::seize(thread, 0).and_then(|()| ptrace::interrupt(thread));
            match ptrace::interrupt(thread).or_else(seize) {
                Ok(()) => {
                    self.awaited.insert(thread);
                    self.threads.entry(pid).or_default().push(thread);
                }
                Err(error) => drop(self.complaints.insert(pid, ptrace::refusal(error))),
            }
        }
    }

    /// Says whether the stop is one of ours, which lasts until the stacks have been taken.
    pub(super) fn hold(&mut self, thread: Pid, pause: Pause) -> bool {
        let is_ours = self.awaited.remove(&thread);
        if is_ours {
            self.stopped.push((thread, pause));
        }
        is_ours
    }

    pub(super) fn note_exit(&mut self, thread: Pid) {
        self.awaited.remove(&thread);
        if self.stage == (Stage::Unwinding { helper: thread }) {
            self.stage = Stage::Done;
        }
    }

    /// When `advance` must be called, whatever happens.
    pub(super) fn due(&self) -> Instant {
        match self.stage {
            Stage::Stopping => self.began + STOP_WAIT.min(self.request.limit / 2),
            _ => self.began + self.request.limit,
        }
    }

    /// Says whether it is time to `finish`.
    pub(super) fn advance(&mut self) -> bool {
        let is_due = Instant::now() >= self.due();
        match self.stage {
            Stage::Stopping if is_due || self.awaited.is_empty() => {
                self.stage = self.start_helper().unwrap_or_else(|error| {
                    self.complain_of_the_rest(&format!(
                        "the unwinder could not be started: {error}"
                    ));
                    Stage::Done
                });
            }
            Stage::Unwinding { helper } if is_due => {
                signals::send(helper, signals::SIGKILL);
                self.complain_of_the_rest("evidence-timeout was reached");
                self.stage = Stage::Done;
            }
            _ => {}
        }
        self.stage == Stage::Done
    }

    fn complain_of_the_rest(&mut self, complaint: &str) {
        for pid in &self.request.processes {
            self.complaints
                .entry(*pid)
                .or_insert_with(|| complaint.into());
        }
    }

    fn start_helper(&mut self) -> io::Result<Stage> {
        let mut jobs = Vec::new();
        let mut memories = Vec::new();
        for &pid in &self.request.processes {
            let threads = self.threads.get(&pid).into_iter().flatten();
            let threads: Vec<_> = threads
                .filter_map(|thread| read_registers(*thread))
                .collect();
            let Some(first) = threads.first() else {
                continue;
            };
            match File::open(format!("/proc/{}/mem", first.id)) {
                Ok(memory) => {
                    fcntl(&memory, FcntlArg::F_SETFD(FdFlag::empty()))?;
                    jobs.push(Job {
                        pid,
                        memory: memory.as_raw_fd(),
                        threads,
                        fault: self.request.fault.clone(),
                    });
                    memories.push(memory);
                }
                Err(error) => drop(
                    self.complaints
                        .insert(pid, format!("its memory cannot be read: {error}")),
                ),
            }
        }
        if jobs.is_empty() {
            return Ok(Stage::Done);
        }
        // Files in memory, unlike pipes, make nobody wait.
        let mut input = File::from(memfd_create("jobs", MFdFlags::MFD_CLOEXEC)?);
        input.write_all(&serde_json::to_vec(&jobs)?)?;
        input.rewind()?;
        let answers = File::from(memfd_create("answers", MFdFlags::MFD_CLOEXEC)?);
        let mut command = control::own_command(helper::ROLE);
        command
            .stdin(input)
            .stdout(answers.try_clone()?)
            .stderr(Stdio::null());
        confine(&mut command);
        self.answers = Some(answers);
        Ok(Stage::Unwinding {
            helper: command.spawn()?.id() as Pid,
        })
    }

    /// An answer for each process, and the threads that are to be let go.
    pub(super) fn finish(mut self) -> (Vec<Taken>, Vec<(Pid, Pause)>) {
        let mut latest = HashMap::new();
        if let Some(mut file) = self.answers.as_ref()
            && file.rewind().is_ok()
        {
            for line in BufReader::new(file).lines().map_while(Result::ok) {
                if let Ok(taken) = serde_json::from_str::<Taken>(&line) {
                    latest.insert(taken.pid, taken);
                }
            }
        }
        let answer = |&pid: &Pid| {
            latest.remove(&pid).unwrap_or_else(|| Taken {
                pid,
                command: String::new(),
                rank: None,
                stacks: match self.complaints.remove(&pid) {
                    Some(complaint) => Err(complaint),
                    None if inspect::ProcessInfo::of(pid).is_some_and(|info| info.is_alive()) => {
                        Err("its threads could not be read".into())
                    }
                    None => Ok(NativeStacks::default()),
                },
            })
        };
        (
            self.request.processes.iter().map(answer).collect(),
            self.stopped,
        )
    }
}

fn read_registers(id: Pid) -> Option<StoppedThread> {
    let stopped = ptrace::registers(id);
    let waiting = || match inspect::system_call(id)?[..] {
        [.., stack_pointer, program_counter] => {
            Some(Registers::from_pointers(stack_pointer, program_counter))
        }
        _ => None,
    };
    Some(StoppedThread {
        id,
        is_in_kernel: stopped.is_none(),
        registers: stopped.or_else(waiting)?,
    })
}
