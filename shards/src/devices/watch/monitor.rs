//! Hears the state of NVIDIA's devices from a helper that runs beside the tests.
//!
//! The helper must be there before a test, since NVML tells only of the Xid errors that come later.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use shardwatch_gpu_probes::DeviceState;
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{Channel, Host, Lines, Stop, Tree, TreeEvent};
use tokio::sync::Notify;

use crate::devices::tasks::{self, Sample, Task};
use crate::lane::config::Lane;

/// After so long with no sample, NVML is not waited for.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);
const MOST_XIDS: usize = 256;

pub(super) struct Monitor {
    pub is_on: bool,
    heard: RefCell<Heard>,
    /// Rung at each sample, and when the helper ends.
    bell: Notify,
}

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
    pub(super) fn new(is_on: bool) -> Self {
        Self {
            is_on,
            heard: RefCell::default(),
            bell: Notify::new(),
        }
    }

    /// Does `work` with the helper beside it, if the monitor is on.
    pub(super) async fn beside<T>(
        &self,
        host: &Host,
        lane: &Lane,
        stop: &Stop,
        work: impl Future<Output = T>,
    ) -> T {
        let command = Task::Monitor.command(lane).channel(Channel::Stdout);
        // A helper that cannot start costs only its evidence.
        let Some(Ok(mut tree)) = self.is_on.then(|| host.spawn(&command)) else {
            return work.await;
        };
        self.heard.borrow_mut().at = Some(Instant::now());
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
        if self.heard.borrow().latest.is_none() {
            self.heard.borrow_mut().at = None;
        }
        self.bell.notify_one();
        std::future::pending().await
    }

    fn take_line(&self, line: &str) {
        let Some(sample) = tasks::answer_in::<Sample>(line) else {
            return;
        };
        let heard = &mut *self.heard.borrow_mut();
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
        self.bell.notify_one();
    }

    pub(super) async fn next_states(&self) -> (Instant, Vec<DeviceState>) {
        let is_silent = tokio::select! {
            () = self.bell.notified() => false,
            () = clock::sleep(SILENCE_LIMIT) => true,
        };
        match &self.heard.borrow().latest {
            Some(sample) if !is_silent => {
                let age = sample.began.elapsed().unwrap_or_default();
                (Instant::now() - age, sample.states.clone())
            }
            _ => (Instant::now(), Vec::new()),
        }
    }

    /// The state of each device from now on. The error is how long NVML has been silent for.
    pub(super) async fn fresh_states(&self, stop: &Stop) -> Result<Vec<DeviceState>, Duration> {
        let asked = SystemTime::now();
        let deadline = Instant::now() + SILENCE_LIMIT;
        loop {
            let is_late = Instant::now() >= deadline || stop.get().is_some();
            match &*self.heard.borrow() {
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
        let heard = self.heard.borrow();
        let is_wanted = |xid: &&Xid| xid.device == device && xid.at >= since;
        let wanted = heard.xids.iter().filter(is_wanted);
        wanted.map(|xid| xid.number).collect()
    }
}
