//! Probes devices from a child process under the watchdog, and decides which ones a lane gets.

use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::join_all;
use serde::Serialize;
pub use shardwatch_gpu_probes::Health;
use shardwatch_gpu_probes::{Api, Device, Failure};
use shardwatch_reports::text;

use crate::clock::{self, Instant};
use crate::config::{Devices, Lane, Probe};
use crate::stop::Stop;
use crate::watchdog::{CommandLine, End, Exit, ROLE, Ran, run_when_there_is_room};
use crate::{Host, os};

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

async fn find_ids(
    host: &Host,
    lane: &Lane,
    settings: &Devices,
    stop: &Stop,
) -> Result<Vec<String>, Failure> {
    let mut ids = settings.ids.clone();
    let inherited = child(lane)
        .lookup(VISIBLE)
        .filter(|_| settings.probe == Probe::Api(Api::Cuda));
    // CUDA stops reading the list at the first entry that names no device.
    let allowed = inherited.as_ref().map(|list| {
        list.split(',')
            .map(str::trim)
            .take_while(|id| !id.is_empty() && !id.starts_with('-'))
    });
    let allowed: Option<Vec<_>> = allowed.map(|ids| ids.map(str::to_owned).collect());
    match (&settings.probe, allowed) {
        (Probe::Command(_), _) if ids.is_empty() => ids.push("0".into()),
        (_, Some(allowed)) => {
            ids = if ids.is_empty() {
                allowed
            } else {
                ids.into_iter().filter(|id| allowed.contains(id)).collect()
            };
            if ids.is_empty() {
                let reason = format!(
                    "{VISIBLE}=\"{}\" leaves this lane no CUDA device",
                    inherited.unwrap_or_default()
                );
                return Err(Failure::new(Health::Absent, reason));
            }
        }
        (Probe::Api(api), None) if ids.is_empty() => {
            let devices: Vec<Device> = ask(
                host,
                settings,
                child(lane).env(ROLE, format!("probe {api} list")),
                stop,
            )
            .await?;
            // Tests must not pass on the CPU while there is a GPU to run them on.
            let has_hardware = devices.iter().any(|device| !device.software);
            ids.extend(
                devices
                    .iter()
                    .enumerate()
                    .filter(|(_, device)| device.software != has_hardware)
                    .map(|(index, _)| index.to_string()),
            );
        }
        _ => {}
    }
    let mut seen = std::collections::HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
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
    let env = [lane.env.clone(), device_env(lane, &[id.to_owned()])].concat();
    match &settings.probe {
        Probe::Api(api) => {
            let index = if *api == Api::Cuda { "0" } else { id };
            let command =
                CommandLine { env, ..child(lane) }.env(ROLE, format!("probe {api} {index}"));
            ask(host, settings, command, stop).await.map(Some)
        }
        Probe::Command(words) => {
            let ran = run(
                host,
                settings,
                &CommandLine {
                    env,
                    ..CommandLine::new(words, &lane.root)
                },
                stop,
            )
            .await?;
            // The same status as `shardwatch probe` gives when there is no device.
            let health = if ran.end == End::Exited(Exit::Code(3)) {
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
    let is_cuda = lane
        .devices
        .as_ref()
        .is_some_and(|devices| devices.probe == Probe::Api(Api::Cuda));
    let names = ["SHARDWATCH_DEVICE"]
        .into_iter()
        .chain(is_cuda.then_some(VISIBLE));
    names
        .filter(|_| !ids.is_empty())
        .map(|name| (name.into(), ids.join(",")))
        .collect()
}

/// This program again, with the arguments that led to us.
fn child(lane: &Lane) -> CommandLine {
    let arguments = std::env::args_os()
        .skip(1)
        .map(|argument| argument.to_string_lossy().into_owned());
    let command = CommandLine::new([os::OWN_PROGRAM], &lane.root).args(arguments);
    CommandLine {
        env: lane.env.clone(),
        ..command
    }
}

async fn run(
    host: &Host,
    settings: &Devices,
    command: &CommandLine,
    stop: &Stop,
) -> Result<Ran, Failure> {
    let ran = run_when_there_is_room(&host.keepers, command, settings.probe_timeout, stop).await;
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
    command: CommandLine,
    stop: &Stop,
) -> Result<T, Failure> {
    let ran = run(host, settings, &command, stop).await?;
    let answer = ran
        .stdout
        .iter()
        .find_map(|line| serde_json::from_str(line.strip_prefix(ANSWER)?).ok());
    answer.filter(|_| ran.succeeded()).unwrap_or_else(|| {
        Err(Failure::new(
            Health::Broken,
            format!("the probe {}", ran.complaint()),
        ))
    })
}

/// The child's side: `task` is an API's name, then `list` or the index of a device.
pub(crate) fn answer(task: &str) -> serde_json::Result<()> {
    let (api, what) = task.split_once(' ').unwrap_or_default();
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
    println!("\n{ANSWER}{}", answer?);
    Ok(())
}
