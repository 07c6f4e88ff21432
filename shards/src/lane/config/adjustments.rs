//! What the command line sets in place of a lane's own keys.

use std::time::Duration;

use super::lane::Lane;
use super::values::Jobs;

#[derive(Default)]
pub struct Adjustments {
    pub jobs: Option<Jobs>,
    /// An option that only a scheduler can serve.
    pub scheduler_option: Option<&'static str>,
    /// Each file must run where it ran before, which a harness with workers would not see to.
    pub is_replay: bool,
    pub retries: Option<usize>,
    pub split_shards: bool,
    pub test_timeout: Option<Duration>,
    pub file_timeout: Option<Duration>,
    pub lane_timeout: Option<Duration>,
    /// For the test framework.
    pub arguments: Vec<String>,
}

impl Adjustments {
    /// Applies what holds from the start, while the tests are still being found.
    pub(crate) fn apply_early(&self, lane: &mut Lane) {
        lane.suite.arguments.clone_from(&self.arguments);
        let timeouts = &mut lane.timeouts;
        if let Some(limit) = self.test_timeout {
            timeouts.test = limit.into();
            timeouts.test_is_forced = true;
        }
        if let Some(limit) = self.file_timeout {
            timeouts.file = limit.into();
            timeouts.file_is_forced = true;
        }
        if let Some(limit) = self.lane_timeout {
            timeouts.lane = limit.into();
        }
    }

    pub fn apply(&self, lane: &mut Lane) {
        self.apply_early(lane);
        lane.rules.retries = self.retries.or(lane.rules.retries);
        lane.workers.split_shards |= self.split_shards;
        if let Some(jobs) = self.jobs {
            // More than one job for a line is asked for as its own `-n` would be.
            lane.suite.has_workers |= lane.line.is_some() && jobs != Jobs::Count(1);
            lane.set_jobs(jobs);
        }
    }
}
