//! Finds out what identifies a run: its commit, its machine and what it selects.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use shardwatch_reports::identity::Identity;
use shardwatch_reports::record::{Start, test_id};
use shardwatch_reports::text;
use shardwatch_watchdog::{Host, Spec, Stop, host_name, run_once};

use super::options::Options;
use crate::lane::config::Lane;
use crate::lane::selection::{Pick, Tests};

/// Where GitHub Actions, GitLab, Buildkite, CircleCI, Azure Pipelines and Jenkins name a job's
/// commit.
const COMMIT_VARIABLES: [&str; 6] = [
    "GITHUB_SHA",
    "CI_COMMIT_SHA",
    "BUILDKITE_COMMIT",
    "CIRCLE_SHA1",
    "BUILD_SOURCEVERSION",
    "GIT_COMMIT",
];
const GIT_TIMEOUT: Duration = Duration::from_secs(10);
/// A longer selection is recorded by its size and its hash.
const MOST_LISTED: usize = 20;

/// `picks` are the units and tests that were asked for, across all shards. For the whole lane there are none.
pub(super) fn of_run(
    host: &Host,
    lane: &Lane,
    picks: &[Pick],
    arguments: &[String],
) -> Result<Identity> {
    let mut ci_commits = COMMIT_VARIABLES
        .iter()
        .filter_map(|name| std::env::var(name).ok());
    Ok(Identity {
        id: format!("{:016x}", fastrand::u64(..)),
        machine: host_name(),
        label: std::env::var("SHARDWATCH_LABEL").ok(),
        is_windows: cfg!(windows),
        checkout: host.block_on_interruptible(
            "asking git for the commit",
            lane.deadline(host),
            checkout(host, lane),
        )?,
        // Buildkite says `HEAD` for a build that was started without one.
        ci_commit: ci_commits.find(|commit| !commit.is_empty() && commit != "HEAD"),
        selection: selection(host, lane, picks, arguments),
    })
}

/// See `Identity::selection`.
pub(super) fn selection(
    host: &Host,
    lane: &Lane,
    picks: &[Pick],
    arguments: &[String],
) -> Vec<String> {
    let mut selection = describe(picks);
    selection.extend(lane.framework.selecting_arguments(&lane.suite, arguments));
    host.secrets.mark_words(&selection)
}

/// The journal's first record, as far as it is the same for a lane and a line.
pub(super) fn start(lane: &Lane, options: &Options) -> Start {
    let timeouts = &lane.timeouts;
    let file_timeout = timeouts.file_is_forced.then_some(timeouts.file.after);
    Start {
        repeat: options.repeat,
        line: lane.line.clone(),
        rules: lane.rules.names(),
        // A path would be of no use on the machine where the report is read.
        program: (options.program.len() > 1).then(|| options.program.clone()),
        allows_empty: options.allow_empty,
        test_timeout: lane.forced_test_timeout().map(|limit| limit.as_secs_f64()),
        file_timeout: file_timeout.map(|limit| limit.as_secs_f64()),
        ..Start::now(&lane.name, options.shard.number, options.shard.count)
    }
}

/// See `Preparation::data_name`. The run reports to the folder `out`.
pub(super) fn data_name(start: &Start, out: &Path) -> String {
    let commit = start.identity.as_ref().and_then(Identity::commit);
    let run = (&start.lane, start.shard, &start.line, &start.arguments, out);
    let hashes = [commit.unwrap_or_default(), &format!("{run:?}")].map(text::short_hash);
    hashes.map(|hash| hash[..8].to_owned()).concat()
}

/// `None` outside a git checkout, and where git is missing or does not answer.
async fn checkout(host: &Host, lane: &Lane) -> Result<Option<String>> {
    if !lane
        .root()
        .ancestors()
        .any(|folder| folder.join(".git").exists())
    {
        return Ok(None);
    }
    let command = Spec::new(["git", "rev-parse", "--verify", "HEAD"], lane.root());
    let ran = run_once(host, &command, GIT_TIMEOUT, &Stop::default()).await;
    Ok(ran
        .ok()
        .filter(|ran| ran.succeeded())
        .and_then(|mut ran| ran.stdout.pop()))
}

fn describe(picks: &[Pick]) -> Vec<String> {
    let mut ids = Vec::new();
    for Pick { unit, tests, .. } in picks {
        match tests {
            Tests::All => ids.push(unit.to_string()),
            Tests::Typed(names) => ids.extend(names.iter().map(|name| test_id(unit, Some(name)))),
            Tests::Exactly(names) => ids.extend(names.iter().map(|name| test_id(unit, Some(name)))),
        }
    }
    ids.sort();
    ids.dedup();
    if ids.len() <= MOST_LISTED {
        return ids;
    }
    let hash = text::short_hash(&ids.join("\0"));
    vec![format!("{} units or tests with the hash {hash}", ids.len())]
}
