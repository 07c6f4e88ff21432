//! A lane whose settings have been checked, with every default filled in.

use std::path::PathBuf;
use std::time::Duration;

use camino::Utf8Path;
use shardwatch_reports::record::TestLine;
use shardwatch_reports::text;
use shardwatch_reports::timings::Timings;
use shardwatch_runners::{Framework, Inquiry, Line, LineKind, OnlyUnit, Suite, UnitId, files};
use shardwatch_watchdog::{Deadline, Host, Limits, Reason};

use super::devices::Devices;
use super::rules::Rules;
use super::timeouts::{Limit, Timeouts};
use super::values::Jobs;
use crate::plan::{Heavy, Plan};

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
    /// What has made a lane of a line that could otherwise have been followed.
    pub(crate) scheduler_need: Option<&'static str>,
}

#[derive(Clone)]
pub(crate) struct Workers {
    /// `None` leaves it to the number of cores and devices.
    pub jobs: Option<usize>,
    pub split_files: bool,
    pub split_shards: bool,
    /// With `Never`, they are not taken where that needs no tracing either.
    pub crash_stacks: Taken,
    pub device_dumps: Taken,
    pub limits: Limits,
}

impl Workers {
    pub(crate) fn forbid_tracing(&mut self) {
        if self.crash_stacks == Taken::Always {
            self.crash_stacks = Taken::Diagnosed;
        }
    }
}

/// When evidence is taken that needs a disturbance, such as tracing.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Taken {
    Never,
    /// In a diagnostic run.
    Diagnosed,
    /// Every test is disturbed from its start.
    Always,
}

impl Lane {
    /// Without `jobs` and without devices, no more workers than this run at once.
    pub(crate) const MOST_DEFAULT_JOBS: usize = 4;

    /// The configuration's folder.
    pub fn root(&self) -> &Utf8Path {
        &self.suite.root
    }

    /// Its variables may be quoted before any process has been given them.
    pub fn tell_of_secrets(&self, secrets: &text::Secrets) {
        secrets.add_names(&self.suite.mask);
        for (name, value) in &self.suite.env {
            secrets.learn_variable(name, value);
        }
        secrets.learn_words(&self.suite.command);
    }

    /// Where reports go unless `--out` says otherwise.
    pub fn default_out(&self) -> PathBuf {
        self.root().join("ci-reports").join(&self.name).into()
    }

    /// Whether turning `split-files` on would change anything.
    pub fn could_split_files(&self) -> bool {
        self.framework.has_divisible_units()
            && !self.workers.split_files
            && self.line.is_none()
            && self.suite.custom.is_none()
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

    /// `Jobs::Auto` is a matter of devices, so it gives the lane any that there are.
    pub(crate) fn set_jobs(&mut self, jobs: Jobs) {
        match jobs {
            Jobs::Count(count) => self.workers.jobs = Some(count),
            Jobs::Auto => {
                self.workers.jobs = None;
                let devices = self.devices.get_or_insert_with(|| Devices {
                    required: false,
                    ..Devices::default()
                });
                devices.jobs_per_device = Jobs::Auto;
            }
        }
    }

    /// For a suite whose tests are all one unit. The usual limit for a file would not suit that.
    pub(crate) fn take_as_one_unit(&mut self, only_unit: OnlyUnit) {
        self.workers.split_files = only_unit == OnlyUnit::SharedOut;
        self.workers.split_shards = only_unit == OnlyUnit::SharedOut;
        if !self.timeouts.file.is_given {
            self.timeouts.file.after = self.timeouts.lane.after;
        }
    }

    /// Whether its tests have names of their own, as in `unit::name`.
    pub(crate) fn has_named_tests(&self) -> bool {
        self.framework.has_files() || self.framework.has_divisible_units()
    }

    /// Whether it asks for as many workers as fit its devices' memory.
    pub(crate) fn wants_packing(&self) -> bool {
        let is_auto = |devices: &Devices| devices.jobs_per_device == Jobs::Auto;
        self.devices.as_ref().is_some_and(is_auto) && !self.has_one_job()
    }

    /// The most devices that one of its tests must have. `usize::MAX` stands for all.
    pub(crate) fn devices_for_one_test(&self) -> usize {
        match self.runs_ranks() {
            true => usize::MAX,
            false => self.rules.devices_for_one_test(),
        }
    }

    pub(crate) fn has_one_job(&self) -> bool {
        self.workers.jobs == Some(1)
            || !self.suite.has_workers
            || (self.workers.jobs.is_none() && self.runs_ranks())
    }

    /// Whether its command is run as it stands, and schedules the tests itself.
    pub fn is_followed(&self) -> bool {
        self.framework.is_followed()
    }

    /// Whether its harness prints to the console, as it does without us.
    pub fn has_own_console(&self) -> bool {
        let is_one_process = self.suite.line.is_some() && self.has_one_job() && !self.runs_ranks();
        self.is_followed() || (is_one_process && self.framework.has_own_console())
    }

    /// Whether only running it shows its units.
    pub(crate) fn is_followed_line(&self) -> bool {
        self.is_followed() && self.suite.line.is_some()
    }

    pub(crate) fn line_kind(&self) -> LineKind {
        let line = self.suite.line.as_ref();
        line.map_or(LineKind::Harness { has_workers: false }, |line| line.kind)
    }

    /// Splits `units` into `count` shards.
    pub(crate) fn plan(&self, units: &[UnitId], count: usize, timings: &Timings) -> Plan {
        let heavy = if self.divides_units() {
            Heavy::Divide
        } else {
            Heavy::KeepWhole
        };
        Plan::new(units, count, timings, heavy)
    }

    /// What the user must know of how its line is run, before it starts.
    pub fn announcement(&self) -> Option<String> {
        let limit = text::seconds(self.timeouts.test.after.as_secs_f64());
        match self.scheduler_need {
            Some(need) => Some(format!(
                "the line is made a lane for {need}, and so does not run as typed"
            )),
            None if self.is_followed() && self.line_kind() == LineKind::Script => Some(format!(
                "the line is one test unless {} is seen in it; outside those, {limit} with no output is a hang",
                LineKind::HARNESSES
            )),
            None => None,
        }
    }

    /// Whether it is a line that has been given no `--lane`.
    pub fn has_no_configuration(&self) -> bool {
        self.line.as_ref().is_some_and(|line| !line.uses_lane)
    }

    /// Whether its line is made a lane of one test.
    pub fn is_one_command(&self) -> bool {
        self.suite
            .line
            .as_ref()
            .is_some_and(|line| line.single_unit.is_some())
    }

    /// Whether `unit` is the lane's whole line, as one test.
    pub fn is_all_of(&self, unit: &str) -> bool {
        self.is_one_command() || (self.is_followed_line() && unit == Line::UNIT)
    }

    /// Whether this `unit`, or a word that is typed for one in `folder`, begins with a path. A script
    /// may have both files and CTest tests.
    pub(crate) fn is_a_path(&self, folder: &Utf8Path, unit: &str) -> bool {
        let is_a_script = self.is_followed_line() && self.line_kind() == LineKind::Script;
        let unit = UnitId::from(unit.split_once("::").map_or(unit, |(path, _)| path));
        let is_a_file = || {
            matches!(unit.path().extension(), Some("py" | "rs"))
                || files::on_disk(folder, unit.path().as_str()).exists()
        };
        self.has_files() && (!is_a_script || is_a_file())
    }

    /// The limit that the command line has set, if any.
    pub fn forced_test_timeout(&self) -> Option<Duration> {
        let timeouts = &self.timeouts;
        timeouts.test_is_forced.then_some(timeouts.test.after)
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
        (self.workers.crash_stacks != Taken::Never && !limit.is_zero()).then_some(limit)
    }

    /// Only on Linux do drivers write dumps in the way that we read.
    pub(crate) fn device_dumps(&self) -> Taken {
        match cfg!(target_os = "linux") && !self.timeouts.evidence.is_zero() {
            true => self.workers.device_dumps,
            false => Taken::Never,
        }
    }

    /// A script's other steps would run too.
    pub(crate) fn can_run_tests_alone(&self) -> bool {
        !self.is_followed() || self.line_kind() != LineKind::Script
    }

    /// The limit of a unit whose tests have these `markers` between them. A line has one only if it
    /// is asked for.
    pub(crate) fn file_timeout_of(&self, unit: &UnitId, markers: &[String]) -> Option<Limit> {
        if let Some(limit) = self.rules.file_timeout_of(unit, markers) {
            return Some(limit.into());
        }
        let limit = self.timeouts.file;
        let mut inner_limits = self
            .rules
            .test_timeouts_in(unit, markers)
            .chain(self.timeouts.test.given());
        let is_lifted =
            self.line.is_some() || inner_limits.any(|inner| limit.would_undercut(inner));
        (limit.is_given || !is_lifted).then_some(limit)
    }

    /// The limit of the whole run. A line whose tests are seen has one only if it is asked for.
    pub(crate) fn run_timeout(&self) -> Option<Duration> {
        let Timeouts {
            test,
            file,
            build,
            lane: limit,
            ..
        } = self.timeouts;
        let own_limits = [test, file, build].into_iter().filter_map(Limit::given);
        let mut inner_limits = own_limits.chain(self.rules.timeouts());
        let is_lifted = match self.line {
            // Output is progress there, so nothing else would end a command that prints for ever.
            // A followed line's limit is lifted once its tests are seen.
            Some(_) if self.is_one_command() || self.is_followed() => false,
            Some(_) => true,
            None => inner_limits.any(|inner| limit.would_undercut(inner)),
        };
        (limit.is_given || !is_lifted).then(|| self.unbounded_wait())
    }

    /// How long to wait for what has no limit of its own.
    pub(crate) fn unbounded_wait(&self) -> Duration {
        let Timeouts {
            test, file, lane, ..
        } = self.timeouts;
        let longest_given = [test, file].into_iter().filter_map(Limit::given).max();
        match longest_given {
            Some(inner) if lane.would_undercut(inner) => inner + lane.after,
            _ => lane.after,
        }
    }

    /// When the tests must be over.
    pub(crate) fn run_deadline(&self, host: &Host) -> Deadline {
        let deadline = self.deadline(host);
        if self.run_timeout().is_none() {
            deadline.lift();
        }
        deadline
    }

    /// For a step that has no limit of its own, such as the search for tests.
    pub(crate) fn deadline(&self, host: &Host) -> Deadline {
        lane_deadline(host, self.unbounded_wait())
    }

    pub(crate) fn inquiry<'a>(&'a self, host: &'a Host) -> Inquiry<'a> {
        Inquiry {
            host,
            suite: &self.suite,
            start_up_limit: self.timeouts.test.after,
            deadline: self.deadline(host),
        }
    }
}

/// When this invocation has used up a `lane-timeout` of `limit`.
pub fn lane_deadline(host: &Host, limit: Duration) -> Deadline {
    let text = format!(
        "lane-timeout ({}) was reached",
        text::seconds(limit.as_secs_f64())
    );
    Deadline::new(host.began + limit, Reason::explained(text))
}
