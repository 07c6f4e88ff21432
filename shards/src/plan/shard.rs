//! Which shard this machine runs: as typed, or as its CI host says.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};

/// Shard `number` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    pub number: usize,
    pub count: usize,
}

impl Shard {
    pub const WHOLE: Self = Self {
        number: 1,
        count: 1,
    };
    pub const MAX_COUNT: usize = shardwatch_reports::record::MAX_SHARDS;

    fn new(number: usize, count: usize) -> Result<Self> {
        ensure!(
            (1..=Self::MAX_COUNT).contains(&count),
            "the shard count must be from 1 to {}, not {count}",
            Self::MAX_COUNT
        );
        ensure!(
            (1..=count).contains(&number),
            "there is no shard {number}/{count}; shards are counted from 1 to {count}"
        );
        Ok(Self { number, count })
    }

    fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let is_set = |name: &str| variable(name).is_some_and(|value| !value.trim().is_empty());
        let number = |name: &str| {
            let value = variable(name).with_context(|| format!("{name} is not set"))?;
            value
                .trim()
                .parse::<usize>()
                .with_context(|| format!("{name} is `{value}`, which is not a number"))
        };
        let hosts = [
            ("CI_NODE_INDEX", "CI_NODE_TOTAL", 0),
            ("BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT", 1),
            ("CIRCLE_NODE_INDEX", "CIRCLE_NODE_TOTAL", 1),
        ];
        if let Some((index, total, offset)) = hosts.into_iter().find(|(index, ..)| is_set(index)) {
            return Self::new(number(index)?.saturating_add(offset), number(total)?)
                .with_context(|| format!("from {index} and {total}"));
        }
        if is_set("SLURM_ARRAY_TASK_ID") {
            let slurm = |name: &str| number(&format!("SLURM_ARRAY_TASK_{name}"));
            let id = slurm("ID")?;
            let first = slurm("MIN")?;
            let last = slurm("MAX")?;
            let count = slurm("COUNT")?;
            let step = if is_set("SLURM_ARRAY_TASK_STEP") {
                slurm("STEP")?.max(1)
            } else {
                1
            };
            ensure!(
                (first..=last).contains(&id)
                    && (id - first) % step == 0
                    && (last - first) / step == count.saturating_sub(1),
                "the Slurm array has gaps ({count} tasks from {first} to {last}), so a task's id does not give its shard; pass --shard K/N"
            );
            return Self::new((id - first) / step + 1, count);
        }
        // GitLab sets only the total in a job that is not parallel.
        if variable("CI_NODE_TOTAL").as_deref() == Some("1") {
            return Ok(Self::WHOLE);
        }
        ensure!(
            !is_set("JOB_COMPLETION_INDEX"),
            "Kubernetes does not tell a pod the shard count; pass --shard \"$((JOB_COMPLETION_INDEX + 1))/N\""
        );
        bail!(
            "found no shard in the variables of GitLab, Buildkite, CircleCI or Slurm; pass --shard K/N"
        )
    }
}

impl FromStr for Shard {
    type Err = String;

    /// Reads `K/N` or `auto`.
    fn from_str(text: &str) -> Result<Self, String> {
        let typed = || {
            let numbers = text
                .split_once('/')
                .and_then(|(k, n)| Some((k.trim().parse().ok()?, n.trim().parse().ok()?)));
            numbers
                .context("expected K/N, such as 2/4, or auto")
                .and_then(|(number, count)| Self::new(number, count))
        };
        let shard = if text == "auto" {
            Self::from_environment(|name| std::env::var(name).ok())
        } else {
            typed()
        };
        shard.map_err(|error| format!("{error:#}"))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.count)
    }
}
