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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosts_variables_give_the_shard_or_say_why_not() {
        let slurm = |values: &str| values.replace('@', "SLURM_ARRAY_TASK_");
        for (variables, wanted) in [
            ("CI_NODE_INDEX=1 CI_NODE_TOTAL=4", "1/4"),
            ("CI_NODE_TOTAL=1", "1/1"),
            ("CIRCLE_NODE_INDEX=0 CIRCLE_NODE_TOTAL=4", "1/4"),
            (
                "BUILDKITE_PARALLEL_JOB=3 BUILDKITE_PARALLEL_JOB_COUNT=4",
                "4/4",
            ),
            (&slurm("@ID=5 @MIN=5 @MAX=6 @COUNT=2"), "1/2"),
            (&slurm("@ID=20 @MIN=0 @MAX=30 @COUNT=4 @STEP=10"), "3/4"),
            (
                &slurm("@ID=5 @MIN=1 @MAX=9 @COUNT=3"),
                "the Slurm array has gaps",
            ),
            (
                "CI_NODE_INDEX=5 CI_NODE_TOTAL=4",
                "from CI_NODE_INDEX and CI_NODE_TOTAL",
            ),
            ("CI_NODE_INDEX=x CI_NODE_TOTAL=4", "CI_NODE_INDEX is `x`"),
            ("CIRCLE_NODE_INDEX=0", "CIRCLE_NODE_TOTAL is not set"),
            ("JOB_COMPLETION_INDEX=1", "Kubernetes does not tell"),
            ("", "found no shard"),
        ] {
            let variable = |name: &str| {
                let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
                let (_, value) = pairs.find(|(other, _)| *other == name)?;
                Some(value.to_owned())
            };
            let answer = match Shard::from_environment(variable) {
                Ok(shard) => shard.to_string(),
                Err(error) => error.to_string(),
            };
            assert!(answer.starts_with(wanted), "{variables}: {answer}");
        }
    }
}
