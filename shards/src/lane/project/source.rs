//! Chooses a lane from the configuration at or above a folder, or from the project that it is in.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::{Row, Run, journal};
use shardwatch_runners::{Following, Line, LineKind, TestName, UnitId};
use shardwatch_watchdog::Host;

use super::{detect, line, need};
use crate::lane::config::{self, Adjustments, FILE, Lane, Purpose};

/// Where a lane comes from. Its name and its folder are known before the rest is, which can take
/// long.
pub enum LaneSource {
    Configured(Lane),
    /// There is no configuration. This lane has every default, in the project's folder.
    Project(Lane),
    /// The tests are those of this lane's line, which has yet to be read.
    Line(Lane),
}

impl LaneSource {
    /// The lane called `name`, or the only one, in the configuration at or above `folder`.
    pub fn find(host: &Host, folder: &Utf8Path, name: Option<&str>) -> Result<Self> {
        let Some(path) = config::find_file(folder) else {
            let outline = config::default_lane(detect::project_root(folder));
            let lane = config::choose(vec![outline], name);
            return Ok(Self::Project(
                lane.with_context(|| format!("there is no {FILE} here or above"))?,
            ));
        };
        Ok(Self::Configured(configured(
            host,
            path,
            name,
            Purpose::RunLane,
        )?))
    }

    /// For a user's own line, typed in `folder`. It takes the limits, rules and devices of the lane
    /// called `name`, and without one needs no configuration.
    pub fn for_line(
        host: &Host,
        folder: &Utf8Path,
        name: Option<&str>,
        words: Vec<String>,
    ) -> Result<Self> {
        let mut outline = config::default_lane(folder);
        let file = config::find_file(folder).filter(|_| name.is_some());
        let uses_lane = file.is_some();
        if let Some(path) = file {
            outline = configured(host, path, name, Purpose::LendSettings)?;
        } else if let Some(name) = name {
            ensure!(
                name == outline.name,
                "there is no {FILE} here or above, and so no lane `{name}`"
            );
        }
        // What the project keeps secret stays so, whichever lane says it.
        for lane in lanes_if_readable(Some(folder)) {
            host.secrets.add_names(&lane.suite.mask);
        }
        line::attach(host, &mut outline, folder, words, uses_lane);
        Ok(Self::Line(outline))
    }

    /// For the run in the report folder `reports`: its line if it had one, or else as `find`. The
    /// limits that its command line has set are added to `adjustments`.
    pub fn of_earlier_run(
        host: &Host,
        folder: &Utf8Path,
        name: Option<&str>,
        reports: &Path,
        adjustments: &mut Adjustments,
    ) -> Result<Self> {
        let reports = reports.to_owned();
        let deadline = config::default_lane(folder).deadline(host);
        let start = host.interruptible("reading the journal", deadline, move || {
            Ok(journal::Reader::open(&reports)
                .ok()
                .map(|reader| reader.split().0))
        })?;
        if let Some(start) = &start {
            let limit = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
            adjustments.test_timeout = adjustments.test_timeout.or(limit(start.test_timeout));
            adjustments.file_timeout = limit(start.file_timeout);
        }
        let Some((lane, Some(line))) = start.map(|start| (start.lane, start.line)) else {
            return Self::find(host, folder, name);
        };
        let name = line.uses_lane.then(|| name.unwrap_or(&lane));
        Self::for_line(host, folder, name, host.secrets.restore(&line.words))
    }

    /// The lane as far as it is known.
    pub fn outline(&self) -> &Lane {
        let (Self::Configured(lane) | Self::Project(lane) | Self::Line(lane)) = self;
        lane
    }

    /// The whole lane. Without a configuration, this asks the project's test framework.
    pub fn into_lane(mut self, host: &Host, adjustments: &Adjustments) -> Result<Lane> {
        let (Self::Configured(outline) | Self::Project(outline) | Self::Line(outline)) = &mut self;
        adjustments.apply_early(outline);
        let mut lane = match self {
            Self::Configured(lane) => {
                followed_if_plain(host, with_defaults(host, lane)?, adjustments)?
            }
            Self::Line(outline) => line::into_lane(host, outline, adjustments)?,
            Self::Project(outline) => detect::only_lane(host, outline)?,
        };
        adjustments.apply(&mut lane);
        if let Some(only_unit) = lane.framework.only_unit(&lane.suite) {
            lane.take_as_one_unit(only_unit);
        }
        Ok(lane)
    }
}

/// A lane with no workers is its command and nothing else, unless it needs a scheduler.
fn followed_if_plain(host: &Host, mut lane: Lane, adjustments: &Adjustments) -> Result<Lane> {
    let is_plain = lane.framework.has_warm_workers() && !lane.suite.has_workers;
    let kind = LineKind::Harness { has_workers: false };
    if !is_plain || need::of(&lane, kind, adjustments).is_some() {
        return Ok(lane);
    }
    // Any other command may turn out to be a launcher of ranks.
    let command = Line::new(lane.suite.command.clone(), lane.suite.root.clone());
    let following = lane.framework.following(&lane.inquiry(host), &command)?;
    let is_harness = matches!(
        following,
        Some(Following::Possible(LineKind::Harness { .. }))
    );
    if is_harness || command.words.is_empty() {
        lane.framework = shardwatch_runners::followed(kind);
    }
    Ok(lane)
}

/// Fills in the keys that the lane leaves to its framework's own settings.
fn with_defaults(host: &Host, mut lane: Lane) -> Result<Lane> {
    let defaults = lane.framework.lane_defaults(&lane.inquiry(host))?;
    lane.suite.include.extend(defaults.include);
    lane.suite.exclude.extend(defaults.exclude);
    lane.workers.jobs = lane.workers.jobs.or(defaults.jobs);
    lane.rules.retries = lane.rules.retries.or(defaults.retries);
    if let Some(limit) = defaults.test_timeout
        && !lane.timeouts.test.is_given
    {
        lane.timeouts.test = limit.into();
    }
    Ok(lane)
}

fn configured(
    host: &Host,
    path: Utf8PathBuf,
    name: Option<&str>,
    purpose: Purpose,
) -> Result<Lane> {
    let deadline = config::default_lane(&path).deadline(host);
    let lanes = host.interruptible("reading the configuration", deadline, move || {
        config::load(&path, purpose)
    })?;
    let lane = config::choose(lanes, name)?;
    lane.tell_of_secrets(&host.secrets);
    Ok(lane)
}

/// The lane called `name`, or the only one, from the configuration at or above `folder`. Without a
/// configuration, the lane is worked out from the project.
pub fn find_lane(host: &Host, folder: &Utf8Path, name: Option<&str>) -> Result<Lane> {
    LaneSource::find(host, folder, name)?.into_lane(host, &Adjustments::default())
}

/// The lane of a configuration that has just one, or else a lane with every default.
pub fn only_lane(folder: &Utf8Path) -> Result<Lane> {
    let mut lanes = match config::find_file(folder) {
        Some(path) => config::load(&path, Purpose::RunLane)?,
        None => Vec::new(),
    };
    Ok(if lanes.len() == 1 {
        lanes.remove(0)
    } else {
        config::default_lane(folder)
    })
}

/// For a command that does not depend on the configuration at or above `folder`.
fn lanes_if_readable(folder: Option<&Utf8Path>) -> Vec<Lane> {
    let file = folder.and_then(config::find_file);
    file.filter(|path| path.is_file())
        .and_then(|path| config::load(&path, Purpose::LendSettings).ok())
        .unwrap_or_default()
}

/// The lane at or above `folder` that has a rule for a red test of `run`, or for its polluter.
pub fn lane_with_rules_for(folder: &Utf8Path, run: &Run) -> Option<String> {
    let has_rule = |lane: &Lane| {
        let is_for = |row: Row<'_>| {
            let name = row.name.map(TestName::from);
            let rules = lane
                .rules
                .for_test(&UnitId::from(&*row.unit), name.as_ref(), &[]);
            rules.alone || (row.outcome.is_red() && !rules.matched.is_empty())
        };
        run.rows().any(is_for)
    };
    let lanes = lanes_if_readable(Some(folder));
    lanes.into_iter().find(has_rule).map(|lane| lane.name)
}

/// The time limit of a command that needs no lane: the longest `lane-timeout` that is configured
/// at or above `folder`, or else the default.
pub fn longest_lane_timeout(folder: Option<&Utf8Path>) -> Duration {
    let lanes = lanes_if_readable(folder);
    let longest = lanes.iter().map(Lane::unbounded_wait).max();
    longest.unwrap_or_else(|| config::default_lane(".".as_ref()).unbounded_wait())
}
