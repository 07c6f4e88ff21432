//! Hears the state of NVIDIA's devices from a helper that runs beside the tests.
//!
//! The helper must be there before a test, since NVML tells only of the Xid errors that come later.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use shardwatch_gpu_probes::{DeviceState, Management};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{Channel, Host, Lines, Stop, Tree, TreeEvent};

use crate::devices::tasks::{self, Sample, Task};
use crate::lane::config::Lane;

/// After so long with no sample, NVML is not waited for.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);
const MOST_XIDS: usize = 256;

#[derive(Default)]
pub(super) struct Monitor(RefCell<Heard>);

#[derive(Default)]
struct Heard {
    /// When the helper began or last gave a sample. `None` if there is no NVML that works.
    at: Option<Instant>,
    latest: Option<Sample>,
    xids: VecDeque<Xid>,
}

struct Xid {
    at: Instant,
    device: usize,
    number: u64,
}

impl Monitor {
    /// Does `work` with the helper beside it, if this machine has NVML.
    pub(super) async fn beside<T>(
        &self,
        host: &Host,
        lane: &Lane,
        stop: &Stop,
        work: impl Future<Output = T>,
    ) -> T {
        let is_wanted = !lane.timeouts.evidence.is_zero() && Management::is_installed();
        let command = Task::Monitor.command(lane).channel(Channel::Stdout);
        // A helper that cannot start costs only its evidence.
        let Some(Ok(mut tree)) = is_wanted.then(|| host.spawn(&command)) else {
            return work.await;
        };
        self.0.borrow_mut().at = Some(Instant::now());
        let done = tokio::select! {
            biased;
            never = self.listen(&mut tree) => never,
            done = work => done,
        };
        tree.end(Duration::ZERO, stop).await;
        done
    }

    /// This never ends.
    async fn listen<T>(&self, tree: &mut Tree<'_>) -> T {
        let mut lines = Lines::default();
        let mut has_exited = false;
        while !has_exited {
            for event in tree.next().await {
                match event {
                    TreeEvent::Message(bytes) => {
                        for line in lines.push(&bytes).unwrap_or_default() {
                            self.take_line(&String::from_utf8_lossy(&line));
                        }
                    }
                    TreeEvent::Exited(_) => has_exited = true,
                    TreeEvent::Output(_) => {}
                }
            }
        }
        if self.0.borrow().latest.is_none() {
            self.0.borrow_mut().at = None;
        }
        std::future::pending().await
    }

    fn take_line(&self, line: &str) {
        let Some(sample) = tasks::answer_in::<Sample>(line) else {
            return;
        };
        let heard = &mut *self.0.borrow_mut();
        let at = Instant::now();
        for state in &sample.states {
            let device = state.index;
            let xid = |number: &u64| Xid {
                at,
                device,
                number: *number,
            };
            heard.xids.extend(state.xids.iter().map(xid));
        }
        heard
            .xids
            .drain(..heard.xids.len().saturating_sub(MOST_XIDS));
        heard.at = Some(at);
        heard.latest = Some(sample);
    }

    /// The state of each device from now on. The error is how long NVML has been silent for.
    pub(super) async fn fresh_states(&self, stop: &Stop) -> Result<Vec<DeviceState>, Duration> {
        let asked = SystemTime::now();
        let deadline = Instant::now() + SILENCE_LIMIT;
        loop {
            let is_late = Instant::now() >= deadline || stop.get().is_some();
            match &*self.0.borrow() {
                Heard { at: None, .. } => return Ok(Vec::new()),
                Heard { at: Some(at), .. } if at.elapsed() >= SILENCE_LIMIT => {
                    return Err(at.elapsed());
                }
                Heard {
                    latest: Some(sample),
                    ..
                } if sample.began >= asked || is_late => return Ok(sample.states.clone()),
                _ if is_late => return Ok(Vec::new()),
                _ => {}
            }
            clock::sleep(POLL).await;
        }
    }

    pub(super) fn xids_of(&self, device: usize, since: Instant) -> Vec<u64> {
        let heard = self.0.borrow();
        let is_wanted = |xid: &&Xid| xid.device == device && xid.at >= since;
        let wanted = heard.xids.iter().filter(is_wanted);
        wanted.map(|xid| xid.number).collect()
    }
}
