//! Plans a lane without running it, and says what that plan cannot fit.

use std::path::Path;

use anyhow::Result;
use shardwatch_reports::record::test_id;
use shardwatch_reports::text;
use shardwatch_reports::timings::{TestTimes, Timings};
use shardwatch_runners::UnitId;
use shardwatch_watchdog::Host;

use super::{listing, load_timings};
use crate::lane::config::Lane;
use crate::lane::discovery;
use crate::plan::Plan;

pub struct Preview {
    pub plan: Plan,
    /// On timings that are missing, and on each unit that would be stopped at its `file-timeout`.
    pub warnings: Vec<String>,
}

/// Splits the lane into `count` shards.
pub fn preview(host: &Host, lane: &Lane, count: usize, timings: Option<&Path>) -> Result<Preview> {
    let mut notes = Vec::new();
    let timings = load_timings(host, lane, timings, &mut notes)?;
    let units = match lane.is_followed_line() {
        true => listing::units_of_line(host, lane)?,
        false => discovery::units(host, lane)?.0,
    };
    let plan = lane.plan(&units, count, &timings);
    let too_long = units
        .iter()
        .filter_map(|unit| warning(lane, &plan, &timings, unit));
    let notes = notes.into_iter().map(|note| note.text);
    let warnings = notes.chain(too_long).collect();
    Ok(Preview { plan, warnings })
}

fn warning(lane: &Lane, plan: &Plan, timings: &Timings, unit: &UnitId) -> Option<String> {
    let largest_part = plan.largest_fraction(unit);
    let seconds = timings.units.get(unit)? * largest_part.unwrap_or(1.0);
    let is_divisible = lane.framework.has_divisible_units();
    let workers = if lane.workers.split_files && is_divisible && !lane.has_one_job() {
        lane.workers.jobs.unwrap_or(Lane::MOST_DEFAULT_JOBS)
    } else {
        1
    };
    let limit = lane.file_timeout_of(unit, &[])?.after.as_secs_f64();
    let tests = timings
        .tests
        .get(unit)
        .into_iter()
        .flat_map(TestTimes::named);
    let longest_test = tests.max_by(|one, other| one.1.total_cmp(&other.1));
    if let Some((name, seconds)) = longest_test.filter(|(_, seconds)| *seconds > limit) {
        return Some(format!(
            "{} alone takes about {}, which does not fit its file-timeout ({}); raise that",
            text::one_line(&test_id(unit, Some(name))),
            text::seconds(seconds),
            text::seconds(limit),
        ));
    }
    if seconds / workers as f64 <= limit {
        return None;
    }
    let subject = match largest_part {
        Some(_) => "the largest part of ",
        None => "",
    };
    let other_remedy = match (is_divisible, lane.workers.split_shards) {
        (false, _) => "",
        (true, false) => ", or set split-shards = true",
        (true, true) => ", or use more shards",
    };
    Some(format!(
        "{subject}{} takes about {}, which does not fit its file-timeout ({}); raise that{other_remedy}",
        text::one_line(unit),
        text::seconds(seconds),
        text::seconds(limit),
    ))
}
