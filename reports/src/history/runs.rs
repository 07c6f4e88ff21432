//! Puts shards and their reruns together into runs, and sets apart those that say nothing of a test.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::reading::ShardRun;
use crate::text;

/// With so large a share of its tests red, the fault is the machine's or the build's.
const MASS_FAILURE_SHARE: f64 = 0.8;
const FEWEST_TESTS_OF_A_MASS_FAILURE: usize = 3;

pub(super) struct Runs {
    pub summaries: Vec<RunSummary>,
    pub set_apart: Vec<SetApart>,
    /// By shard run: its run's position in `summaries`, unless it is set apart or empty.
    pub run_of: Vec<Option<u32>>,
}

#[derive(Serialize)]
pub struct RunSummary {
    pub lane: String,
    /// Seconds since the Unix epoch.
    pub time: f64,
    pub commit: Option<String>,
    /// How many tests have run, and how many were red before any rerun.
    pub tests: usize,
    pub red: usize,
    /// Of all attempts together.
    pub seconds: f64,
}

/// A shard's run in which nearly everything has failed.
#[derive(Serialize)]
pub struct SetApart {
    pub folder: PathBuf,
    pub shard: String,
    pub machine: String,
    #[serde(flatten)]
    pub run: RunSummary,
}

impl SetApart {
    pub fn in_words(&self) -> String {
        let commit = self.run.commit.as_deref().map(short_commit);
        format!(
            "{} of {} red in {} (shard {}, on {}{})",
            self.run.red,
            text::counted(self.run.tests, "test"),
            self.folder.display(),
            self.shard,
            self.machine,
            commit.map_or(String::new(), |commit| format!(", at {commit}")),
        )
    }
}

pub(super) fn short_commit(commit: &str) -> &str {
    &commit[..commit.floor_char_boundary(12)]
}

impl Runs {
    pub(super) fn of(shard_runs: &[ShardRun]) -> Self {
        let mut runs = Self {
            summaries: Vec::new(),
            set_apart: Vec::new(),
            run_of: vec![None; shard_runs.len()],
        };
        let mut in_order = Vec::from_iter(shard_runs.iter().enumerate());
        in_order.sort_by(|(_, one), (_, other)| one.time.total_cmp(&other.time));
        let mut by_first_id = HashMap::new();
        // By plan: its latest run, and the shards that this has so far.
        let mut open: HashMap<_, (usize, HashSet<usize>)> = HashMap::new();
        for (number, shard_run) in in_order.into_iter().filter(|(_, run)| run.tests > 0) {
            if is_mass_failure(shard_run) {
                runs.set_apart.push(SetApart {
                    folder: shard_run.folder.clone(),
                    shard: format!("{}/{}", shard_run.shard, shard_run.shards),
                    machine: shard_run.machine.clone(),
                    run: summary(shard_run),
                });
                continue;
            }
            let plan = (&shard_run.lane, &shard_run.commit, &shard_run.fingerprint);
            let first_run = by_first_id.get(&shard_run.first_id).copied();
            let position = if let Some(position) = first_run.filter(|_| shard_run.is_rerun) {
                position
            } else if let Some((position, shards)) = open.get_mut(&plan)
                && shards.insert(shard_run.shard)
            {
                runs.summaries[*position].tests += shard_run.tests;
                runs.summaries[*position].red += shard_run.red;
                *position
            } else {
                let position = runs.summaries.len();
                open.insert(plan, (position, HashSet::from([shard_run.shard])));
                runs.summaries.push(RunSummary {
                    seconds: 0.0,
                    ..summary(shard_run)
                });
                position
            };
            runs.summaries[position].seconds += shard_run.seconds;
            by_first_id.insert(&shard_run.first_id, position);
            runs.run_of[number] = Some(position as u32);
        }
        runs
    }
}

fn summary(shard_run: &ShardRun) -> RunSummary {
    RunSummary {
        lane: shard_run.lane.clone(),
        time: shard_run.time,
        commit: shard_run.commit.clone(),
        tests: shard_run.tests,
        red: shard_run.red,
        seconds: shard_run.seconds,
    }
}

/// A rerun has only tests that were red, so it is no surprise if they all are again.
fn is_mass_failure(shard_run: &ShardRun) -> bool {
    !shard_run.is_rerun
        && shard_run.tests >= FEWEST_TESTS_OF_A_MASS_FAILURE
        && shard_run.red as f64 >= MASS_FAILURE_SHARE * shard_run.tests as f64
}
