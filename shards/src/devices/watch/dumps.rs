//! Has a tree's devices dumped, and reads the dumps that the tree has left.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use shardwatch_gpu_probes::dump::{self, DumpFolder, Kernels};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{Host, Process, Stop, is_alive, parse_signal, run_once, signal_and_wake};

use crate::devices::tasks::{self, Task};
use crate::lane::config::Lane;

const WRITING_LIMIT: Duration = Duration::from_secs(60);
const READING_LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(20);
/// ROCm's agent does not say when it has finished. Its text must have stopped growing for so long.
const AGENT_QUIET: Duration = Duration::from_secs(2);
/// Each rank of a job may leave one, and they mostly tell the same.
const MOST_READ: usize = 4;

pub(super) struct Dumps<'a> {
    host: &'a Host,
    lane: &'a Lane,
    stop: &'a Stop,
    pub folder: DumpFolder,
}

impl<'a> Dumps<'a> {
    pub(super) fn new(host: &'a Host, lane: &'a Lane, stop: &'a Stop) -> Result<Self> {
        let folder = host.scratch()?.join(format!("dumps-{}", fastrand::u64(..)));
        std::fs::create_dir(&folder).context("cannot make a temporary folder")?;
        Ok(Self {
            host,
            lane,
            stop,
            folder: DumpFolder(folder.into()),
        })
    }

    /// Has the `processes` that are on a device write their dumps. CUDA's then abort.
    pub(super) async fn trigger(&self, processes: &[Process]) {
        let deadline = Instant::now() + WRITING_LIMIT;
        let of_cuda = processes.iter().filter_map(|process| {
            let pipe = self.folder.pipe_of(process.id.number())?;
            Some(self.trigger_cuda(process, pipe, deadline))
        });
        join_all(of_cuda.take(MOST_READ)).await;
        if let Some(process) = processes.iter().find(|process| has_debug_agent(process)) {
            self.trigger_debug_agent(process, deadline).await;
        }
    }

    async fn trigger_cuda(&self, process: &Process, pipe: PathBuf, deadline: Instant) {
        let command = Task::Trigger(pipe).command(self.lane);
        let ran = run_once(self.host, &command, deadline.remaining(), self.stop).await;
        if ran.is_ok() {
            self.wait_until(deadline, || !is_alive(process.id)).await;
        }
    }

    async fn trigger_debug_agent(&self, process: &Process, deadline: Instant) {
        if let Some(quit) = parse_signal("QUIT") {
            signal_and_wake(process.id, quit.number);
        }
        let mut bytes = 0;
        let mut grew_at = Instant::now();
        let is_quiet = || {
            let dumps = self.folder.dumps();
            let files = dumps.iter().filter_map(|(path, _)| path.metadata().ok());
            let now: u64 = files.map(|file| file.len()).sum();
            if std::mem::replace(&mut bytes, now) != now {
                grew_at = Instant::now();
            }
            grew_at.elapsed() >= AGENT_QUIET
        };
        self.wait_until(deadline, is_quiet).await;
    }

    async fn wait_until(&self, deadline: Instant, mut is_done: impl FnMut() -> bool) {
        while !is_done() && Instant::now() < deadline && self.stop.get().is_none() {
            clock::sleep(POLL).await;
        }
    }

    /// Takes the dumps of the processes that `are_meant` out of the folder, and reads the first few.
    pub(super) async fn collect(
        &self,
        are_meant: impl Fn(u32) -> bool,
    ) -> Vec<(PathBuf, Result<Kernels, String>)> {
        let mut collected = Vec::new();
        for (written, process) in self.folder.dumps() {
            if !process.is_none_or(&are_meant) {
                continue;
            }
            let name = format!("dump-{}", fastrand::u64(..));
            let file = self.folder.0.with_file_name(name);
            let file = file.with_extension(written.extension().unwrap_or_default());
            if collected.len() < MOST_READ && std::fs::rename(&written, &file).is_ok() {
                let kernels = self.read(file.clone()).await;
                collected.push((file, kernels));
            } else {
                let _ = std::fs::remove_file(written);
            }
        }
        collected
    }

    async fn read(&self, file: PathBuf) -> Result<Kernels, String> {
        let command = Task::ReadDump(file).command(self.lane);
        let ran = run_once(self.host, &command, READING_LIMIT, self.stop).await;
        let ran = ran.map_err(|error| format!("{error:#}"))?;
        tasks::answer_of(&ran).unwrap_or_else(|| Err(format!("its reader {}", ran.complaint())))
    }
}

/// The agent has a thread of its own. Any other process would die of its signal.
fn has_debug_agent(process: &Process) -> bool {
    let mut frames = process.threads().iter().flat_map(|thread| &thread.frames);
    frames.any(|frame| dump::is_debug_agent(&frame.library))
}
