//! Watches a framework's controller as the supervisor watches workers: under a deadline and the
//! lane's limits, and with evidence if it hangs or dies.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Error, Result};
use shardwatch_reports::record::{Finished, Note, NoteKind, Phase, Record};
use shardwatch_reports::text;
use shardwatch_runners::{
    Controller, Ending, Event, Report, RequestEnd, RunEvent, Status, TestEvent, UserMessage,
};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{Deadline, Meter, ROOM_POLL, Reason, Stop};

use super::evidence::Inquiry;
use super::supervisor::{Surroundings, may_pass};
use super::update::{self, Update};
use super::worker::{Heard, Worker};
use crate::protocol::{Conclusion, DeviceIndex, Reply, SlotId};
use crate::verdict::{self, Attempt, TimeLimit, Trouble, TroubleKind};

/// How often to look whether the controller has something to do.
const TICK: Duration = Duration::from_millis(100);
/// How long it gets for the plugins' reports after a signal or the lane's deadline.
const LAST_MOMENT: Duration = Duration::from_secs(2);
/// How long to wait for room to start it in.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most of its words that the console shows. The log has the rest.
const MOST_SAID: usize = 64 << 10;

pub(super) struct Attendant<'a> {
    surroundings: &'a Surroundings<'a>,
    controller: &'a dyn Controller,
    unit: &'a str,
    origin: Instant,
    tell: &'a dyn Fn(Update<'_>) -> Result<()>,
    /// Set by a signal or the lane's deadline, whatever else has stopped the run.
    hurry: Stop,
    /// When the last worker had gone.
    tests_ended: Cell<Option<Instant>>,
    /// Trouble in its start-up. If no worker gets through start-up either, their results tell it.
    early_trouble: RefCell<Option<Attempt>>,
    error: RefCell<Option<Error>>,
}

/// How its process has ended.
enum End {
    Exited,
    Trouble(TroubleKind),
    FalseStart(String),
}

impl<'a> Attendant<'a> {
    /// Its results have `unit` for their unit, and count their time from `origin`.
    pub(super) fn new(
        surroundings: &'a Surroundings<'a>,
        controller: &'a dyn Controller,
        unit: &'a str,
        origin: Instant,
        tell: &'a dyn Fn(Update<'_>) -> Result<()>,
    ) -> Self {
        Self {
            surroundings,
            controller,
            unit,
            origin,
            tell,
            hurry: Stop::default(),
            tests_ended: Cell::new(None),
            early_trouble: RefCell::new(None),
            error: RefCell::new(None),
        }
    }

    /// Runs `tests`, which also say whether the lane is green so far, and gives the controller the
    /// last word. It `starts_first` or only then. When this returns, its process has gone.
    pub(super) async fn run_beside(
        self,
        starts_first: bool,
        tests: impl Future<Output = (Result<()>, bool)>,
        deadline: Deadline,
    ) -> Result<()> {
        let first = async {
            if starts_first {
                self.attend().await;
            }
        };
        let tests = async {
            let (supervised, is_green) = tests.await;
            self.tests_ended.set(Some(Instant::now()));
            let ending = self
                .controller
                .end(is_green)
                .map_err(|error| self.abort(error));
            (supervised, is_green, ending)
        };
        let work = async {
            let ((), (supervised, is_green, ending)) = tokio::join!(biased; first, tests);
            match ending {
                Ok(Ending::NeedsLaunch) => self.attend().await,
                Ok(Ending::Known(events)) => {
                    for event in events {
                        self.take_event(event);
                    }
                }
                Ok(Ending::Told) | Err(()) => {}
            }
            if let Some(attempt) = self.early_trouble.take()
                && (is_green || self.controller.a_worker_has_started())
            {
                self.record(attempt);
            }
            if is_green {
                for event in self.controller.unchecked() {
                    self.take_event(event);
                }
            }
            supervised
        };
        let supervised = self
            .surroundings
            .host
            .bounded(&self.hurry, deadline, work)
            .await;
        supervised.and(self.error.take().map_or(Ok(()), Err))
    }

    /// Starts the controller, and follows it to its end.
    async fn attend(&self) {
        let began = Instant::now();
        while let Some(reason) = self.attend_once().await {
            if began.elapsed() >= PATIENCE || self.hurry.get().is_some() {
                let reason = format!("the controller could not be started: {reason}");
                let report = Report::with_status(Status::NotRun, reason);
                self.early_trouble.replace(Some(Attempt {
                    report,
                    ..Attempt::default()
                }));
                break;
            }
            clock::sleep(ROOM_POLL).await;
        }
        self.controller.do_without();
    }

    /// Returns the reason for a false start.
    async fn attend_once(&self) -> Option<String> {
        let mut worker = match self.launch() {
            Ok(worker) => worker,
            Err(error) if may_pass(&error) => return Some(format!("{error:#}")),
            Err(error) => {
                self.abort(error);
                return None;
            }
        };
        let mut false_start = None;
        match self.follow(&mut worker).await {
            End::Exited => {}
            End::Trouble(kind) => self.investigate(&mut worker, kind).await,
            End::FalseStart(reason) => false_start = Some(reason),
        }
        let leftovers = worker
            .end(self.surroundings.lane.timeouts.kill_grace, &self.hurry)
            .await;
        for leak in leftovers.leaks {
            self.note(
                NoteKind::Leak,
                format!("killed {leak}, left running by the controller"),
            );
        }
        for survivor in leftovers.survivors {
            self.note(
                NoteKind::Unkillable,
                format!("abandoned after SIGKILL, from the controller: {survivor}"),
            );
        }
        false_start
    }

    /// It runs no test, but a suite's own code may look for a slot and a device. It sees the first.
    fn launch(&self) -> Result<Worker<'a>> {
        let Surroundings {
            host,
            devices,
            slots,
            limits,
            ..
        } = *self.surroundings;
        let first_device = Vec::from_iter(devices.ids.first().map(|_| DeviceIndex(0)));
        let setting = self
            .surroundings
            .setting(SlotId(0), &first_device, Rc::new([]))?;
        let (spec, session) = self.controller.launch(setting)?;
        Ok(Worker::new(
            host.spawn(&spec)?,
            session,
            Meter::new(limits, slots),
            Vec::new(),
            false,
        ))
    }

    async fn follow(&self, worker: &mut Worker<'a>) -> End {
        let limit = TimeLimit::fixed(self.surroundings.lane.timeouts.test.after, "test-timeout");
        let never = Stop::default();
        let mut progress = Instant::now();
        let mut hurried_since = None;
        loop {
            let Heard::Reply(reply) = worker.listen(Instant::now() + TICK, &never).await else {
                continue;
            };
            let now = Instant::now();
            match reply {
                Reply::Event(event) => {
                    progress = now;
                    if let Some(end) = self.take_event(event) {
                        return end;
                    }
                }
                Reply::Breach(breach) => return End::Trouble(TroubleKind::Breach(breach)),
                _ if !self.controller.is_busy() => progress = now,
                _ if now.since(progress) >= limit.after => {
                    return End::Trouble(TroubleKind::Hang(limit));
                }
                _ => {}
            }
            if let Some(reason) = self.reason_to_hurry()
                && now.since(*hurried_since.get_or_insert(now)) >= LAST_MOMENT
            {
                return End::Trouble(TroubleKind::Stopped(reason));
            }
        }
    }

    /// Only once the workers have gone, since their last results are still to come until then.
    fn reason_to_hurry(&self) -> Option<Reason> {
        self.tests_ended.get()?;
        let has_failed = self.error.borrow().is_some();
        self.hurry
            .get()
            .or_else(|| self.surroundings.stop.get().filter(|_| has_failed))
    }

    fn take_event(&self, event: Event) -> Option<End> {
        match event {
            Event::Message(UserMessage::Said(words)) => self.say(&words),
            Event::Message(UserMessage::Note(text)) => self.note(NoteKind::Option, text),
            Event::Message(UserMessage::UncheckedGate(text)) => self.note(NoteKind::Gate, text),
            Event::Run(RunEvent::Halt { reason, .. }) => {
                self.surroundings.halt.set(Reason::plain(reason))
            }
            Event::Test(TestEvent::Finished { report, output, .. }) => self.record(Attempt {
                report,
                output,
                ..Attempt::default()
            }),
            Event::Ended(RequestEnd::Exited { .. }) => return Some(End::Exited),
            Event::Ended(RequestEnd::Died(termination)) => {
                return Some(End::Trouble(TroubleKind::Died(termination)));
            }
            Event::Ended(RequestEnd::Garbled(how)) => {
                return Some(End::Trouble(TroubleKind::Garbled(how)));
            }
            Event::Ended(RequestEnd::FalseStart(reason)) => return Some(End::FalseStart(reason)),
            _ => {}
        }
        None
    }

    async fn investigate(&self, worker: &mut Worker<'a>, kind: TroubleKind) {
        let inquiry = Inquiry {
            host: self.surroundings.host,
            kind: kind.clone(),
            member: None,
            only_in_exit: false,
            limit: self.surroundings.lane.timeouts.evidence,
            stop: &self.hurry,
        };
        let Some(evidence) = worker.investigate(inquiry).await else {
            return;
        };
        let position = evidence.position;
        let is_early = position.phase == Phase::StartUp && !matches!(kind, TroubleKind::Stopped(_));
        let trouble = Trouble {
            findings: evidence.findings,
            ..Trouble::new(kind, position.phase)
        };
        let attempt = Attempt {
            report: position.report,
            trouble: Some(trouble),
            output: position.output,
            ..Attempt::default()
        };
        if is_early {
            self.early_trouble.replace(Some(attempt));
        } else {
            self.record(attempt);
        }
    }

    /// No expectation or rule of the lane's is about the controller.
    fn record(&self, attempt: Attempt) {
        let lane = self.surroundings.lane;
        let judgement = verdict::judge(&attempt, &[], &lane.rules.without_classification());
        let finished = Finished {
            at: Instant::now().since(self.origin).as_secs_f64(),
            ending: attempt.ending(),
            ..Finished::of_unit(self.unit, judgement.outcome, &judgement.message)
        };
        let conclusion = Conclusion {
            finished,
            attempt,
            retrying: false,
        };
        let secrets = &self.surroundings.host.secrets;
        if let Err(error) =
            update::conclude(conclusion, lane.root(), secrets, None, &mut &*self.tell)
        {
            self.abort(error);
        }
    }

    fn say(&self, words: &str) {
        if words.len() > MOST_SAID {
            self.tell(Update::Log {
                unit: self.unit,
                text: &format!("=== the session\n{}", text::plain(words)),
                red: false,
            });
        }
        self.tell(Update::Said(&text::clip(words, MOST_SAID)));
    }

    fn note(&self, kind: NoteKind, text: String) {
        self.tell(Update::Record(Record::Note(Note::new(kind, text))));
    }

    fn tell(&self, update: Update<'_>) {
        if let Err(error) = (self.tell)(update) {
            self.abort(error);
        }
    }

    /// Stops the run over trouble that is ours or the user's.
    fn abort(&self, error: Error) {
        self.surroundings
            .stop
            .set(Reason::plain(text::single_spaced(&format!("{error:#}"))));
        self.error.borrow_mut().get_or_insert(error);
    }
}
