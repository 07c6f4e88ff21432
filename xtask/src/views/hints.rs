//! The lines that tell a user what to type next.

use std::path::Path;

use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Finished, is_session};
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
    /// The line that runs one test again or, for a result of the session, everything.
    pub(super) fn again(&self, unit: &str, name: Option<&str>) -> Option<String> {
        let context = self.context;
        let lane = self.lane?;
        let mut selection = Vec::new();
        if !is_session(unit) && !lane.is_all_of(unit) {
            selection.push(shell::test_argument(lane, &context.folder, unit, name));
        }
        Some(shell::ci_line(
            &context.program,
            lane,
            context.host.secrets.mark_words(&selection),
            self.arguments,
        ))
    }

    /// Whether `bisect` could say more about such a result.
    pub(super) fn can_bisect(&self, unit: &str, outcome: Outcome) -> bool {
        let has_files = !is_session(unit) && !self.lane.is_some_and(|lane| lane.is_all_of(unit));
        has_files && matches!(outcome, Outcome::Hang | Outcome::Crash)
    }

    /// The line that looks for a test's polluter.
    pub(super) fn bisect_test(&self, finished: &Finished) -> Option<String> {
        let lane = self
            .lane
            .filter(|_| finished.ran_after_others && !is_session(&finished.unit))?;
        let test = shell::test_argument(
            lane,
            &self.context.folder,
            &finished.unit,
            finished.name.as_deref(),
        );
        Some(format!(
            "{} {}",
            self.bisect(&lane.name),
            shell::words(self.context.host.secrets.mark_words(&[test]))
        ))
    }

    pub(super) fn bisect(&self, lane: &str) -> String {
        let folder = self.context.shown(self.out);
        shell::bisect_line(&self.context.program, lane, self.lane, &folder)
    }
}
