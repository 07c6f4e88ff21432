//! What a run's pytest processes share, and what the controller is told of them.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use serde_json::json;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::test_id;
use shardwatch_watchdog::Spec;

use super::controller_session::{ControllerSession, Stage};
use super::history::History;
use super::relay::Relay;
use super::start::Starter;
use crate::api::{
    Controller, Event, GateRunner, Judged, Preparation, Scope, Session, UserMessage, WorkerSetting,
};
use crate::frameworks::pytest::protocol::messages::Gate;
use crate::model::{Report, Status, UnitId};

const CANNOT_WRITE: &str = "cannot write a temporary file for pytest's controller";

pub(crate) struct PytestController {
    pub starter: Starter,
    /// Of some unit, only some tests were asked for.
    pub is_narrowed: bool,
    pub relay: RefCell<Relay>,
    pub history: RefCell<History>,
    pub stage: Cell<Stage>,
}

impl PytestController {
    pub(crate) fn new(preparation: Preparation<'_>) -> Result<Self> {
        Ok(Self {
            starter: Starter::new(preparation)?,
            is_narrowed: preparation.units.iter().any(|wanted| wanted.is_narrowed),
            relay: RefCell::default(),
            history: RefCell::default(),
            stage: Cell::default(),
        })
    }

    /// Whether every test that pytest collected has run to a good end, if the lane is green.
    pub(crate) fn saw_every_test(&self) -> bool {
        self.starter.scope != Scope::Trial
            && !self.is_narrowed
            && !self.history.borrow().has_missed_something
    }
}

impl Controller for PytestController {
    fn begin(&self, units: &[&UnitId]) -> Result<bool> {
        self.starter.plan(units);
        self.relay.take();
        self.history.take();
        self.history.borrow_mut().census = self.starter.census(self.is_narrowed);
        self.stage.take();
        Ok(self.starter.suite.has_workers)
    }

    fn launch(&self, setting: WorkerSetting) -> Result<(Spec, Box<dyn Session + '_>)> {
        let folder = setting.folder()?;
        let spec = self.starter.controller(&folder, &setting)?;
        self.relay
            .borrow_mut()
            .connect(&folder.path)
            .context(CANNOT_WRITE)?;
        let has_workers = self.starter.suite.has_workers;
        let session =
            ControllerSession::new(folder, &self.relay, &self.history, &self.stage, has_workers)?;
        Ok((spec, Box::new(session)))
    }

    fn hear(&self, judged: Judged<'_>) -> Result<()> {
        let mut history = self.history.borrow_mut();
        history.add_result(&judged);
        if self.starter.scope == Scope::Trial {
            return Ok(());
        }
        let Judged {
            finished,
            report,
            retrying,
        } = judged;
        let mut relay = self.relay.borrow_mut();
        let module = history.module_of(&finished.unit);
        let message = json!({
            "do": "result",
            "node": relay.node_in(finished.slot),
            "calls": report.transcript,
            "id": test_id(module, finished.name.as_deref()),
            "module": module,
            "line": finished.line,
            "is_test": finished.name.is_some(),
            "outcome": finished.outcome,
            "is_red": finished.outcome.is_red(),
            "is_bad": finished.outcome.is_red() || finished.outcome == Outcome::NotRun,
            "retrying": retrying,
            "phase": finished.ending.as_ref().map(|ending| ending.phase),
            "seconds": finished.seconds,
            "message": finished.message,
            "detail": finished.detail,
        });
        relay.send(&message);
        relay.check().context(CANNOT_WRITE)
    }

    fn is_busy(&self) -> bool {
        let stage = self.stage.get();
        !stage.is_ready
            || stage.lane_is_green.is_some()
            || self.relay.borrow().has_work_for_controller()
    }

    fn do_without(&self) {
        self.relay.borrow_mut().give_up();
    }

    fn a_worker_has_started(&self) -> bool {
        self.history.borrow().a_worker_has_started
    }

    fn end(&self, is_green: bool) -> Result<GateRunner> {
        let saw_every_test = is_green && self.saw_every_test();
        self.stage.set(Stage {
            lane_is_green: Some(is_green),
            ..self.stage.get()
        });
        let mut relay = self.relay.borrow_mut();
        relay.send(&json!({"do": "finish", "green": is_green, "saw_every_test": saw_every_test}));
        relay.wake_controller();
        relay.check().context(CANNOT_WRITE)?;
        let mut history = self.history.borrow_mut();
        Ok(match history.gate_events.take() {
            _ if self.starter.suite.has_workers => GateRunner::RunningController,
            Some(events) => GateRunner::Worker(events),
            None if history.has_ranks => {
                history.has_unchecked_gates = !history.gates_were_applied;
                GateRunner::Worker(Vec::new())
            }
            None if history.a_worker_has_started && self.starter.scope != Scope::Trial => {
                GateRunner::NewController
            }
            None => GateRunner::Worker(Vec::new()),
        })
    }

    fn unchecked(&self) -> Vec<Event> {
        let scope = self.starter.scope;
        let history = self.history.borrow();
        // Nobody takes a selection's verdict for the lane's.
        if matches!(scope, Scope::Selection | Scope::Rerun | Scope::Trial) {
            return Vec::new();
        }
        let not_run = |reason: String| {
            Event::finished(
                None,
                Report::with_status(Status::NotRun, reason),
                String::new(),
            )
        };
        let mut events = Vec::from_iter(history.census.failure().map(|step| {
            not_run(format!(
                "collecting the whole lane hung or crashed in {step}, so tests may be missing; \
                 see collect = \"file\""
            ))
        }));
        for gate in &history.gates {
            let Gate { name, remedy, .. } = gate;
            if history.has_unchecked_gates {
                events.push(not_run(format!(
                    "{name} was not checked, since no one process of ranks ran the whole lane; \
                     use {remedy}, and check it in a later step"
                )));
            } else if scope == Scope::Shard && (!gate.is_per_file || self.is_narrowed) {
                events.push(Event::Message(UserMessage::UncheckedGate(
                    gate.not_for_a_shard(),
                )));
            }
        }
        events
    }
}
