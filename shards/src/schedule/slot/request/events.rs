//! Takes in what the process says while it serves the request.

use anyhow::anyhow;
use shardwatch_reports::record::NoteKind;
use shardwatch_reports::text;
use shardwatch_runners::{
    Event, Isolation, Report, Request, RequestEnd, RunEvent, Status, Subject, TestEvent,
    UserMessage,
};

use super::{ActiveRequest, Finish};
use crate::outbox::rounded_seconds;
use crate::protocol::{Effect, Shutdown};
use crate::schedule::placement::DeviceState;
use crate::schedule::run_state::RunState;
use crate::schedule::slot::listings;
use crate::schedule::slot::worker::Worker;
use crate::timeouts::TEARDOWN_GRACE;
use crate::verdict::{self, Attempt, TroubleKind};

impl ActiveRequest {
    pub(super) fn take_event(
        &mut self,
        event: Event,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Option<Finish> {
        match event {
            Event::Test(event) => return self.take_test_event(event, worker, run),
            Event::Ended(end) => return Some(self.take_end(end, worker, run)),
            Event::Run(event) => return self.take_run_event(event, run),
            Event::Listing(event) => listings::take_event(worker.slot, &self.batch, event, run),
            Event::Answer(answer) => self.answer = Some(answer),
            Event::Message(message) => self.take_message(message, worker, run),
            Event::Line(_) => {}
        }
        None
    }

    fn take_test_event(
        &mut self,
        event: TestEvent,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Option<Finish> {
        let now = run.outbox.now();
        match event {
            TestEvent::WarmedUp => {
                worker.start_work_at(now);
                self.start_clock(None, worker, run);
            }
            TestEvent::Started(test) => self.start_clock(Some(test), worker, run),
            TestEvent::Limit(limit) => self.take_suite_limit(limit, run),
            TestEvent::Progress => self.clock.take_progress(now),
            TestEvent::SharedSetUp => self.clock.allow_shared_set_up(),
            TestEvent::Interrupted => {}
            TestEvent::Failing { problem, output } => {
                if verdict::poisons_process(&problem, &output, &run.lane.rules) {
                    let grace = run.lane.timeouts.kill_grace.max(TEARDOWN_GRACE);
                    self.clock.demand_teardown_by(now + grace);
                }
            }
            TestEvent::Unlisted {
                name,
                report,
                output,
            } => {
                let attempt = Attempt::of(report, output, 0.0);
                let judged = run.judge(&self.batch, Subject::Test(name), attempt);
                if run.results.admit_unlisted(&judged) {
                    worker.record(judged, run);
                }
                self.clock.take_progress(now);
            }
            // What was known before a false start is known again after it.
            TestEvent::Finished {
                test: Some(test), ..
            } if self.has_finished(test) => {}
            TestEvent::Finished {
                test,
                report,
                output,
            } => {
                let attempt =
                    Attempt::of(report, output, rounded_seconds(self.time_in_attempt(run)));
                self.take_attempt(test, attempt, worker, run);
                // Whatever such a process goes on to report is not to be believed.
                let device = run.placement.occupancy.device_state(worker.slot);
                if self.is_poisoned || device == DeviceState::Retired {
                    return Some(Finish::Lost(Shutdown::Politely));
                }
                self.start_clock(None, worker, run);
            }
        }
        None
    }

    fn take_end(&mut self, end: RequestEnd, worker: &mut Worker, run: &mut RunState<'_>) -> Finish {
        match end {
            RequestEnd::Served { is_spent } => {
                let has_had_its_test = run.lane.suite.isolation == Isolation::Test
                    && matches!(self.request, Request::Run { .. });
                let must_exit = is_spent || has_had_its_test || self.is_put_off;
                self.cannot_go_on = worker.take_served(must_exit);
                Finish::Served
            }
            RequestEnd::Exited { is_clean } => Finish::Exited { is_clean },
            RequestEnd::Died(termination) => Finish::Trouble(TroubleKind::Died(termination)),
            RequestEnd::Garbled(how) => Finish::Trouble(TroubleKind::Garbled(how)),
            RequestEnd::FalseStart(reason) => Finish::FalseStart(reason),
            RequestEnd::StartOver => self.restart(),
            RequestEnd::Unfollowed {
                termination,
                output,
            } => {
                run.exits
                    .add_unfollowed_end(&self.batch, &termination, output);
                self.restart()
            }
        }
    }

    fn take_run_event(&mut self, event: RunEvent, run: &mut RunState<'_>) -> Option<Finish> {
        let failure_limit = &mut run.results.failure_limit;
        match event {
            RunEvent::Ready => run.set_up_failures.trust_command(),
            RunEvent::SetUpSucceeded(steps) => run.set_up_failures.forgive(&steps),
            RunEvent::MostFailures { count, is_per_unit } => failure_limit.set(count, is_per_unit),
            RunEvent::Pools(pools) => run.placement.set_pools(pools),
            RunEvent::Halt {
                reason,
                is_per_unit: true,
            } => failure_limit.end_unit(self.batch.index, reason),
            RunEvent::Halt { reason, .. } => run.outbox.halt(reason),
            RunEvent::Rejected(_) if run.set_up_failures.trusts_command() => {}
            RunEvent::Rejected(why) | RunEvent::Invalid(why) => {
                run.outbox.stop(text::single_spaced(&why));
                run.outbox.push(Effect::Error(anyhow!(why)));
                return Some(Finish::Lost(Shutdown::AtOnce));
            }
        }
        None
    }

    fn take_message(&mut self, message: UserMessage, worker: &mut Worker, run: &mut RunState<'_>) {
        match message {
            UserMessage::Said(words) => {
                self.judge_output_outside(&words, worker, run);
                run.outbox.push(Effect::Say(words));
            }
            UserMessage::Log(output) => {
                if !output.trim().is_empty() && !self.judge_output_outside(&output, worker, run) {
                    run.outbox
                        .push(Effect::Log(self.batch.unit.clone(), output));
                }
            }
            UserMessage::Note(text) => run.outbox.note(NoteKind::Option, text),
            UserMessage::UncheckedGate(text) => run.outbox.note(NoteKind::Gate, text),
        }
    }

    /// Gives the unit a result if one of the lane's rules condemns what was printed outside its
    /// tests, and says whether one does.
    fn judge_output_outside(
        &mut self,
        output: &str,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> bool {
        let is_condemned = verdict::condemns(output, &run.lane.rules);
        if is_condemned {
            let attempt = Attempt::of(Report::with_status(Status::Passed, ""), output.into(), 0.0);
            self.take_attempt(None, attempt, worker, run);
        }
        is_condemned
    }
}
