//! The lines that tell a user what to type next.

use std::path::Path;

use shardwatch_shards::{Lane, shell};

use crate::context::Context;

/// What is needed to tell the user what to type next.
pub(crate) struct Hints<'a> {
    pub context: &'a Context<'a>,
    /// Only where the lane has just been run.
    pub lane: Option<&'a Lane>,
    pub out: &'a Path,
    pub arguments: &'a [String],
}

impl Hints<'_> {
    /// The line that runs one test again.
    pub(super) fn again(&self, unit: &str, name: Option<&str>) -> Option<String> {
        let context = self.context;
        let lane = self.lane?;
        Some(shell::ci_line(
            &context.program,
            lane,
            [shell::test_argument(lane, &context.folder, unit, name)],
            self.arguments,
        ))
    }

    pub(super) fn bisect(&self, lane: &str) -> String {
        shell::line([
            &self.context.program,
            "bisect",
            "--lane",
            lane,
            "--from",
            &self.context.shown(self.out),
        ])
    }
}
