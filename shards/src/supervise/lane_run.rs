//! What stays the same throughout one run of some of a lane's tests.

use anyhow::Result;
use shardwatch_reports::record::session_unit;
use shardwatch_reports::timings::Timings;
use shardwatch_runners::{Scope, UnitId};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Deadline, Host, Stop};

use crate::devices::Prober;
use crate::follow::Narrowing;
use crate::lane::config::Lane;

pub(crate) struct LaneRun<'a> {
    pub host: &'a Host,
    pub lane: &'a Lane,
    /// For the test framework.
    pub arguments: &'a [String],
    pub stop: Stop,
    /// When `stop` will be set at the latest.
    pub deadline: Deadline,
    /// The instant from which the journal counts.
    pub origin: Instant,
    pub scope: Scope,
    pub repeat: usize,
    pub fail_fast: bool,
    pub stream_output: bool,
    /// Every unit of the lane, and whether to run those that the framework finds beyond them.
    pub lane_units: &'a [UnitId],
    pub takes_unplanned_units: bool,
    /// What earlier runs have measured.
    pub usual: Timings,
    /// What stands for the unit in a result of the whole run.
    pub session_unit: String,
    /// See `Preparation::data_name`.
    pub data_name: String,
    /// For a followed line.
    pub narrowing: Narrowing,
}

impl<'a> LaneRun<'a> {
    /// A bisection's trial or a diagnostic run, which starts now.
    pub(crate) fn trial(
        host: &'a Host,
        lane: &'a Lane,
        lane_units: &'a [UnitId],
        arguments: &'a [String],
        deadline: Deadline,
    ) -> Self {
        Self {
            host,
            lane,
            arguments,
            stop: Stop::default(),
            deadline,
            origin: Instant::now(),
            scope: Scope::Trial,
            repeat: 1,
            fail_fast: false,
            stream_output: false,
            lane_units,
            takes_unplanned_units: false,
            usual: Timings::default(),
            session_unit: session_unit(1, 1),
            data_name: String::new(),
            narrowing: Narrowing::default(),
        }
    }

    /// `None` if the lane has no devices.
    pub(super) fn prober(&self) -> Option<Prober<'_>> {
        Prober::of(self.host, self.lane, &self.stop)
    }

    /// Does `work`, which a signal or the deadline tells to stop.
    pub(crate) fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let bounded = self.host.bounded(&self.stop, self.deadline.clone(), work);
        self.host.block_on(bounded)
    }
}
