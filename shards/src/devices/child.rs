//! Runs one probe in a child process under the watchdog.

use shardwatch_gpu_probes::{Api, Device, DeviceState, Failure, Health};
use shardwatch_reports::text;
use shardwatch_watchdog::{End, Host, Ran, Spec, Stop, Termination, run_when_there_is_room};

use super::figures::figures_in;
use super::tasks::{self, Task};
use super::visibility::{device_env, masking_variables};
use crate::lane::config::{Devices, Lane, Probe};

/// A device that the lane may use.
pub(super) struct Candidate {
    pub id: String,
    /// Present if the id has come from the driver's list.
    pub listed: Option<Device>,
}

/// The status that `shardwatch probe` gives when there is no device.
const ABSENT_STATUS: i32 = 3;

/// What a lane's devices are probed with.
#[derive(Clone, Copy)]
pub(crate) struct Prober<'a> {
    pub host: &'a Host,
    pub lane: &'a Lane,
    pub settings: &'a Devices,
    pub stop: &'a Stop,
}

/// What a probe has told of a healthy device.
#[derive(Clone, Debug)]
pub(super) enum Proof {
    BuiltIn(Box<Device>),
    Command { free_memory: Option<u64> },
}

impl Proof {
    fn of_command(program: &str, stdout: &[String]) -> Result<Self, Failure> {
        let figures = figures_in(stdout).transpose().map_err(|mistake| {
            let reason = format!("the memory figures of `{program}` cannot be read: {mistake}");
            Failure::new(Health::Refused, reason)
        })?;
        Ok(Self::Command {
            free_memory: figures.map(|state| state.total_bytes - state.used_bytes),
        })
    }

    pub(super) fn free_memory(&self) -> Option<u64> {
        match self {
            Self::BuiltIn(device) => device.free_memory,
            Self::Command { free_memory } => *free_memory,
        }
    }
}

/// The index of the device with this id, in a process that has been given only that one.
fn index_for(api: Api, id: &str) -> usize {
    match masking_variables(api) {
        [] => id.parse().unwrap_or(usize::MAX),
        _ => 0,
    }
}

impl<'a> Prober<'a> {
    /// `None` if the lane has no devices.
    pub(crate) fn of(host: &'a Host, lane: &'a Lane, stop: &'a Stop) -> Option<Self> {
        Some(Self {
            host,
            lane,
            settings: lane.devices.as_ref()?,
            stop,
        })
    }

    pub(super) async fn list(self, api: Api) -> Result<Vec<Device>, Failure> {
        self.ask(Task::List(api).command(self.lane)).await
    }

    /// What can be told of a device without using it. A command tells nothing.
    pub(super) async fn describe(self, candidate: &Candidate) -> Result<Option<Device>, Failure> {
        let (Probe::Api(api), None) = (&self.settings.probe, &candidate.listed) else {
            return Ok(candidate.listed.clone());
        };
        let env = device_env(self.lane, std::slice::from_ref(&candidate.id));
        let listing = Task::List(*api).command(self.lane).envs(&env);
        let devices: Vec<Device> = self.ask(listing).await?;
        Ok(devices.into_iter().nth(index_for(*api, &candidate.id)))
    }

    /// Runs a command probe for its memory figures alone.
    pub(super) async fn ask_for_figures(self, id: &str) -> Option<DeviceState> {
        let Probe::Command(words) = &self.settings.probe else {
            return None;
        };
        let env = device_env(self.lane, &[id.to_owned()]);
        let command = self.lane.suite.spec(words).envs(&env);
        let ran = self.run(&command.env("SHARDWATCH_PROBE", "memory")).await;
        figures_in(&ran.ok()?.stdout)?.ok()
    }

    pub(super) async fn prove(self, id: &str) -> Result<Proof, Failure> {
        let env = device_env(self.lane, &[id.to_owned()]);
        let words = match &self.settings.probe {
            Probe::Api(api) => {
                let task = Task::Prove(*api, index_for(*api, id));
                let device = self.ask(task.command(self.lane).envs(&env)).await?;
                return Ok(Proof::BuiltIn(device));
            }
            Probe::Command(words) => words,
        };
        let ran = self.run(&self.lane.suite.spec(words).envs(&env)).await?;
        let health = match ran.end {
            _ if ran.succeeded() => return Proof::of_command(&words[0], &ran.stdout),
            End::Exited(Termination::Exited(ABSENT_STATUS)) => Health::Absent,
            _ => Health::Broken,
        };
        Err(Failure::new(
            health,
            format!("`{}` {}", words[0], ran.complaint()),
        ))
    }

    async fn run(self, command: &Spec) -> Result<Ran, Failure> {
        let limit = self.settings.probe_timeout;
        let ran = run_when_there_is_room(self.host, command, limit, self.stop).await;
        let ran = ran.map_err(|error| Failure::new(Health::Broken, format!("{error:#}")))?;
        let reason = match (&ran.end, ran.survivors.first()) {
            (_, Some(survivor)) => format!("the probe outlived SIGKILL: {survivor}"),
            (End::TimedOut, _) => format!(
                "no answer within probe-timeout ({})",
                text::seconds(limit.as_secs_f64())
            ),
            _ => return Ok(ran),
        };
        Err(Failure::new(Health::Hung, reason))
    }

    async fn ask<T: serde::de::DeserializeOwned>(self, command: Spec) -> Result<T, Failure> {
        let ran = self.run(&command).await?;
        tasks::answer_of(&ran).unwrap_or_else(|| {
            let reason = format!("the probe {}", ran.complaint());
            Err(Failure::new(Health::Broken, reason))
        })
    }
}
