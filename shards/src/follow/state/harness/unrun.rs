//! Settles the tests that are not to run, or no longer can.

use shardwatch_reports::text;
use shardwatch_runners::{Status, Treatment};

use super::{Harness, PlannedTest, Stage, TestState};
use crate::follow::state::book::Book;

impl Harness {
    /// What a process that is about to run tests is to do with each.
    pub(in crate::follow) fn treatments(&mut self, book: &mut Book<'_>) -> Vec<Treatment> {
        for number in 0..self.tests.len() {
            if let Some((status, reason)) = self.why_not_to_run(&self.tests[number], book) {
                self.settle_unrun(number, status, reason, book);
            }
        }
        let now = self.round_number;
        let treatment = |test: &PlannedTest| match &test.state {
            TestState::Unwanted => Treatment::Unwanted,
            TestState::Waiting | TestState::Running => Treatment::Run,
            TestState::DueRetry { round } if *round == now => Treatment::PassOver,
            TestState::DueRetry { .. } => Treatment::Run,
            TestState::Done {
                round,
                took_its_process: true,
                ..
            } if *round == Some(now) => Treatment::PassOver,
            // The harness hands it out again only if it wants it run again.
            TestState::Done { round, .. } if *round == Some(now) => Treatment::Run,
            TestState::Done { ruling, .. } => Treatment::Replay(ruling.clone()),
        };
        self.tests.iter().map(treatment).collect()
    }

    fn why_not_to_run(&self, test: &PlannedTest, book: &Book<'_>) -> Option<(Status, String)> {
        let PlannedTest {
            entry,
            state: TestState::Waiting,
            ..
        } = test
        else {
            return None;
        };
        if let Some(reason) = &test.skip_reason {
            return Some((Status::Skipped, reason.clone()));
        }
        if self
            .time_in_units
            .get(&entry.unit)
            .is_some_and(|time| time.is_used_up)
        {
            let limit = book.lane.file_timeout_of(&entry.unit, &entry.markers)?;
            let limit = text::seconds(limit.after.as_secs_f64());
            return Some((
                Status::NotRun,
                format!("its file had used up its file-timeout ({limit})"),
            ));
        }
        if !book.lane.rules.quarantines_some_of(&entry.unit) {
            return None;
        }
        let rule = book
            .rules_for(entry)
            .expect
            .into_iter()
            .find(|rule| !rule.run)?;
        Some((Status::Skipped, format!("{} (run = false)", rule.reason())))
    }

    fn settle_unrun(&mut self, number: usize, status: Status, reason: String, book: &mut Book<'_>) {
        let test = &mut self.tests[number];
        if test.retries_used == 0 && matches!(test.state, TestState::Waiting) {
            book.take_sample(&mut test.entry);
        }
        let ruling = book.record_status(&test.entry, status, reason);
        self.has_failure |= ruling.is_bad;
        test.state = TestState::Done {
            ruling,
            round: None,
            took_its_process: false,
        };
    }

    pub(in crate::follow) fn give_up_on_unstarted(&mut self, reason: &str, book: &mut Book<'_>) {
        for number in 0..self.tests.len() {
            if let TestState::Waiting = self.tests[number].state {
                self.settle_unrun(number, Status::NotRun, reason.into(), book);
            }
        }
    }

    /// Gives each test that is left its reason, once the line has ended.
    pub(in crate::follow) fn give_up(&mut self, book: &mut Book<'_>) {
        let otherwise = match self.round.stage {
            Stage::Testing => "its harness ended before it, and could not be started again",
            _ if self.round.leader.is_none() => "its harness ended with no result for it",
            Stage::Closing { .. } if self.was_disturbed() => {
                "a new process did not run it; its id may differ between processes"
            }
            Stage::Closing { .. } => "its harness ended without running it",
        };
        let reason = self.round.stopped_by.clone().unwrap_or(otherwise.into());
        for number in 0..self.tests.len() {
            if self.tests[number].is_left() {
                self.settle_unrun(number, Status::NotRun, reason.clone(), book);
            }
        }
    }
}
