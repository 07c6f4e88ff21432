//! Refuses `--shard` where shards would not add up to the whole lane.

use anyhow::{Result, bail, ensure};

use super::options::Options;
use crate::lane::config::Lane;

/// With these, pytest's plugins, nextest, Catch2 and lit each run a part of their tests.
const OPTIONS: [&str; 11] = [
    "--num-shards",
    "--partition",
    "--shard",
    "--shard-count",
    "--shard-id",
    "--shard-index",
    "--shards",
    "--splits",
    "--test-group",
    "--test-group-count",
    "--total-shards",
];

pub(super) fn check(lane: &Lane, options: &Options) -> Result<()> {
    if options.shard.count == 1 {
        return Ok(());
    }
    ensure!(
        !lane.is_one_command(),
        "--shard cannot split a line that is one test; \
         leave --shard out, and give each job's run its own --out"
    );
    // A lane's own `command` is the same in every shard, and so is a filter like any other.
    let line = lane.suite.line.iter().flat_map(|line| &line.words);
    for word in line.chain(&options.arguments) {
        let name = word.split('=').next().unwrap_or(word);
        if OPTIONS.contains(&name) {
            bail!(
                "{name} takes a part of the tests, and --shard would split that part again; \
                 leave one of them out"
            );
        }
    }
    Ok(())
}
