//! Makes a lane of a user's own test line.

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use shardwatch_reports::record::TestLine;
use shardwatch_runners::{FRAMEWORKS, Framework, Line, Reading};
use shardwatch_watchdog::Host;

use crate::lane::config::{Lane, MAX_JOBS};

/// Notes the line in a lane whose other settings are known.
pub(super) fn attach(
    host: &Host,
    outline: &mut Lane,
    folder: &Utf8Path,
    words: Vec<String>,
    uses_lane: bool,
) {
    outline.line = Some(TestLine {
        words: host.secrets.mark_words(&words),
        uses_lane,
    });
    outline.suite.line = Some(Line::new(words, folder.to_owned()));
}

/// What the first framework that knows the lane's line makes of it.
pub(super) fn read(host: &Host, outline: &Lane) -> Result<(&'static dyn Framework, Reading)> {
    let inquiry = outline.inquiry(host);
    let read_by = |framework: &&'static dyn Framework| {
        let reading = framework.read_line(&inquiry, outline.suite.line.clone()?);
        Some(reading.transpose()?.map(|reading| (*framework, reading)))
    };
    let (framework, reading) = FRAMEWORKS
        .iter()
        .find_map(read_by)
        .context("the line cannot be read")??;
    if let Some(workers) = &reading.workers {
        ensure!(
            workers.count <= MAX_JOBS,
            "the line asks for {} workers, and the limit is {MAX_JOBS}",
            workers.count
        );
    }
    Ok((framework, reading))
}

/// The line decides what the tests are and how many run at once. All else stays the lane's.
pub(super) fn into_lane(host: &Host, mut lane: Lane) -> Result<Lane> {
    // The line's own build has no limit, and no option of ours gives it one.
    lane.suite.build_timeout = lane.timeouts.build.given().unwrap_or(lane.unbounded_wait());
    let (framework, reading) = read(host, &lane)?;
    let Reading {
        detected,
        workers,
        isolation,
        retries,
        line,
    } = reading;
    lane.framework = framework;
    lane.workers.jobs = Some(workers.as_ref().map_or(1, |workers| workers.count));
    lane.workers.split_files = workers.as_ref().is_some_and(|workers| workers.share_files);
    lane.rules.retries = retries.or(lane.rules.retries);
    let suite = &mut lane.suite;
    suite.isolation = isolation.unwrap_or(suite.isolation);
    suite.origin = "the line".into();
    suite.command = detected.command.unwrap_or_default();
    suite.include = detected.include;
    suite.exclude = detected.exclude.unwrap_or_default();
    suite.seeds = None;
    suite.env.extend(line.variables.clone());
    suite.has_workers = workers.is_some();
    suite.line = Some(line);
    Ok(lane)
}
