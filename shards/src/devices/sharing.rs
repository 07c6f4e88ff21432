//! Shares a machine's devices among the runs on it. A run takes those that are free, and waits if
//! they are too few.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::future::join_all;
use shardwatch_gpu_probes::{Device, Health};
use shardwatch_reports::text;
use shardwatch_watchdog::clock::{self, Instant};

use super::child::Candidate;
use super::child::Prober;
use super::finding::Finding;
use super::lock::{DeviceLock, Holder};
use super::roster::Roster;
use super::visibility;

/// Each wait between two tries is up to twice this, so that two runs do not keep meeting.
const POLL: Duration = Duration::from_millis(100);

/// What has come of a run's request for devices.
#[derive(Default)]
pub(crate) struct Allotment {
    /// One for each device that no other run holds.
    pub findings: Vec<Finding>,
    /// The healthy ones among those, which this run now holds.
    pub roster: Roster,
    /// A sentence for each of the other devices.
    pub held: Vec<String>,
    /// The run has waited for those in vain.
    pub has_timed_out: bool,
}

/// A device that has not been probed yet. A software device needs no lock.
struct Pending {
    position: usize,
    id: String,
    lock: Option<DeviceLock>,
}

impl Prober<'_> {
    /// Probes no device while another run holds it. `tell_of_wait` is called if a wait begins.
    pub(crate) async fn allot(
        self,
        tell_of_wait: &mut dyn FnMut(&[String]) -> Result<()>,
    ) -> Result<Allotment> {
        let (mut pending, mut probed) = self.identify().await?;
        let needed = self.lane.devices_for_one_test();
        let deadline = Instant::now() + self.settings.wait_timeout;
        let mut allotment = Allotment::default();
        let mut has_waited = false;
        loop {
            let free;
            (free, allotment.held) = take_free(&mut pending)?;
            if pending.is_empty() || healthy_among(&probed) + free.len() >= needed {
                let probe = async |device: Pending| Probed {
                    position: device.position,
                    finding: self.examine_one(&device.id).await,
                    lock: device.lock,
                };
                probed.extend(join_all(free.into_iter().map(probe)).await);
            } else {
                // Two runs that each kept a part would wait for each other.
                let locks = free.iter().filter_map(|device| device.lock.as_ref());
                locks.for_each(DeviceLock::release);
                pending.extend(free);
            }
            if pending.is_empty() || healthy_among(&probed) >= needed {
                break;
            }
            allotment.has_timed_out = Instant::now() >= deadline;
            if allotment.has_timed_out || self.stop.get().is_some() {
                break;
            }
            if !std::mem::replace(&mut has_waited, true) {
                tell_of_wait(&allotment.held)?;
            }
            clock::sleep(POLL.mul_f32(1.0 + fastrand::f32())).await;
        }
        probed.sort_by_key(|device| device.position);
        for Probed { finding, lock, .. } in probed {
            allotment.roster.add(&finding, lock);
            allotment.findings.push(finding);
        }
        Ok(allotment)
    }

    /// The lane's devices: those that can be told from others, and those that are beyond that.
    async fn identify(self) -> Result<(Vec<Pending>, Vec<Probed>)> {
        let failed = |position, id, failure| Probed {
            position,
            finding: Finding::new(self.settings, id, Err(failure)),
            lock: None,
        };
        let candidates = match self.candidates().await {
            Ok(candidates) => candidates,
            Err(failure) => return Ok((Vec::new(), vec![failed(0, None, failure)])),
        };
        let described = join_all(candidates.iter().map(|one| self.describe(one))).await;
        let scratch = self.host.scratch()?;
        let shared_folder = scratch.parent().unwrap_or(scratch);
        let mut pending = Vec::new();
        let mut stuck = Vec::new();
        let mut seen = HashSet::new();
        for (position, (Candidate { id, .. }, device)) in
            candidates.iter().zip(described).enumerate()
        {
            let device = match device {
                Err(failure) if failure.health == Health::Hung => {
                    stuck.push(failed(position, Some(id), failure));
                    continue;
                }
                // Its probe will say what is wrong.
                device => device.ok().flatten().unwrap_or_default(),
            };
            let uuid = uuid_of(id, &device).filter(|uuid| seen.insert(uuid.clone()));
            let identity = uuid.unwrap_or_else(|| visibility::in_context(self.lane, id));
            let lock = DeviceLock::new(shared_folder, &identity, self.holder());
            pending.push(Pending {
                position,
                id: id.clone(),
                lock: (!device.software).then_some(lock),
            });
        }
        Ok((pending, stuck))
    }

    /// This run, as another is told of it.
    fn holder(self) -> String {
        format!(
            "process {}, which has run lane {} in {} since {}",
            std::process::id(),
            self.lane.name,
            self.host.secrets.mask(self.lane.root().as_str()),
            humantime::format_rfc3339_seconds(SystemTime::now()),
        )
    }
}

struct Probed {
    position: usize,
    finding: Finding,
    lock: Option<DeviceLock>,
}

fn healthy_among(probed: &[Probed]) -> usize {
    let is_healthy = |device: &&Probed| device.finding.health == Health::Healthy;
    probed.iter().filter(is_healthy).count()
}

/// Takes the locks that are free, and their devices out of `pending`. Says who holds the others.
fn take_free(pending: &mut Vec<Pending>) -> Result<(Vec<Pending>, Vec<String>)> {
    let mut free = Vec::new();
    let mut held = Vec::new();
    for device in std::mem::take(pending) {
        match device.lock.as_ref().map_or(Ok(Ok(())), DeviceLock::take)? {
            Ok(()) => free.push(device),
            Err(Holder(holder)) => {
                let id = text::one_line(&device.id);
                held.push(format!("device {id} is held by {holder}"));
                pending.push(device);
            }
        }
    }
    Ok((free, held))
}

/// CUDA and Vulkan give one GPU the same digits. The parts of a divided GPU all have its UUID, and
/// are told apart by their ids.
fn uuid_of(id: &str, device: &Device) -> Option<String> {
    if id.starts_with("MIG-") {
        return Some(id.into());
    }
    let uuid = device.management_id.as_ref().or(device.uuid.as_ref())?;
    let digits = uuid.trim_start_matches("GPU-").replace('-', "");
    digits.contains(|digit| digit != '0').then_some(digits)
}
