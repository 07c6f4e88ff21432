//! What a framework is given to find out about a suite, before any test runs.

use std::time::Duration;

use anyhow::Result;
use shardwatch_watchdog::{Deadline, Host};

use super::suite::Suite;

/// What is being done until a lane's units are known, for a message about an interruption.
const FINDING: &str = "finding the tests";

pub struct Inquiry<'a> {
    pub host: &'a Host,
    pub suite: &'a Suite,
    /// How long one of the framework's processes may take to start and to answer.
    pub start_up_limit: Duration,
    pub deadline: Deadline,
}

impl Inquiry<'_> {
    /// Waits for `work` until the deadline, or until the run is cancelled.
    pub(crate) fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.deadline.clone();
        self.host.block_on_interruptible(FINDING, deadline, work)
    }

    /// As `wait_for`, for a search of the disk, which gets a thread that can be abandoned.
    pub fn search<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let deadline = self.deadline.clone();
        self.host.interruptible(FINDING, deadline, work)
    }
}
