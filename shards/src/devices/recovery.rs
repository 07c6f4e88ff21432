//! Waits for a device whose trouble may pass.

use std::time::Duration;

use bytesize::ByteSize;
use shardwatch_gpu_probes::{Failure, Health};
use shardwatch_watchdog::clock::{self, Instant};

use super::child::{Prober, Proof};

const PAUSE: Duration = Duration::from_secs(1);

impl Prober<'_> {
    /// Repeats `attempt` for up to `probe-timeout`, while it fails in a way that `may_pass`.
    pub(super) async fn patiently<T>(
        self,
        attempt: impl AsyncFn() -> Result<T, Failure>,
        mut may_pass: impl FnMut(&Failure) -> bool,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + self.settings.probe_timeout;
        loop {
            let failure = match attempt().await {
                Err(failure) if may_pass(&failure) && Instant::now() + PAUSE <= deadline => failure,
                answer => return answer,
            };
            tokio::select! {
                () = clock::sleep(PAUSE) => {}
                _ = self.stop.wait() => return Err(failure),
            }
        }
    }

    pub(super) fn check_free_memory(self, proof: &Proof) -> Result<(), Failure> {
        let Some(least) = self.settings.min_free_memory else {
            return Ok(());
        };
        match proof.free_memory() {
            Some(free) if free >= least => Ok(()),
            Some(free) => {
                let reason = format!(
                    "{} free, below min-free-memory = {}",
                    ByteSize(free),
                    ByteSize(least)
                );
                Err(Failure::new(Health::OutOfMemory, reason))
            }
            None => Err(Failure::new(
                Health::Refused,
                "the driver does not tell its free memory, which min-free-memory needs",
            )),
        }
    }
}

pub(super) fn is_busy_or_full(failure: &Failure) -> bool {
    failure.is_busy || failure.health == Health::OutOfMemory
}
