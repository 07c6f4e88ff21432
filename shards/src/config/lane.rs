//! A lane whose settings have been checked, with every default filled in.

use std::path::PathBuf;
use std::time::Duration;

use camino::Utf8Path;
use shardwatch_reports::record::TestLine;
use shardwatch_reports::text;
use shardwatch_runners::{Framework, Suite, UnitId};
use shardwatch_watchdog::{Deadline, Host, Limits, Reason};

use super::devices::Devices;
use super::rules::Rules;

#[derive(Clone)]
pub struct Lane {
    pub name: String,
    pub(crate) framework: &'static dyn Framework,
    /// What its tests are.
    pub(crate) suite: Suite,
    /// How many run at once, and what each process may use.
    pub(crate) workers: Workers,
    pub(crate) timeouts: Timeouts,
    /// How they are judged, and what applies to only some.
    pub(crate) rules: Rules,
    pub(crate) devices: Option<Devices>,
    /// The line that it was read from, if it was not configured.
    pub(crate) line: Option<TestLine>,
}

#[derive(Clone)]
pub(crate) struct Workers {
    /// `None` leaves it to the number of cores and devices.
    pub jobs: Option<usize>,
    pub split_files: bool,
    pub split_shards: bool,
    /// Whether a crash is held for its native stacks.
    pub crash_stacks: bool,
    pub limits: Limits,
}

#[derive(Clone)]
pub(crate) struct Timeouts {
    pub test: Duration,
    /// The command line set `test`, so a default of the suite's own does not replace it.
    pub test_is_forced: bool,
    /// A test with a history is a hang after so many times its usual duration, but never sooner
    /// than `least`.
    pub relative: Option<f64>,
    pub least: Duration,
    pub file: Duration,
    pub lane: Duration,
    pub evidence: Duration,
    pub kill_grace: Duration,
}

impl Lane {
    /// Without `jobs` and without devices, no more workers than this run at once.
    pub(crate) const MOST_DEFAULT_JOBS: usize = 4;

    /// The configuration's folder.
    pub fn root(&self) -> &Utf8Path {
        &self.suite.root
    }

    /// Where reports go unless `--out` says otherwise.
    pub fn default_out(&self) -> PathBuf {
        self.root().join("ci-reports").join(&self.name).into()
    }

    /// More than one job for a line is asked for as its own `-n` would be.
    pub fn set_jobs(&mut self, jobs: usize) {
        if self.line.is_some() && jobs > 1 && !self.suite.xdist {
            self.suite.xdist = true;
        }
        self.workers.jobs = Some(jobs);
    }

    pub fn force_test_timeout(&mut self, limit: Duration) {
        self.timeouts.test = limit;
        self.timeouts.test_is_forced = true;
    }

    /// Whether turning `split-files` on would change anything.
    pub fn could_split_files(&self) -> bool {
        self.framework.has_divisible_units()
            && !self.workers.split_files
            && self.line.is_none()
            && !self.has_one_job()
    }

    /// Whether a plan may divide a unit among shards.
    pub(crate) fn divides_units(&self) -> bool {
        self.workers.split_shards && self.framework.has_divisible_units()
    }

    /// Otherwise its units are names or seeds.
    pub(crate) fn has_files(&self) -> bool {
        self.framework.has_files() && self.suite.seeds.is_none()
    }

    /// Where its line wants a copy of `junit.xml`.
    pub(crate) fn junit_copy(&self) -> Option<&Utf8Path> {
        self.suite.line.as_ref()?.junit.as_deref()
    }

    /// Whether its command names a launcher, each of whose ranks is followed.
    pub(crate) fn runs_ranks(&self) -> bool {
        self.framework.follows_ranks() && self.suite.has_launcher()
    }

    pub(crate) fn has_one_job(&self) -> bool {
        self.workers.jobs == Some(1)
            || !self.suite.xdist
            || (self.workers.jobs.is_none() && self.runs_ranks())
    }

    /// Whether its line is one that no framework can read.
    pub fn is_one_command(&self) -> bool {
        self.suite
            .line
            .as_ref()
            .is_some_and(|line| line.single_unit.is_some())
    }

    /// The limit that the command line has set, if any.
    pub fn forced_test_timeout(&self) -> Option<Duration> {
        self.timeouts.test_is_forced.then_some(self.timeouts.test)
    }

    /// How many workers run at once on a machine with so many cores, whose devices have room for
    /// `most_on_devices`. That is 0 if it has none.
    pub(crate) fn slots(&self, cores: usize, most_on_devices: usize) -> usize {
        if self.has_one_job() {
            1
        } else if most_on_devices > 0 {
            self.workers.jobs.unwrap_or(cores).min(most_on_devices)
        } else {
            self.workers
                .jobs
                .unwrap_or(cores.min(Self::MOST_DEFAULT_JOBS))
        }
    }

    /// How long the native stacks of a crash may take, if they are taken.
    pub(crate) fn crash_stacks(&self) -> Option<Duration> {
        let limit = self.timeouts.evidence;
        (self.workers.crash_stacks && !limit.is_zero()).then_some(limit)
    }

    pub(crate) fn file_timeout_of(&self, unit: &UnitId, markers: &[String]) -> Duration {
        self.rules
            .file_timeout_of(unit, markers)
            .unwrap_or(self.timeouts.file)
    }

    /// When this invocation has used up the lane's `lane-timeout`.
    pub(crate) fn deadline(&self, host: &Host) -> Deadline {
        lane_deadline(host, self.timeouts.lane)
    }
}

/// When this invocation has used up a `lane-timeout` of `limit`.
pub fn lane_deadline(host: &Host, limit: Duration) -> Deadline {
    let text = format!(
        "lane-timeout ({}) was reached",
        text::seconds(limit.as_secs_f64())
    );
    Deadline {
        at: host.began + limit,
        reason: Reason::explained(text),
    }
}
