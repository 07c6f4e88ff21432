//! What a helper process does for us, since a driver or a damaged file may hang or crash it.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use shardwatch_gpu_probes::{Api, DeviceState, Management, dump};
use shardwatch_watchdog::{Ran, Spec, own_program};

use crate::lane::config::Lane;

/// How a line with an answer starts.
const ANSWER: &str = "shardwatch-probe: ";
const BETWEEN_SAMPLES: Duration = Duration::from_millis(50);
/// A slow driver is left alone for so many times as long as a sample takes.
const REST_FACTOR: u32 = 10;

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Answers with `Result<Vec<Device>, Failure>`.
    List(Api),
    /// Answers with `Result<Device, Failure>`, for the device at an index.
    Prove(Api, usize),
    /// Answers with one `Sample` after another.
    Monitor,
    /// Writes to a process's pipe for dumps.
    Trigger(PathBuf),
    /// Answers with `Result<Kernels, String>`.
    ReadDump(PathBuf),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Sample {
    pub began: SystemTime,
    pub states: Vec<DeviceState>,
}

impl Task {
    /// This program again, with the lane's variables.
    pub(super) fn command(&self, lane: &Lane) -> Spec {
        let task = serde_json::to_string(self).unwrap_or_default();
        own_program(&task, lane.root()).envs(&lane.suite.env)
    }
}

pub(super) fn answer_in<T: DeserializeOwned>(line: &str) -> Option<T> {
    serde_json::from_str(line.strip_prefix(ANSWER)?).ok()
}

/// The answer of a helper that has ended well.
pub(super) fn answer_of<T: DeserializeOwned>(ran: &Ran) -> Option<T> {
    let answer = ran.stdout.iter().find_map(|line| answer_in(line));
    answer.filter(|_| ran.succeeded())
}

/// Does the `task` of a process that was started as such a helper, and returns its exit status.
/// `None` if the task is none of these.
pub fn serve(task: &str) -> Option<i32> {
    match serde_json::from_str(task).ok()? {
        Task::List(api) => answer(&api.list()),
        Task::Prove(api, index) => answer(&api.prove(index, fastrand::u32(..))),
        Task::Monitor => monitor(),
        Task::Trigger(pipe) => dump::trigger(&pipe),
        Task::ReadDump(file) => answer(&dump::read(&file)),
    }
    Some(0)
}

fn answer(answer: &impl Serialize) {
    let text = serde_json::to_string(answer).unwrap_or_default();
    // Drivers print too, and not always whole lines.
    println!("\n{ANSWER}{text}");
}

/// Goes on until its keeper ends it.
fn monitor() {
    let Ok(management) = Management::open() else {
        return;
    };
    loop {
        let began = SystemTime::now();
        let timer = Instant::now();
        let states = management.states();
        answer(&Sample { began, states });
        std::thread::sleep(BETWEEN_SAMPLES.max(timer.elapsed() * REST_FACTOR));
    }
}
