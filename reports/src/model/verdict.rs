//! Decides whether a run is green. Nothing else does, and it looks only at what the journal holds.

use crate::stored::record::{Note, NoteKind};
use crate::{Outcome, Run, Verdict, text};

/// What keeps a run from proving anything, whether or not something is also red.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gap {
    /// A test has no result, or a shard did not reach its end.
    Unfinished,
    /// A whole lane has nothing beyond `skip` and `refused`.
    NothingRan,
    /// A whole lane ran fewer tests than its `min-tests`.
    TooFewTests { ran: usize, wanted: usize },
}

impl Run {
    pub fn verdict(&self) -> Verdict {
        if self.entries().any(|entry| entry.outcome.is_red()) {
            Verdict::Red
        } else if self.gap().is_some() {
            Verdict::Incomplete
        } else {
            Verdict::Green
        }
    }

    /// Why the run would not be green even if nothing were red.
    pub fn gap(&self) -> Option<Gap> {
        let was_cut_short = self.shards.iter().any(|shard| !shard.reached_its_end());
        if was_cut_short || self.entries().any(|entry| entry.outcome == Outcome::NotRun) {
            return Some(Gap::Unfinished);
        }
        // One shard of several may prove nothing by itself. `merge` judges the lane.
        if !self.is_whole_lane() {
            return None;
        }
        let wanted = self
            .shards
            .iter()
            .map(|shard| shard.start.min_tests)
            .max()
            .unwrap_or(0);
        let ran = self
            .entries()
            .filter(|entry| entry.is_test() && entry.outcome.ran())
            .count();
        if ran < wanted {
            return Some(Gap::TooFewTests { ran, wanted });
        }
        let may_be_empty = self.shards.iter().all(|shard| shard.start.allows_empty);
        let is_rightly_empty = may_be_empty && self.entries().next().is_none();
        if is_rightly_empty || self.entries().any(|entry| entry.outcome.ran()) {
            None
        } else {
            Some(Gap::NothingRan)
        }
    }

    /// Says so if the lane ran too few tests, which no test's own result shows.
    pub(crate) fn min_tests_note(&self) -> Option<Note> {
        let Some(Gap::TooFewTests { ran, wanted }) = self.gap() else {
            return None;
        };
        let ran = text::counted(ran, "test");
        Some(Note::new(
            NoteKind::MinTests,
            format!("the lane ran only {ran}, and has min-tests = {wanted}"),
        ))
    }
}
