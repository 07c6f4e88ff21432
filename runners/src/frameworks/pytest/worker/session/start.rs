//! Starts the process, or wakes a spare.

use anyhow::{Context, Result};
use shardwatch_watchdog::Spec;

use super::PytestSession;
use crate::api::{Action, Event, Isolation, RequestEnd, Suite, TestEvent};
use crate::frameworks::pytest::collection::census::CollectMode;
use crate::frameworks::pytest::setup::plugin;
use crate::frameworks::pytest::worker::ranks::Ranks;
use crate::frameworks::pytest::worker::spare::Spare;
use crate::model::{SetUpStep, Status, UnitId};

/// What a process needs in order to start on `unit`, narrowest first.
pub(super) fn start_up_steps(suite: &Suite, unit: &UnitId) -> Vec<SetUpStep> {
    let everywhere = |wide| SetUpStep {
        what: "pytest's start-up".into(),
        wide,
    };
    match suite.isolation {
        Isolation::Worker => vec![everywhere(false)],
        // Started on a file, pytest loads that folder's `conftest.py` at once.
        Isolation::File | Isolation::Test => {
            let folder = unit.rsplit_once('/').map_or(".", |(folder, _)| folder);
            vec![
                SetUpStep {
                    what: format!("pytest's start-up in {folder}"),
                    wide: false,
                },
                everywhere(true),
            ]
        }
    }
}

impl PytestSession<'_> {
    pub(super) fn start_spare(&mut self) -> Result<Option<Spec>> {
        let starter = &self.run.starter;
        let history = self.run.history.borrow();
        let libraries = starter.libraries_file(&self.setting);
        // With any other isolation, the command names its first file.
        let can_wait = self.suite().isolation == Isolation::Worker && !self.suite().has_launcher();
        if !can_wait || history.has_a_spare_failed || !libraries.exists() {
            return Ok(None);
        }
        let ranks = self.new_ranks(start_up_steps(self.suite(), &"".into()))?;
        let spec = starter.worker(None, self.mode, ranks.folder(), &self.setting, &history)?;
        self.spare = Some(Spare::new(ranks, &libraries)?);
        Ok(Some(spec))
    }

    pub(super) fn start_process(
        &mut self,
        unit: &UnitId,
        start_up_steps: Vec<SetUpStep>,
    ) -> Result<Action> {
        let starter = &self.run.starter;
        let setting = &self.setting;
        let mut relay = self.run.relay.borrow_mut();
        let mut history = self.run.history.borrow_mut();
        let chosen = history.census.mode_for(unit);
        self.has_only_planned_files =
            history.census.is_of_planned_files && chosen.is_some_and(CollectMode::collects_lane);
        self.mode = chosen.unwrap_or(starter.fixed_mode());
        let write_settings = |ranks: &Ranks| {
            starter.worker(Some(unit), self.mode, ranks.folder(), setting, &history)
        };
        let spare = self.spare.take().filter(|_| !history.has_a_spare_failed);
        let (ranks, action) = match spare {
            Some(spare) => {
                write_settings(spare.ranks())?;
                let (ranks, pipe) = spare.wake()?;
                self.wake_pipe = Some(pipe);
                self.is_on_trial = true;
                (ranks, Action::Continue)
            }
            None => {
                let ranks = self.new_ranks(start_up_steps)?;
                let spec = write_settings(&ranks)?;
                (ranks, Action::Start(spec.into()))
            }
        };
        self.awaits_controller = starter.suite.has_workers;
        let node = relay
            .add_node(setting.slot, self.awaits_controller, &setting.scratch)
            .context("cannot tell pytest's controller of a new worker")?;
        history.gate_events = None;
        self.process = Some((ranks, node));
        Ok(action)
    }

    fn new_ranks(&self, start_up_steps: Vec<SetUpStep>) -> Result<Ranks> {
        let cannot_start = plugin::cannot_start(&self.run.starter.words);
        Ranks::new(&self.setting, start_up_steps, cannot_start)
    }

    /// Whether these events of a former spare are trouble that a usual worker may not have.
    pub(super) fn fails_its_trial(&mut self, events: &[Event]) -> bool {
        let is_trouble = |event: &Event| match event {
            Event::Test(TestEvent::Finished { report, .. }) => report.status != Status::Passed,
            Event::Ended(end) => !matches!(end, RequestEnd::Served { .. }),
            _ => false,
        };
        let has_failed = self.is_on_trial && events.iter().any(is_trouble);
        self.is_on_trial &= !events.iter().any(|event| matches!(event, Event::Ended(_)));
        self.run.history.borrow_mut().has_a_spare_failed |= has_failed;
        has_failed
    }
}
