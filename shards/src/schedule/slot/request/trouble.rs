//! Turns the evidence of a hang or a crash into a result, and finds whose it is.

use std::time::Duration;

use shardwatch_reports::record::NoteKind;
use shardwatch_runners::{Event, Request, Subject, TestEvent, UnitId};

use super::{ActiveRequest, Finish};
use crate::outbox::rounded_seconds;
use crate::protocol::{Evidence, Shutdown};
use crate::schedule::queue::BatchId;
use crate::schedule::run_state::RunState;
use crate::schedule::slot::listings;
use crate::schedule::slot::worker::Worker;
use crate::schedule::verify::Unattributed;
use crate::verdict::{Attempt, Trouble, TroubleKind};

impl ActiveRequest {
    /// Records the trouble of an attempt that had lasted for `duration`.
    pub(in crate::schedule::slot) fn take_evidence(
        &mut self,
        kind: TroubleKind,
        duration: Duration,
        evidence: Option<Box<Evidence>>,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) -> Finish {
        let is_stuck = matches!(kind, TroubleKind::Hang(_) | TroubleKind::FileTimeout { .. });
        let lost = Finish::Lost(if is_stuck && self.is_in_a_test() {
            Shutdown::AfterInterrupt
        } else {
            Shutdown::AtOnce
        });
        let Some(evidence) = evidence else {
            return lost;
        };
        let Evidence {
            position,
            findings,
            late_events,
        } = *evidence;
        let is_stopped = matches!(kind, TroubleKind::Stopped(_));
        if position.is_beyond_request && !is_stopped {
            return self.restart();
        }
        let trouble = Trouble {
            in_test: self.is_in_a_test(),
            set_up_step: position.steps.first().map(|step| step.what.clone()),
            on_ranks: position.on_ranks,
            findings,
            ..Trouble::new(kind, position.phase)
        };
        let attempt = Attempt {
            trouble: Some(trouble),
            before: worker.earlier_work(),
            ..Attempt::of(position.report, position.output, rounded_seconds(duration))
        };
        if let Some(culprit) = position.culprit {
            self.blame(culprit, attempt, worker, run);
            let can_go_on = !is_stopped && !run.outbox.is_winding_up();
            return if can_go_on { Finish::Restart } else { lost };
        }
        let is_out_of_time = attempt
            .trouble
            .as_ref()
            .is_some_and(Trouble::is_of_a_longer_limit);
        if position.is_a_guess && !is_out_of_time {
            self.hold_for_confirmation(attempt, worker, run);
        } else if self
            .take_attempt(self.current, attempt, worker, run)
            .is_red()
        {
            run.set_up_failures.count(&position.steps);
        }
        // What the process finished after its trouble is judged afresh.
        self.is_poisoned = false;
        self.take_late_results(late_events, worker, run);
        lost
    }

    /// Keeps trouble that may be any unfinished test's. If none shows it again, it is the unit's.
    fn hold_for_confirmation(
        &mut self,
        mut attempt: Attempt,
        worker: &Worker,
        run: &mut RunState<'_>,
    ) {
        let Request::Run { tests, .. } = &self.request else {
            return;
        };
        if let Some(name) = self.subject(self.current).name() {
            attempt.report.inner_test = Some(format!("or after {name}, which passes alone"));
        }
        let unfinished = (0..tests.len()).filter(|position| !self.has_finished(*position));
        run.exits.add_unattributed(Unattributed {
            batch: self.batch.clone(),
            attempt,
            suspects: unfinished.map(|position| tests[position].clone()).collect(),
        });
        run.placement.doubt_device(worker.slot);
        self.has_a_suspect = true;
    }

    /// Records trouble under the unit that was being loaded, once in a run.
    fn blame(
        &mut self,
        culprit: UnitId,
        attempt: Attempt,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) {
        if !self.culprits.insert(culprit.clone()) {
            let reason =
                format!("a hook loads {culprit} in every process, and that hangs or crashes");
            self.outside = Some(reason.clone());
            run.outbox.halt(reason);
        }
        if !run.set_up_failures.add_culprit(&culprit) {
            return;
        }
        if !run.settings.lane_units.contains(&culprit) {
            listings::take_unplanned_units(vec![culprit.clone()], run);
        }
        let Some(index) = run.queue.find(&culprit) else {
            let text = format!("{culprit} hung or crashed as it was loaded; it is not in this run");
            return run.outbox.note(NoteKind::Ignored, text);
        };
        let batch = BatchId {
            index,
            unit: culprit,
            options: self.batch.options,
        };
        let judged = run.judge(&batch, Subject::Outside, attempt);
        if judged.judgement.happened.casts_doubt_on_device() {
            run.placement.doubt_device(worker.slot);
        }
        worker.record(judged, run);
    }

    /// A process that is not in step with us runs on while evidence is taken, and no finished test
    /// may run twice.
    fn take_late_results(
        &mut self,
        events: Vec<Event>,
        worker: &mut Worker,
        run: &mut RunState<'_>,
    ) {
        for event in events {
            if let Event::Test(TestEvent::Finished {
                test: Some(test),
                report,
                output,
            }) = event
                && !self.has_finished(test)
                && !self.is_poisoned
            {
                self.take_attempt(Some(test), Attempt::of(report, output, 0.0), worker, run);
            }
        }
    }
}
