//! Probes devices from a child process under the watchdog, and decides which ones a lane gets.

use std::collections::HashSet;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::join_all;
use serde::Serialize;
use shardwatch_gpu_probes::{Api, Device, Failure, Health};
use shardwatch_reports::text;
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{
    End, Host, Ran, Spec, Stop, Termination, own_program, run_when_there_is_room,
};

use crate::config::{Devices, Lane, Probe};

/// How the task of a process starts that is to probe, and the line with its answer.
const TASK_PREFIX: &str = "probe ";
const ANSWER: &str = "shardwatch-probe: ";
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";
const MEMORY_POLL: Duration = Duration::from_secs(1);

/// A probe's answer for one device or, with no `id`, for a driver that offers none.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub probe: String,
    pub id: Option<String>,
    pub health: Health,
    /// Why it is not healthy.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub device: Option<Device>,
}

impl Finding {
    fn new(
        settings: &Devices,
        id: Option<&String>,
        answer: Result<Option<Device>, Failure>,
    ) -> Self {
        let probe = match &settings.probe {
            Probe::Api(api) => api.to_string().to_lowercase(),
            Probe::Command(_) => "command".into(),
        };
        match answer {
            Ok(device) => Self {
                probe,
                id: id.cloned(),
                health: Health::Healthy,
                reason: None,
                device,
            },
            Err(Failure { health, reason }) => Self {
                probe,
                id: id.cloned(),
                health,
                reason: Some(reason),
                device: None,
            },
        }
    }
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let which = self
            .id
            .as_ref()
            .map(|id| format!(", device {id}"))
            .unwrap_or_default();
        write!(f, "{} probe{which}: {}", self.probe, self.health)?;
        let facts = self.device.iter().flat_map(|device| {
            let capability = device
                .compute_capability
                .as_ref()
                .map(|version| format!("compute capability {version}"));
            let free = device
                .free_memory
                .map(|bytes| format!("{} free", ByteSize(bytes)));
            let software = device
                .software
                .then(|| "a software device, not a GPU".into());
            [
                Some(device.name.clone()),
                capability,
                Some(device.driver.clone()),
                free,
                software,
            ]
            .into_iter()
            .flatten()
        });
        let said: Vec<_> = self.reason.iter().cloned().chain(facts).collect();
        if said.is_empty() {
            Ok(())
        } else {
            write!(f, ": {}", said.join(", "))
        }
    }
}

/// Probes the lane's devices or, if it declares none, whatever CUDA and Vulkan offer.
pub fn survey(host: &Host, lane: &Lane) -> anyhow::Result<Vec<Finding>> {
    let with = |api| {
        let mut lane = lane.clone();
        lane.devices = Some(Devices {
            probe: Probe::Api(api),
            ..Devices::default()
        });
        lane
    };
    let lanes = if lane.devices.is_some() {
        vec![lane.clone()]
    } else {
        vec![with(Api::Cuda), with(Api::Vulkan)]
    };
    host.block_on(async {
        Ok(join_all(
            lanes
                .iter()
                .map(|lane| examine(host, lane, &host.cancelled)),
        )
        .await
        .concat())
    })
}

/// One finding for each of the lane's devices. A device that is short of memory gets
/// `probe-timeout` to recover.
pub(crate) async fn examine(host: &Host, lane: &Lane, stop: &Stop) -> Vec<Finding> {
    let Some(settings) = &lane.devices else {
        return Vec::new();
    };
    let ids = match find_ids(host, lane, settings, stop).await {
        Ok(ids) => ids,
        Err(failure) => return vec![Finding::new(settings, None, Err(failure))],
    };
    let examine = async |id: &String| {
        let deadline = Instant::now() + settings.probe_timeout;
        loop {
            let answer = prove(host, lane, id, stop)
                .await
                .and_then(|device| has_enough_memory(device, settings));
            let is_short = answer
                .as_ref()
                .is_err_and(|failure| failure.health == Health::OutOfMemory);
            if !is_short
                || settings.min_free_memory.is_none()
                || !wait_for_memory(deadline, stop).await
            {
                return Finding::new(settings, Some(id), answer);
            }
        }
    };
    join_all(ids.iter().map(examine)).await
}

/// Probes a device that no worker is on. A dead process's memory comes back late, so that gets
/// `probe-timeout`.
pub(crate) async fn prove_when_idle(
    host: &Host,
    lane: &Lane,
    id: &str,
    stop: &Stop,
) -> Result<(), Failure> {
    let deadline = Instant::now()
        + lane
            .devices
            .as_ref()
            .map_or(Duration::ZERO, |settings| settings.probe_timeout);
    loop {
        let answer = prove(host, lane, id, stop).await;
        let is_short = answer
            .as_ref()
            .is_err_and(|failure| failure.health == Health::OutOfMemory);
        if !is_short || !wait_for_memory(deadline, stop).await {
            return answer.map(drop);
        }
    }
}

/// Waits a moment, and says whether there is time for another probe.
async fn wait_for_memory(deadline: Instant, stop: &Stop) -> bool {
    if Instant::now() + MEMORY_POLL > deadline {
        return false;
    }
    tokio::select! {
        () = clock::sleep(MEMORY_POLL) => true,
        _ = stop.wait() => false,
    }
}

fn has_enough_memory(
    device: Option<Device>,
    settings: &Devices,
) -> Result<Option<Device>, Failure> {
    match (
        device.as_ref().and_then(|device| device.free_memory),
        settings.min_free_memory,
    ) {
        (Some(free), Some(least)) if free < least => Err(Failure::new(
            Health::OutOfMemory,
            format!(
                "{} free, below min-free-memory = {}",
                ByteSize(free),
                ByteSize(least)
            ),
        )),
        (None, Some(_)) => Err(Failure::new(
            Health::Refused,
            "the driver does not tell its free memory, which min-free-memory needs",
        )),
        _ => Ok(device),
    }
}

/// The ids of the devices to probe: those that the lane names or else all, within what an inherited
/// `CUDA_VISIBLE_DEVICES` allows.
async fn find_ids(
    host: &Host,
    lane: &Lane,
    settings: &Devices,
    stop: &Stop,
) -> Result<Vec<String>, Failure> {
    let inherited = lane.suite.spec(&lane.suite.command).lookup(VISIBLE);
    let mut ids = match (&settings.probe, inherited) {
        (Probe::Api(Api::Cuda), Some(visible)) => within_visible(&settings.ids, &visible)?,
        _ if !settings.ids.is_empty() => settings.ids.clone(),
        (Probe::Command(_), _) => vec!["0".into()],
        (Probe::Api(api), _) => {
            let devices: Vec<Device> =
                ask(host, settings, own_probe(lane, *api, "list"), stop).await?;
            // Tests must not pass on the CPU while there is a GPU to run them on.
            let has_hardware = devices.iter().any(|device| !device.software);
            let usable =
                (0..devices.len()).filter(|&index| !(has_hardware && devices[index].software));
            usable.map(|index| index.to_string()).collect()
        }
    };
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    Ok(ids)
}

/// Those of `wanted` that are in the list `visible`. If none is wanted, all of that list.
fn within_visible(wanted: &[String], visible: &str) -> Result<Vec<String>, Failure> {
    // CUDA stops reading the list at the first entry that names no device.
    let entries = visible.split(',').map(str::trim);
    let mut ids: Vec<_> = entries
        .take_while(|id| !id.is_empty() && !id.starts_with('-'))
        .map(str::to_owned)
        .collect();
    if !wanted.is_empty() {
        ids = wanted
            .iter()
            .filter(|id| ids.contains(id))
            .cloned()
            .collect();
    }
    if ids.is_empty() {
        let reason = format!("{VISIBLE}=\"{visible}\" leaves this lane no CUDA device");
        return Err(Failure::new(Health::Absent, reason));
    }
    Ok(ids)
}

/// Runs the lane's probe on one device. A command tells nothing about the device but that it is
/// healthy.
pub(crate) async fn prove(
    host: &Host,
    lane: &Lane,
    id: &str,
    stop: &Stop,
) -> Result<Option<Device>, Failure> {
    let Some(settings) = &lane.devices else {
        return Ok(None);
    };
    let env = device_env(lane, &[id.to_owned()]);
    match &settings.probe {
        Probe::Api(api) => {
            let index = if *api == Api::Cuda { "0" } else { id };
            let command = own_probe(lane, *api, index).envs(&env);
            ask(host, settings, command, stop).await.map(Some)
        }
        Probe::Command(words) => {
            let ran = run(host, settings, &lane.suite.spec(words).envs(&env), stop).await?;
            // The same status as `shardwatch probe` gives when there is no device.
            let health = if ran.end == End::Exited(Termination::Exited(3)) {
                Health::Absent
            } else {
                Health::Broken
            };
            if ran.succeeded() {
                Ok(None)
            } else {
                Err(Failure::new(
                    health,
                    format!("`{}` {}", words[0], ran.complaint()),
                ))
            }
        }
    }
}

/// What tells a worker or a probe which devices are its own.
pub(crate) fn device_env(lane: &Lane, ids: &[String]) -> Vec<(String, String)> {
    let mut env = Vec::new();
    if !ids.is_empty() {
        env.push(("SHARDWATCH_DEVICE".into(), ids.join(",")));
        if lane
            .devices
            .as_ref()
            .is_some_and(|devices| devices.probe == Probe::Api(Api::Cuda))
        {
            env.push((VISIBLE.into(), ids.join(",")));
        }
    }
    env
}

/// This program again, to probe with `api`. `what` is `list`, or the index of a device.
fn own_probe(lane: &Lane, api: Api, what: &str) -> Spec {
    own_program(&format!("{TASK_PREFIX}{api} {what}"), lane.root()).envs(&lane.suite.env)
}

async fn run(host: &Host, settings: &Devices, command: &Spec, stop: &Stop) -> Result<Ran, Failure> {
    let ran = run_when_there_is_room(host, command, settings.probe_timeout, stop).await;
    let ran = ran.map_err(|error| Failure::new(Health::Broken, format!("{error:#}")))?;
    let limit = text::seconds(settings.probe_timeout.as_secs_f64());
    match (&ran.end, ran.survivors.first()) {
        (_, Some(survivor)) => Err(Failure::new(
            Health::Hung,
            format!("the probe outlived SIGKILL: {survivor}"),
        )),
        (End::TimedOut, _) => Err(Failure::new(
            Health::Hung,
            format!("no answer within probe-timeout ({limit})"),
        )),
        _ => Ok(ran),
    }
}

async fn ask<T: serde::de::DeserializeOwned>(
    host: &Host,
    settings: &Devices,
    command: Spec,
    stop: &Stop,
) -> Result<T, Failure> {
    let ran = run(host, settings, &command, stop).await?;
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

/// Does the `task` of a process that was started as a probe, and returns its exit status. `None` if
/// the task is no probe.
pub fn serve(task: &str) -> Option<i32> {
    let (api, what) = task.strip_prefix(TASK_PREFIX)?.split_once(' ')?;
    let api = if api == Api::Cuda.to_string() {
        Api::Cuda
    } else {
        Api::Vulkan
    };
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
