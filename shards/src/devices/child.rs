//! Runs one probe in a child process under the watchdog.

use shardwatch_gpu_probes::{Api, Device, Failure, Health};
use shardwatch_reports::text;
use shardwatch_watchdog::{End, Host, Ran, Spec, Stop, Termination, run_when_there_is_room};

use super::tasks::{self, Task};
use super::visibility::{device_env, masking_variables};
use crate::lane::config::{Devices, Lane, Probe};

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

    /// A command tells nothing about the device but that it is healthy.
    pub(super) async fn prove(self, id: &str) -> Result<Option<Device>, Failure> {
        let env = device_env(self.lane, &[id.to_owned()]);
        let words = match &self.settings.probe {
            Probe::Api(api) => {
                let sees_only_this_one = !masking_variables(*api).is_empty();
                let index = if sees_only_this_one { "0" } else { id };
                let task = Task::Prove(*api, index.parse().unwrap_or(usize::MAX));
                return self.ask(task.command(self.lane).envs(&env)).await.map(Some);
            }
            Probe::Command(words) => words,
        };
        let ran = self.run(&self.lane.suite.spec(words).envs(&env)).await?;
        let health = match ran.end {
            _ if ran.succeeded() => return Ok(None),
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
