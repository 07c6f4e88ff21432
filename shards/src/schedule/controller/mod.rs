//! The policy for a framework's controller: its deadlines, its halts and its results.
//!
//! The controller runs beside the slots and outlives them, so it has a small policy of its own.

use std::time::Duration;

use shardwatch_reports::record::{Finished, Note, NoteKind, Phase};
use shardwatch_runners::{Event, Report, RequestEnd, RunEvent, Status, TestEvent, UserMessage};
use shardwatch_watchdog::Reason;
use shardwatch_watchdog::clock::Instant;

use crate::lane::config::Lane;
use crate::protocol::{Conclusion, Evidence, Reply};
use crate::timeouts::START_RETRY_LIMIT;
use crate::verdict::{self, Attempt, TimeLimit, Trouble, TroubleKind};

/// How long the controller gets for the plugins' reports once the run must hurry.
const REPORTS_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct ControllerPolicy<'a> {
    lane: &'a Lane,
    /// What stands for the unit in its results, and the instant from which they count.
    unit: &'a str,
    origin: Instant,
    first_false_start: Option<Instant>,
    last_progress: Instant,
    hurried_since: Option<Instant>,
    /// Trouble in its start-up. If no worker gets through start-up either, their results tell it.
    start_up_trouble: Option<Attempt>,
}

/// How things stand when a reply comes.
pub(crate) struct ControllerStatus {
    /// The controller has something to do, and so must make progress.
    pub is_busy: bool,
    /// Until every worker has gone, results are still to come.
    pub tests_have_ended: bool,
    /// A signal, the lane's deadline or an error of ours.
    pub reason_to_hurry: Option<Reason>,
}

pub(crate) enum ControllerEffect {
    Say(String),
    Note(Note),
    /// No further test is to start, for this reason.
    Halt(String),
    Conclude(Box<Conclusion>),
    /// Stop listening, and end the process.
    End(ControllerEnd),
}

#[derive(Debug)]
pub(crate) enum ControllerEnd {
    Exited,
    /// Evidence is to be taken first.
    Trouble(TroubleKind),
    FalseStart(String),
}

impl<'a> ControllerPolicy<'a> {
    pub(crate) fn new(lane: &'a Lane, unit: &'a str, origin: Instant) -> Self {
        Self {
            lane,
            unit,
            origin,
            first_false_start: None,
            last_progress: origin,
            hurried_since: None,
            start_up_trouble: None,
        }
    }

    pub(crate) fn take_start(&mut self, now: Instant) {
        self.last_progress = now;
        self.hurried_since = None;
    }

    /// Says whether to try again.
    pub(crate) fn take_false_start(&mut self, now: Instant, why: &str, must_hurry: bool) -> bool {
        let since = *self.first_false_start.get_or_insert(now);
        if now.since(since) < START_RETRY_LIMIT && !must_hurry {
            return true;
        }
        let reason = format!("the controller could not be started: {why}");
        self.start_up_trouble = Some(Attempt {
            report: Report::with_status(Status::NotRun, reason),
            ..Attempt::default()
        });
        false
    }

    /// Takes in a reply to `Listen`.
    pub(crate) fn take_reply(
        &mut self,
        now: Instant,
        reply: Reply,
        status: ControllerStatus,
    ) -> Vec<ControllerEffect> {
        let limit = TimeLimit::fixed(self.lane.timeouts.test.after, "test-timeout");
        if matches!(reply, Reply::Event(_)) || !status.is_busy {
            self.last_progress = now;
        }
        let mut effects = Vec::from_iter(match reply {
            Reply::Event(event) => self.take_event(now, event),
            Reply::Breach(breach) => Some(trouble(TroubleKind::Breach(breach))),
            _ if now.since(self.last_progress) >= limit.after => {
                Some(trouble(TroubleKind::Hang(limit)))
            }
            _ => None,
        });
        if status.tests_have_ended
            && let Some(reason) = status.reason_to_hurry
            && now.since(*self.hurried_since.get_or_insert(now)) >= REPORTS_WAIT
        {
            effects.push(trouble(TroubleKind::Stopped(reason)));
        }
        effects
    }

    pub(crate) fn take_event(&self, now: Instant, event: Event) -> Option<ControllerEffect> {
        let note = |kind, text| ControllerEffect::Note(Note::new(kind, text));
        Some(match event {
            Event::Message(UserMessage::Said(words)) => ControllerEffect::Say(words),
            Event::Message(UserMessage::Note(text)) => note(NoteKind::Option, text),
            Event::Message(UserMessage::UncheckedGate(text)) => note(NoteKind::Gate, text),
            Event::Run(RunEvent::Halt { reason, .. }) => ControllerEffect::Halt(reason),
            Event::Test(TestEvent::Finished { report, output, .. }) => {
                self.conclude(now, Attempt::of(report, output, 0.0))
            }
            Event::Ended(RequestEnd::Exited { .. }) => ControllerEffect::End(ControllerEnd::Exited),
            Event::Ended(RequestEnd::Died(termination)) => trouble(TroubleKind::Died(termination)),
            Event::Ended(RequestEnd::Garbled(how)) => trouble(TroubleKind::Garbled(how)),
            Event::Ended(RequestEnd::FalseStart(why)) => {
                ControllerEffect::End(ControllerEnd::FalseStart(why))
            }
            // All else is about units and requests, and a controller has neither.
            _ => return None,
        })
    }

    pub(crate) fn take_evidence(
        &mut self,
        now: Instant,
        kind: TroubleKind,
        evidence: Evidence,
    ) -> Option<ControllerEffect> {
        let position = evidence.position;
        let is_stopped = matches!(kind, TroubleKind::Stopped(_));
        let attempt = Attempt {
            trouble: Some(Trouble {
                findings: evidence.findings,
                ..Trouble::new(kind, position.phase)
            }),
            ..Attempt::of(position.report, position.output, 0.0)
        };
        if position.phase == Phase::StartUp && !is_stopped {
            self.start_up_trouble = Some(attempt);
            return None;
        }
        Some(self.conclude(now, attempt))
    }

    /// The result of any trouble in start-up, unless the workers' results tell of it.
    pub(crate) fn take_end_of_run(
        &mut self,
        now: Instant,
        lane_is_green: bool,
        a_worker_has_started: bool,
    ) -> Option<ControllerEffect> {
        let attempt = self.start_up_trouble.take()?;
        (lane_is_green || a_worker_has_started).then(|| self.conclude(now, attempt))
    }

    /// No expectation or rule of the lane's is about the controller.
    fn conclude(&self, now: Instant, attempt: Attempt) -> ControllerEffect {
        let judgement = verdict::judge(&attempt, &[], &self.lane.rules.without_classification());
        let finished = Finished {
            at: now.since(self.origin).as_secs_f64(),
            ending: attempt.ending(),
            ..Finished::of_unit(self.unit, judgement.outcome, &judgement.message)
        };
        ControllerEffect::Conclude(Box::new(Conclusion {
            finished,
            attempt,
            retrying: false,
        }))
    }
}

fn trouble(kind: TroubleKind) -> ControllerEffect {
    ControllerEffect::End(ControllerEnd::Trouble(kind))
}

#[cfg(test)]
mod tests;
