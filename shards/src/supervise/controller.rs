//! Carries out what `ControllerPolicy` says about a framework's controller.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Error, Result};
use shardwatch_reports::record::Record;
use shardwatch_reports::text;
use shardwatch_runners::{Controller, Event, GateRunner};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{ROOM_POLL, Reason, Stop, is_lack_of_room};

use super::context::RunContext;
use super::update::{self, Update};
use super::workers::evidence::EvidenceRequest;
use super::workers::services::notes_on_leftovers;
use super::workers::worker::{Heard, Worker};
use crate::protocol::{DeviceIndex, SlotId};
use crate::schedule::{ControllerEffect, ControllerEnd, ControllerPolicy, ControllerStatus};
use crate::verdict::TroubleKind;

/// How often to look whether the controller has something to do.
const TICK: Duration = Duration::from_millis(100);
/// The most of its words that the console shows. The log has the rest.
const MOST_SAID: usize = 64 << 10;

pub(super) struct ControllerSupervisor<'a> {
    context: &'a RunContext<'a>,
    controller: &'a dyn Controller,
    policy: RefCell<ControllerPolicy<'a>>,
    tell: &'a dyn Fn(Update<'_>) -> Result<()>,
    /// Set by a signal or the lane's deadline, whatever else has stopped the run.
    hurry: Stop,
    tests_have_ended: Cell<bool>,
    error: RefCell<Option<Error>>,
}

impl<'a> ControllerSupervisor<'a> {
    pub(super) fn new(
        context: &'a RunContext<'a>,
        controller: &'a dyn Controller,
        tell: &'a dyn Fn(Update<'_>) -> Result<()>,
    ) -> Self {
        let run = context.run;
        Self {
            context,
            controller,
            policy: RefCell::new(ControllerPolicy::new(
                run.lane,
                &run.session_unit,
                run.origin,
            )),
            tell,
            hurry: Stop::default(),
            tests_have_ended: Cell::new(false),
            error: RefCell::new(None),
        }
    }

    /// Runs `tests`, which also say whether the lane is green so far, and then the suite's gates.
    /// The controller `starts_first` or only for those. When this returns, its process has gone.
    pub(super) async fn run_beside(
        self,
        starts_first: bool,
        tests: impl Future<Output = (Result<()>, bool)>,
    ) -> Result<()> {
        let early_controller = async {
            if starts_first {
                self.run_controller().await;
            }
        };
        let tests = async {
            let (supervised, is_green) = tests.await;
            self.tests_have_ended.set(true);
            let gate_runner = self.controller.end(is_green);
            let gate_runner = gate_runner.map_err(|error| self.abort(error));
            (supervised, is_green, gate_runner)
        };
        let work = async {
            let ((), (supervised, is_green, gate_runner)) =
                tokio::join!(biased; early_controller, tests);
            match gate_runner {
                Ok(GateRunner::NewController) => self.run_controller().await,
                Ok(GateRunner::Worker(events)) => self.take_events(events),
                Ok(GateRunner::RunningController) | Err(()) => {}
            }
            let a_worker_has_started = self.controller.a_worker_has_started();
            let mut policy = self.policy.borrow_mut();
            self.carry_out(policy.take_end_of_run(Instant::now(), is_green, a_worker_has_started));
            drop(policy);
            if is_green {
                self.take_events(self.controller.unchecked());
            }
            supervised
        };
        let run = self.context.run;
        let supervised = run
            .host
            .bounded(&self.hurry, run.deadline.clone(), work)
            .await;
        supervised.and(self.error.take().map_or(Ok(()), Err))
    }

    /// Starts the controller, and follows it to its end.
    async fn run_controller(&self) {
        while let Some(why) = self.run_one_process().await {
            let must_hurry = self.hurry.get().is_some();
            let now = Instant::now();
            if !self
                .policy
                .borrow_mut()
                .take_false_start(now, &why, must_hurry)
            {
                break;
            }
            clock::sleep(ROOM_POLL).await;
        }
        self.controller.do_without();
    }

    /// Returns the reason for a false start.
    async fn run_one_process(&self) -> Option<String> {
        let mut worker = match self.launch() {
            Ok(worker) => worker,
            Err(error) if is_lack_of_room(&error) => return Some(format!("{error:#}")),
            Err(error) => {
                self.abort(error);
                return None;
            }
        };
        let mut false_start = None;
        match self.follow(&mut worker).await {
            ControllerEnd::Exited => {}
            ControllerEnd::Trouble(kind) => self.investigate(&mut worker, kind).await,
            ControllerEnd::FalseStart(reason) => false_start = Some(reason),
        }
        let grace = self.context.run.lane.timeouts.kill_grace;
        let leftovers = worker.end(grace, &self.hurry).await;
        let notes = notes_on_leftovers(&leftovers, "the controller");
        self.carry_out(notes.into_iter().map(ControllerEffect::Note));
        false_start
    }

    /// The controller runs no test, but a suite's own code may look for a slot and a device. It
    /// sees the first.
    fn launch(&self) -> Result<Worker<'a>> {
        let context = self.context;
        let first_device = Vec::from_iter(context.devices.ids.first().map(|_| DeviceIndex(0)));
        let setting = context.setting(SlotId(0), &first_device, Rc::new([]))?;
        let (spec, session) = self.controller.launch(setting)?;
        let tree = context.run.host.spawn(&spec)?;
        Ok(Worker::new(
            tree,
            session,
            context.meter(),
            Vec::new(),
            false,
        ))
    }

    async fn follow(&self, worker: &mut Worker<'a>) -> ControllerEnd {
        let never = Stop::default();
        self.policy.borrow_mut().take_start(Instant::now());
        loop {
            let Heard::Reply(reply) = worker.listen(Instant::now() + TICK, &never).await else {
                continue;
            };
            let status = self.status();
            let now = Instant::now();
            let effects = self.policy.borrow_mut().take_reply(now, reply, status);
            if let Some(end) = self.carry_out(effects) {
                return end;
            }
        }
    }

    fn status(&self) -> ControllerStatus {
        let has_failed = self.error.borrow().is_some();
        let own_error = self.context.run.stop.get().filter(|_| has_failed);
        ControllerStatus {
            is_busy: self.controller.is_busy(),
            tests_have_ended: self.tests_have_ended.get(),
            reason_to_hurry: self.hurry.get().or(own_error),
        }
    }

    async fn investigate(&self, worker: &mut Worker<'a>, kind: TroubleKind) {
        let request = EvidenceRequest {
            run: self.context.run,
            kind: kind.clone(),
            member: None,
            only_in_exit: false,
            stop: &self.hurry,
        };
        if let Some(evidence) = worker.investigate(request).await {
            let mut policy = self.policy.borrow_mut();
            self.carry_out(policy.take_evidence(Instant::now(), kind, *evidence));
        }
    }

    fn take_events(&self, events: Vec<Event>) {
        for event in events {
            self.carry_out(self.policy.borrow().take_event(Instant::now(), event));
        }
    }

    /// Stops at an effect that ends the process, and returns that.
    fn carry_out(
        &self,
        effects: impl IntoIterator<Item = ControllerEffect>,
    ) -> Option<ControllerEnd> {
        for effect in effects {
            let done = match effect {
                ControllerEffect::Say(words) => self.say(&words),
                ControllerEffect::Note(note) => (self.tell)(Update::Record(Record::Note(note))),
                ControllerEffect::Halt(reason) => {
                    self.context.halt.set(Reason::plain(reason));
                    Ok(())
                }
                ControllerEffect::Conclude(conclusion) => {
                    update::conclude(*conclusion, self.context.run, None, &mut &*self.tell)
                }
                ControllerEffect::End(end) => return Some(end),
            };
            done.unwrap_or_else(|error| self.abort(error));
        }
        None
    }

    fn say(&self, words: &str) -> Result<()> {
        if words.len() > MOST_SAID {
            (self.tell)(Update::Log {
                unit: &self.context.run.session_unit,
                text: &format!("=== the session\n{}", text::plain(words)),
                red: false,
            })?;
        }
        (self.tell)(Update::Said(&text::clip(words, MOST_SAID)))
    }

    fn abort(&self, error: Error) {
        self.context.stop_for(&error);
        self.error.borrow_mut().get_or_insert(error);
    }
}
