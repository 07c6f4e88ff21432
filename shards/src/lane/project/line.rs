//! Decides whether a user's own test line is followed, and otherwise makes a lane of it.

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use shardwatch_reports::record::TestLine;
use shardwatch_runners::{FRAMEWORKS, Following, Framework, Line, LineKind, Reading};
use shardwatch_watchdog::Host;

use super::need;
use crate::lane::config::{Adjustments, Lane, MAX_JOBS};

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
    for framework in FRAMEWORKS {
        if let Some(reading) = read_as(*framework, host, outline)? {
            return Ok((*framework, reading));
        }
    }
    bail!("the line cannot be read")
}

fn read_as(framework: &dyn Framework, host: &Host, outline: &Lane) -> Result<Option<Reading>> {
    let line = outline.suite.line.clone().unwrap_or_default();
    let Some(reading) = framework.read_line(&outline.inquiry(host), line)? else {
        return Ok(None);
    };
    if let Some(workers) = &reading.workers {
        ensure!(
            workers.count <= MAX_JOBS,
            "the line asks for {} workers, and the limit is {MAX_JOBS}",
            workers.count
        );
    }
    Ok(Some(reading))
}

/// The line decides what the tests are and how many run at once. All else stays the lane's.
pub(super) fn into_lane(host: &Host, mut lane: Lane, adjustments: &Adjustments) -> Result<Lane> {
    // The line's own build has no limit, and no option of ours gives it one.
    lane.suite.build_timeout = lane.timeouts.build.given().unwrap_or(lane.unbounded_wait());
    let line = lane.suite.line.clone().unwrap_or_default();
    for framework in FRAMEWORKS {
        let following = framework.following(&lane.inquiry(host), &line)?;
        lane.scheduler_need = match following {
            None => None,
            Some(Following::Impossible(need)) => Some(need),
            Some(Following::Possible(LineKind::Harness { has_workers: true }))
                if adjustments.is_replay =>
            {
                Some("a replay")
            }
            Some(Following::Possible(kind)) => match need::of(&lane, kind, adjustments) {
                None => return Ok(followed(lane, Line { kind, ..line })),
                need => need,
            },
        };
        if let Some(reading) = read_as(*framework, host, &lane)? {
            return Ok(scheduled(lane, *framework, reading));
        }
    }
    bail!("the line cannot be read")
}

/// Has the lane's command be `line`, as it stands.
pub(crate) fn followed(mut lane: Lane, line: Line) -> Lane {
    lane.framework = shardwatch_runners::followed(line.kind);
    lane.scheduler_need = None;
    lane.workers.jobs = Some(1);
    let suite = &mut lane.suite;
    suite.origin = "the line".into();
    suite.command.clone_from(&line.command);
    suite.seeds = None;
    suite.env.extend(line.variables.clone());
    suite.line = Some(line);
    lane
}

fn scheduled(mut lane: Lane, framework: &'static dyn Framework, reading: Reading) -> Lane {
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
    lane
}
