//! Turns requests into orders for the process.

use std::rc::Rc;

use anyhow::Result;

use super::PytestSession;
use super::start::start_up_steps;
use crate::api::{Action, Answer, Event, RunStatusAtExit, Step, TestEvent};
use crate::frameworks::pytest::collection::census::CollectMode;
use crate::frameworks::pytest::protocol::messages::Order;
use crate::model::{Absence, SetUpAdvice, SetUpStep, Subject, TestName, UnitId};

impl PytestSession<'_> {
    pub(super) fn open(
        &mut self,
        unit: &UnitId,
        known: Option<Rc<[TestName]>>,
        set_up: &SetUpAdvice,
    ) -> Result<Step> {
        if self.run.history.borrow().unimportable.contains(unit) {
            let absence = Absence::Missing("its import hung or crashed".into());
            return Ok(Step::answer([Event::Answer(Answer::Absent(absence))]));
        }
        let mut action = Action::Continue;
        if self.process.is_none() {
            let start_up_steps = start_up_steps(self.suite(), unit);
            let is_disabled = |step: &&SetUpStep| set_up.disabled.contains(&step.what);
            if let Some(step) = start_up_steps.iter().find(is_disabled) {
                let answer = Answer::Disabled(step.what.clone());
                return Ok(Step::answer([Event::Answer(answer)]));
            }
            action = self.start_process(unit, start_up_steps)?;
        }
        self.imported.insert(unit.clone());
        self.module_names.add(&self.suite().root.join(unit.path()));
        self.unit = Some(unit.clone());
        self.known = known;
        self.collection = None;
        let may_lack_a_test =
            self.has_only_planned_files && self.run.starter.typed_tests.contains_key(unit);
        self.withheld = (self.mode == CollectMode::Tentative || may_lack_a_test).then(Vec::new);
        Ok(Step {
            action,
            ..self.send(Order::Collect { unit, set_up })?
        })
    }

    pub(super) fn run(
        &mut self,
        test: &Subject,
        next: Option<&Subject>,
        next_unit: Option<&UnitId>,
        set_up: &SetUpAdvice,
    ) -> Result<Step> {
        let find = |test: &Subject| self.collection.as_ref()?.find(test.name()?);
        let Some((index, name_here)) = find(test) else {
            return Ok(Step::answer([Event::Answer(Answer::NotFound)]));
        };
        let alias = (Some(name_here) != test.name()).then(|| name_here.clone());
        let next = next.and_then(find).map(|(index, _)| index);
        let mut step = self.send(Order::Run {
            index,
            next,
            next_unit,
            set_up,
        })?;
        self.alias = alias;
        self.awaits_successor = next.is_some();
        step.events.push(Event::Test(TestEvent::Started(0)));
        Ok(step)
    }

    pub(super) fn leave(&mut self, next: &UnitId, had_red: bool) -> Result<Step> {
        let changes_folder = self
            .unit
            .as_ref()
            .is_some_and(|unit| unit.path().parent() != next.path().parent());
        let start = self.start.as_ref();
        let file = self.suite().root.join(next.path());
        let name_is_taken = !self.mode.collects_lane()
            && start.is_some_and(|start| start.imports_by_name)
            && self.module_names.clashes_with(&file);
        let may_serve = self.run.history.borrow().census.lets_serve(self.mode, next);
        if self.imported.contains(next) || name_is_taken || !may_serve {
            self.exit(had_red, RunStatusAtExit::Unfinished)
        } else if changes_folder || self.awaits_successor {
            self.send(Order::Leave { next })
        } else {
            Ok(Step::answer([]))
        }
    }

    /// A plain pytest runs the gates if it has run everything.
    pub(super) fn exit(&mut self, had_red: bool, run_status: RunStatusAtExit) -> Result<Step> {
        let is_only_process = self
            .process
            .as_ref()
            .is_some_and(|(_, node)| self.run.relay.borrow().is_only_node(*node));
        let knows_verdict = run_status == RunStatusAtExit::Green
            || (run_status == RunStatusAtExit::NotGreen && had_red);
        let runs_gates = !self.suite().has_workers && is_only_process && knows_verdict;
        self.gates_run_with = runs_gates.then_some(run_status);
        self.send(Order::Exit {
            had_red,
            runs_gates,
            saw_every_test: run_status == RunStatusAtExit::Green && self.run.saw_every_test(),
        })
    }

    fn send(&mut self, order: Order<'_>) -> Result<Step> {
        let Some((ranks, _)) = &mut self.process else {
            return Ok(Step::answer([]));
        };
        self.alias = None;
        self.awaits_successor = false;
        ranks.send(order)?;
        Ok(Step {
            action: Action::Continue,
            events: Vec::new(),
        })
    }
}
