//! Chooses the time limit of each test, and of the time between tests.

use shardwatch_reports::record::Record;
use shardwatch_runners::{Subject, SuiteLimit};

use super::{ActiveRequest, lane_limit};
use crate::lane::config::Limit;
use crate::protocol::Effect;
use crate::schedule::run_state::RunState;
use crate::schedule::settings::RunPurpose;
use crate::schedule::slot::worker::Worker;
use crate::verdict::TimeLimit;

impl ActiveRequest {
    /// Starts the clock for a test or, with `None`, for whatever the process does between tests.
    pub(super) fn start_clock(
        &mut self,
        test: Option<usize>,
        worker: &Worker,
        run: &mut RunState<'_>,
    ) {
        self.current = test;
        let subject = self.subject(test);
        let now = run.outbox.now();
        match run.rules_for(self.batch.index, subject.name()).test_timeout {
            Some(after) => self
                .clock
                .restart(now, TimeLimit::fixed(after, "test-timeout"), None),
            None => {
                let precedents = worker.precedents(&self.batch);
                let relative = run
                    .durations
                    .limits(&self.batch.unit, subject.name(), &precedents);
                let limit = self.default_limit(&subject, run);
                self.clock
                    .restart(now, limit, relative.filter(|_| subject.is_test()));
            }
        }
        if !subject.is_test() {
            return;
        }
        run.placement.test_starts(worker.slot, now);
        // With no result to follow, in the journal the test would seem to run for ever.
        if !run.has_its_result(&self.batch, &subject) {
            let started = Record::Started {
                at: run.outbox.journal_time(),
                slot: worker.slot.0,
                name: subject.name().map(ToString::to_string),
            };
            run.record_step(self.batch.index, started);
        }
    }

    /// For a unit that is one test, the default `test-timeout` would undercut a longer
    /// `file-timeout` that the user has given.
    fn default_limit(&self, subject: &Subject, run: &RunState<'_>) -> TimeLimit {
        if *subject == Subject::WholeUnit
            && let Some(after) = run
                .queue
                .file_timeout_of(self.batch.index)
                .and_then(Limit::given)
            && run.lane.timeouts.test.would_undercut(after)
        {
            return TimeLimit::fixed(after, "file-timeout");
        }
        lane_limit(run)
    }

    /// An override outranks the suite's own limits, and `--test-timeout` outranks its default.
    pub(super) fn take_suite_limit(&mut self, limit: Option<SuiteLimit>, run: &mut RunState<'_>) {
        let index = self.batch.index;
        let subject = self.subject(self.current);
        let has_override = run.rules_for(index, subject.name()).test_timeout.is_some();
        let is_own = limit.is_some_and(|limit| limit.is_own);
        if has_override || (run.lane.timeouts.test_is_forced && !is_own) {
            return;
        }
        let now = run.outbox.now();
        let Some(SuiteLimit { after, name, .. }) = limit else {
            let limit = self.default_limit(&subject, run);
            return self.clock.set_limit(now, limit, false);
        };
        // Every wait has a deadline, also where the suite wants none.
        let limit = match after {
            Some(after) => TimeLimit::fixed(after, name),
            None => TimeLimit::fixed(run.lane.unbounded_wait(), "lane-timeout"),
        };
        self.clock.set_limit(now, limit, is_own);
        if run
            .queue
            .file_timeout_of(index)
            .is_some_and(|file| file.would_undercut(limit.after))
        {
            run.queue.lift_file_timeout(index);
            self.clock.lift_file_deadline();
        }
        // A trial's deadline may be that of `--budget`.
        if run.settings.purpose == RunPurpose::Verdict
            && after.is_some_and(|after| run.lane.timeouts.lane.would_undercut(after))
        {
            run.outbox.push(Effect::LiftLaneTimeout);
        }
    }
}
