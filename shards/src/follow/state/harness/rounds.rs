//! The rounds that it takes to get through a harness's tests.
//!
//! A round lasts from a leader's start to its end. Another follows only a round that has brought a
//! new result, and the plan cannot grow after the first, so there are only so many.

use shardwatch_runners::{Closing, MemberId};
use shardwatch_watchdog::ProcessId;

use super::{Harness, PlannedTest, Round, Stage, TestState};
use crate::follow::state::book::Book;

impl Harness {
    pub(in crate::follow) fn begin_round(
        &mut self,
        leader: Option<MemberId>,
        stand_in: Option<ProcessId>,
        can_retry: bool,
    ) {
        if self.round_number > 0 {
            self.mark_as_disturbed();
        }
        self.round_number += 1;
        self.round = Round {
            leader,
            stand_in,
            can_retry,
            ..Round::default()
        };
    }

    pub(in crate::follow) fn take_loss(&mut self) {
        self.round.has_loss = true;
        self.mark_as_disturbed();
    }

    fn mark_as_disturbed(&mut self) {
        let planned = self.tests.len();
        if self.first_plan.is_none_or(|size| size == 0) {
            self.first_plan = Some(planned);
        }
    }

    /// Whether it has lost a process, or has begun another round.
    pub(in crate::follow) fn was_disturbed(&self) -> bool {
        self.first_plan.is_some()
    }

    /// The leader is past its tests. Says whether another round is to follow.
    pub(in crate::follow) fn close_round(&mut self, closing: &Closing, book: &Book<'_>) -> bool {
        let is_due = |test: &PlannedTest| matches!(test.state, TestState::DueRetry { .. });
        let round = &self.round;
        let is_incomplete = round.has_loss && (!closing.has_whole_reports || self.has_tests_left());
        let has_another_round = (is_incomplete || self.tests.iter().any(is_due))
            && closing.stopped_by.is_none()
            && round.can_retry
            && round.has_progress
            && !book.outbox.is_winding_up();
        self.round.stage = Stage::Closing { has_another_round };
        self.round.stopped_by.clone_from(&closing.stopped_by);
        has_another_round
    }

    /// For a round that has no leader to close it.
    pub(in crate::follow) fn end_round(&mut self) {
        self.round.stage = Stage::Closing {
            has_another_round: false,
        };
    }

    /// For a round whose leader has gone.
    pub(in crate::follow) fn wants_another_round(&self) -> bool {
        match self.round.stage {
            Stage::Testing => self.round.has_progress,
            Stage::Closing { has_another_round } => has_another_round,
        }
    }
}
