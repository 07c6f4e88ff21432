//! Skips the tests that an `[[expect]]` with `run = false` keeps from running.

use shardwatch_runners::{Report, Status, Subject};

use super::pass::UnitIndex;
use super::slot::Job;
use super::state::Schedule;
use crate::protocol::SlotId;
use crate::verdict::Attempt;

impl Schedule<'_> {
    /// Records a skip for each such test that the job has claimed, and says whether there was one.
    pub(super) fn skip_quarantined(&mut self, slot: SlotId, job: &mut Job) -> bool {
        if !self.lane.rules.quarantines_some_of(&job.owner.unit) {
            return false;
        }
        let count = job.claimed.len();
        for test in std::mem::take(&mut job.claimed) {
            let Some(reason) = self.reason_to_skip(job.owner.index, &test) else {
                job.claimed.push(test);
                continue;
            };
            let attempt = Attempt {
                report: Report::with_status(Status::Skipped, format!("{reason} (run = false)")),
                ..Attempt::default()
            };
            let judgement = self.judge(&job.owner, &test, &attempt);
            self.record_result(slot, &job.owner, test, attempt, judgement);
        }
        job.claimed.len() < count
    }

    /// The position of the unit's first waiting test, `from` this one on, that will really run. A
    /// test must know if it is its file's last, since it then tears down the file's fixtures.
    pub(super) fn first_to_run(&self, unit: UnitIndex, from: usize) -> Option<usize> {
        if !self
            .lane
            .rules
            .quarantines_some_of(&self.queue.unit(unit).id)
        {
            return Some(from);
        }
        let waiting = &self.queue.pass(unit).tests;
        (from..waiting.len())
            .find(|position| self.reason_to_skip(unit, &waiting[*position]).is_none())
    }

    fn reason_to_skip(&self, unit: UnitIndex, test: &Subject) -> Option<String> {
        let expectations = self.rules_for(unit, test.name()).expect;
        expectations
            .iter()
            .find(|rule| !rule.run)
            .map(|rule| rule.reason.clone())
    }
}
