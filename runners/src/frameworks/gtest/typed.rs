//! What a user's own line asks of GoogleTest. A lane has keys and options of ours for these things,
//! but a line is to do what it does without us.

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use shardwatch_watchdog::Spec;

use super::follower::is_disabled;
use super::options;
use crate::api::Suite;

pub(super) const SHARD_COUNT: &str = "GTEST_TOTAL_SHARDS";
pub(super) const SHARD_INDEX: &str = "GTEST_SHARD_INDEX";
const SHARD_STATUS_FILE: &str = "GTEST_SHARD_STATUS_FILE";
pub(super) const FAIL_FAST: &str = "GTEST_FAIL_FAST";

#[derive(Default)]
pub(super) struct Typed {
    /// How many times each process runs its tests, if more than once.
    repeat: Option<String>,
    pub shard: Option<Shard>,
    pub stops_at_failure: bool,
    /// The flag that asks for a report, and its file.
    pub report: Option<(String, Utf8PathBuf)>,
}

#[derive(Clone, Copy)]
pub(super) struct Shard {
    index: usize,
    count: usize,
    runs_disabled_tests: bool,
}

impl Typed {
    /// `command` is the line, with its variables.
    pub(super) fn of(suite: &Suite, command: &Spec) -> Result<Self> {
        let repeat = options::setting(command, "repeat");
        if let Some(count) = &repeat {
            ensure!(count != "0", "with --gtest_repeat=0 no test runs");
        }
        let report = options::report_flag(&command.words)
            .map(|(flag, file)| (flag.to_owned(), suite.working_folder().join(file)));
        Ok(Self {
            repeat,
            shard: Shard::of(command)?,
            stops_at_failure: options::is_on(command, "fail_fast"),
            report,
        })
    }

    /// Undoes, for a process that runs tests, what is forced on each process.
    pub(super) fn restore(&self, mut spec: Spec, is_whole_unit: bool) -> Spec {
        if is_whole_unit && self.shard.is_some() {
            let kept = [SHARD_COUNT, SHARD_INDEX, SHARD_STATUS_FILE];
            spec.unset.retain(|name| !kept.contains(&name.as_str()));
        }
        spec.args(
            self.repeat
                .iter()
                .map(|count| format!("--gtest_repeat={count}")),
        )
    }
}

impl Shard {
    fn of(command: &Spec) -> Result<Option<Self>> {
        let given = [SHARD_INDEX, SHARD_COUNT].map(|name| command.lookup(name));
        if given == [None, None] {
            return Ok(None);
        }
        let [index, count] = given.map(|text| text?.parse().ok());
        let shard = index.zip(count).filter(|(index, count)| index < count);
        ensure!(
            shard.is_some(),
            "{SHARD_INDEX} and {SHARD_COUNT} must both be numbers, and the first must be the smaller"
        );
        Ok(shard.map(|(index, count)| Self {
            index,
            count,
            runs_disabled_tests: options::is_on(command, "also_run_disabled_tests"),
        }))
    }

    /// GoogleTest deals its tests out in turn, but lists them all. A disabled test takes no turn.
    pub(super) fn keep_own(self, tests: &mut Vec<String>) {
        let mut dealt = 0;
        tests.retain(|name| {
            let is_own = dealt % self.count == self.index;
            dealt += usize::from(self.runs_disabled_tests || !is_disabled(name));
            is_own
        });
    }
}
