//! Runs one probe in a child process under the watchdog, and is that child's side too.

use shardwatch_gpu_probes::{Api, Device, Failure, Health};
use shardwatch_reports::text;
use shardwatch_watchdog::{
    End, Host, Ran, Spec, Stop, Termination, own_program, run_when_there_is_room,
};

use super::visibility::{device_env, masking_variables};
use crate::lane::config::{Devices, Lane, Probe};

/// How the task of a process starts that is to probe, and the line with its answer.
const TASK_PREFIX: &str = "probe ";
const ANSWER: &str = "shardwatch-probe: ";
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
        self.ask(self.own_probe(api, "list")).await
    }

    /// A command tells nothing about the device but that it is healthy.
    pub(super) async fn prove(self, id: &str) -> Result<Option<Device>, Failure> {
        let env = device_env(self.lane, &[id.to_owned()]);
        let words = match &self.settings.probe {
            Probe::Api(api) => {
                let sees_only_this_one = !masking_variables(*api).is_empty();
                let index = if sees_only_this_one { "0" } else { id };
                return self
                    .ask(self.own_probe(*api, index).envs(&env))
                    .await
                    .map(Some);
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

    /// This program again, to probe with `api`. `what` is `list`, or the index of a device.
    fn own_probe(self, api: Api, what: &str) -> Spec {
        own_program(&format!("{TASK_PREFIX}{api} {what}"), self.lane.root())
            .envs(&self.lane.suite.env)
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
        let answer = ran
            .stdout
            .iter()
            .find_map(|line| serde_json::from_str(line.strip_prefix(ANSWER)?).ok());
        match answer {
            Some(answer) if ran.succeeded() => answer,
            _ => Err(Failure::new(
                Health::Broken,
                format!("the probe {}", ran.complaint()),
            )),
        }
    }
}

/// Does the `task` of a process that was started as a probe, and returns its exit status. `None` if
/// the task is no probe.
pub fn serve(task: &str) -> Option<i32> {
    let (api, what) = task.strip_prefix(TASK_PREFIX)?.split_once(' ')?;
    let api = Api::ALL
        .into_iter()
        .find(|known| known.to_string() == api)?;
    let answer = match what {
        "list" => serde_json::to_string(&api.list()),
        index => serde_json::to_string(
            &api.prove(index.parse().unwrap_or(usize::MAX), fastrand::u32(..)),
        ),
    };
    // Drivers print too, and not always whole lines.
    println!("\n{ANSWER}{}", answer.ok()?);
    Some(0)
}
