//! Chooses a lane from the configuration at or above a folder, or from the project that it is in.

use std::time::Duration;

use anyhow::{Context, Result};
use camino::Utf8Path;
use shardwatch_watchdog::Host;

use super::detect;
use crate::config::{self, FILE, Lane};

/// Where a lane comes from. Its name and its folder are known before the rest is, which can take
/// long.
pub enum LaneSource {
    Configured(Lane),
    /// There is no configuration. This lane has every default, in the project's folder.
    Project(Lane),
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
        let deadline = config::default_lane(folder).deadline(host);
        let lanes = host.interruptible("reading the configuration", deadline, move || {
            config::load(&path)
        })?;
        Ok(Self::Configured(config::choose(lanes, name)?))
    }

    /// The lane as far as it is known.
    pub fn outline(&self) -> &Lane {
        let (Self::Configured(lane) | Self::Project(lane)) = self;
        lane
    }

    /// The whole lane. Without a configuration, this asks the project's test framework.
    pub fn into_lane(self, host: &Host) -> Result<Lane> {
        match self {
            Self::Configured(lane) => Ok(lane),
            Self::Project(outline) => {
                let text = detect::configuration(host, &outline)?;
                config::choose(config::parse(&text, outline.root(), FILE)?, None)
            }
        }
    }
}

/// The lane called `name`, or the only one, from the configuration at or above `folder`. Without a
/// configuration, the lane is worked out from the project.
pub fn find_lane(host: &Host, folder: &Utf8Path, name: Option<&str>) -> Result<Lane> {
    LaneSource::find(host, folder, name)?.into_lane(host)
}

/// The lane of a configuration that has just one, or else a lane with every default.
pub fn only_lane(folder: &Utf8Path) -> Result<Lane> {
    let mut lanes = match config::find_file(folder) {
        Some(path) => config::load(&path)?,
        None => Vec::new(),
    };
    Ok(if lanes.len() == 1 {
        lanes.remove(0)
    } else {
        config::default_lane(folder)
    })
}

/// The time limit of a command that needs no lane: the longest `lane-timeout` that is configured
/// at or above `folder`, or else the default.
pub fn longest_lane_timeout(folder: Option<&Utf8Path>) -> Duration {
    let file = folder
        .and_then(config::find_file)
        .filter(|path| path.is_file());
    let lanes = file
        .and_then(|path| config::load(&path).ok())
        .unwrap_or_default();
    let longest = lanes.iter().map(|lane| lane.timeouts.lane).max();
    longest.unwrap_or_else(|| config::default_lane(".".as_ref()).timeouts.lane)
}
