//! A run's first record: what it sets out to do, and on which machine.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::format::{FORMAT, is_default};
use crate::stored::identity::Identity;
use crate::stored::test_times::TestTimes;
use crate::{Name, Table};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub format: u32,
    pub lane: String,
    /// Seconds since the Unix epoch.
    pub time: f64,
    /// This shard's number, from 1.
    pub shard: usize,
    pub shards: usize,
    /// Equal in all shards that agree on the split.
    pub fingerprint: String,
    pub units: Vec<Name>,
    /// Every shard's units, so that a shard that never reports can be named. Empty if there is one
    /// shard, or if it is in `other-shards.json`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plan: Vec<Vec<Name>>,
    /// Whether `merge` wrote this journal. It leaves `plan` out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged: bool,
    /// How many samples of each test are wanted.
    pub repeat: usize,
    /// Whether only part of the lane was asked for.
    #[serde(default)]
    pub partial: bool,
    /// The ids of this shard's runs that it goes on from, the earliest first. It takes up all that
    /// the last of them has left red or unfinished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rerun_of: Vec<String>,
    /// The limits that the command line has set, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_timeout: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_timeout: Option<f64>,
    /// The words that have started shardwatch, such as `cargo xtask`, if they are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Vec<String>>,
    /// Whether a lane with no test at all is green.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allows_empty: bool,
    /// Otherwise each of `units` may be one test.
    #[serde(default, skip_serializing_if = "is_default")]
    pub units_hold_tests: bool,
    /// The arguments that were passed on to the test framework.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The line that `run` was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<TestLine>,
    /// The lane's expectations and overrides, as a person would name them.
    #[serde(default)]
    pub rules: Vec<String>,
    /// Absent in journals from before runs had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The run had not found its units yet. A planned run replaces this journal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unplanned: bool,
    /// The fewest tests that the whole lane must run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_tests: usize,
    /// Earlier timings of this shard's units, selected or not. They stand for whatever this run
    /// does not measure.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub timings: Table<f64>,
    /// The same for the tests in those units.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub test_timings: Table<TestTimes>,
    /// The same for the device memory that those units need, in bytes.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub device_bytes: Table<u64>,
    /// Earlier timings of the other shards' units, for a shard that never reports. `merge` leaves
    /// them out.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub other_timings: Table<f64>,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub other_test_timings: Table<TestTimes>,
    /// Units of which only some tests were asked for, so that this run does not tell how long they
    /// take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub narrowed: Vec<Name>,
}

/// What a built-in probe has found out about a device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceFacts {
    pub id: String,
    pub name: String,
    pub driver: String,
    pub driver_version: Option<String>,
    pub uuid: Option<String>,
}

/// What a device bears from `at` until its next such record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceLoad {
    pub at: f64,
    pub device: String,
    pub used_bytes: u64,
    pub total_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u32>,
}

/// A user's own test line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestLine {
    /// With a mark in the place of each secret.
    pub words: Vec<String>,
    /// Whether it took a configured lane's limits, rules and devices.
    pub uses_lane: bool,
}

impl Start {
    /// A shard that starts now, and has no units.
    pub fn now(lane: &str, shard: usize, shards: usize) -> Self {
        let time = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs_f64();
        Self {
            format: FORMAT,
            lane: lane.into(),
            time,
            shard,
            shards,
            repeat: 1,
            ..Self::default()
        }
    }

    /// Different for each run of each shard.
    pub fn id(&self) -> Option<&str> {
        self.identity.as_ref().map(|identity| identity.id.as_str())
    }

    pub fn goes_on_from_a_run(&self) -> bool {
        !self.rerun_of.is_empty()
    }

    /// The ids of the runs that it goes on from, and then its own.
    pub fn lineage(&self) -> Vec<String> {
        let own = self.id().map(str::to_owned);
        self.rerun_of.iter().cloned().chain(own).collect()
    }
}
