//! What a run's pytest processes share, and what the controller is told of them.

use std::cell::{Cell, RefCell};

use anyhow::{Context, Result};
use serde_json::json;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::test_id;
use shardwatch_watchdog::Spec;

use super::controller_session::{ControllerSession, RANKS_HAVE_NONE, Stage};
use super::history::History;
use super::relay::Relay;
use super::start::Starter;
use crate::controller::{Controller, Ending, Judged};
use crate::framework::Scope;
use crate::ids::UnitId;
use crate::session::{Event, Session, WorkerSetting};

const CANNOT_WRITE: &str = "cannot write a temporary file for pytest's controller";

pub(super) struct PytestController {
    pub starter: Starter,
    /// Of some unit, only some tests were asked for.
    pub is_narrowed: bool,
    pub relay: RefCell<Relay>,
    pub history: RefCell<History>,
    pub stage: Cell<Stage>,
}

impl PytestController {
    /// Whether every test that pytest collected has run to a good end, if the lane is green.
    pub(super) fn saw_every_test(&self) -> bool {
        let collected_more = match self.starter.scope {
            Scope::Whole => false,
            Scope::Shard | Scope::Selection => self.starter.collects_lane(),
            Scope::Trial => true,
        };
        !collected_more && !self.is_narrowed && !self.history.borrow().has_missed_something
    }
}

impl Controller for PytestController {
    fn begin(&self, units: &[&UnitId]) -> Result<bool> {
        self.starter.plan(units);
        self.relay.take();
        self.history.take();
        self.stage.take();
        Ok(self.starter.suite.xdist)
    }

    fn launch(&self, setting: WorkerSetting) -> Result<(Spec, Box<dyn Session + '_>)> {
        let folder = setting.folder()?;
        let spec = self.starter.controller(&folder, &setting)?;
        self.relay
            .borrow_mut()
            .connect(&folder.path)
            .context(CANNOT_WRITE)?;
        let has_workers = self.starter.suite.xdist;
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

    fn end(&self, is_green: bool) -> Result<Ending> {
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
        Ok(match history.last_word.take() {
            _ if self.starter.suite.xdist => Ending::Told,
            Some(events) => Ending::Known(events),
            None if history.has_ranks => Ending::Known(vec![Event::Note(RANKS_HAVE_NONE.into())]),
            None if history.a_worker_has_started && self.starter.scope != Scope::Trial => {
                Ending::NeedsLaunch
            }
            None => Ending::Known(Vec::new()),
        })
    }
}
