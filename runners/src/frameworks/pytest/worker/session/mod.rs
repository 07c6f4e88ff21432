//! Serves requests with one warm pytest process, which is started by the first that needs it.

mod events;
mod listings;
mod orders;
mod start;

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, Result};
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{ProcessId, RequestPipe, Spec, TreeEvent};

use super::ranks::Ranks;
use super::spare::Spare;
use crate::api::{
    Event, Isolation, MemberId, Position, Request, RunStatusAtExit, Session, Step, Suite,
    WorkerSetting,
};
use crate::frameworks::pytest::collection::census::CollectMode;
use crate::frameworks::pytest::collection::matching::Collection;
use crate::frameworks::pytest::collection::module_names::ModuleNames;
use crate::frameworks::pytest::protocol::conversation::SideData;
use crate::frameworks::pytest::protocol::messages::Start;
use crate::frameworks::pytest::run::relay::Node;
use crate::frameworks::pytest::run::shared::PytestController;
use crate::model::{TestName, UnitId};
use crate::support::batch;

pub(crate) struct PytestSession<'a> {
    run: &'a PytestController,
    setting: WorkerSetting,
    process: Option<(Ranks, Node)>,
    /// A process that waits for the first request, and the pipe that has woken it.
    spare: Option<Spare>,
    wake_pipe: Option<RequestPipe>,
    /// The process was a spare, and has yet to open a unit. Some libraries must not come first.
    is_on_trial: bool,
    /// The process is waiting for its input from the controller.
    awaits_controller: bool,
    start: Option<Start>,
    mode: CollectMode,
    /// It collects no file but those that are to run.
    has_only_planned_files: bool,
    /// While it opens a unit that another process may do better: the events so far.
    withheld: Option<Vec<Event>>,
    /// A process imports a file once, so it cannot run one of these afresh.
    imported: HashSet<UnitId>,
    module_names: ModuleNames,
    /// The latest unit, its tests as another process listed them, and where this one has them.
    unit: Option<UnitId>,
    known: Option<Rc<[TestName]>>,
    collection: Option<Collection>,
    /// The name that the running test has in this process, if that is not its planned one.
    alias: Option<TestName>,
    /// The last test was torn down for a successor, which has not been asked for.
    awaits_successor: bool,
    /// If the process is to run the gates: whether the lane was green by then.
    gates_run_with: Option<RunStatusAtExit>,
}

impl<'a> PytestSession<'a> {
    pub(crate) fn new(run: &'a PytestController, setting: WorkerSetting) -> Self {
        Self {
            run,
            setting,
            process: None,
            spare: None,
            wake_pipe: None,
            is_on_trial: false,
            awaits_controller: false,
            start: None,
            mode: CollectMode::ByFile,
            has_only_planned_files: false,
            withheld: None,
            imported: HashSet::new(),
            module_names: ModuleNames::default(),
            unit: None,
            known: None,
            collection: None,
            alias: None,
            awaits_successor: false,
            gates_run_with: None,
        }
    }

    fn side_data(&mut self) -> Option<&mut SideData> {
        let (ranks, _) = self.process.as_mut()?;
        Some(&mut ranks.first().side_data)
    }

    fn suite(&self) -> &'a Suite {
        &self.run.starter.suite
    }

    /// Whether `--maxfail` or a hook ends only the file that it comes in.
    fn each_file_is_a_session(&self) -> bool {
        self.suite().isolation == Isolation::File && self.suite().line.is_none()
    }

    fn mention_alias(&self, output: &mut String) {
        if let Some(alias) = &self.alias {
            output.insert_str(0, &format!("(in this process its id was {alias})\n"));
        }
    }
}

impl Session for PytestSession<'_> {
    fn request(&mut self, request: &Request) -> Result<Step> {
        match request {
            Request::Open {
                unit,
                known,
                set_up,
            } => self.open(unit, known.clone(), set_up),
            Request::Run {
                tests,
                next,
                next_unit,
                set_up,
                ..
            } => self.run(&tests[0], next.as_ref(), next_unit.as_ref(), set_up),
            Request::Line(_) => anyhow::bail!("only a followed line can be started as such"),
            Request::Leave { next, had_red } => self.leave(next, *had_red),
            Request::Exit {
                had_red,
                run_status,
            } => self.exit(*had_red, *run_status),
        }
    }

    fn start_ahead(&mut self) -> Result<Option<Spec>> {
        self.start_spare()
    }

    fn awaits_controller(&mut self) -> Result<bool> {
        if let (true, Some((ranks, node))) = (self.awaits_controller, &mut self.process)
            && let Some(worker_input) = self.run.relay.borrow_mut().take_worker_input(*node)
        {
            self.awaits_controller = false;
            ranks
                .first()
                .send_mail(&worker_input)
                .context("cannot write a file for pytest")?;
        }
        Ok(self.awaits_controller)
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        self.take_in(event)
    }

    fn look_around(&mut self, _tree: &dyn Fn() -> Vec<ProcessId>) -> Vec<Event> {
        let process = self.process.as_mut();
        process.map_or_else(Vec::new, |(ranks, _)| batch::Decoder::look_around(ranks))
    }

    fn position(&mut self, _member: Option<MemberId>) -> Position {
        let mut position = match &mut self.process {
            Some((ranks, _)) => batch::Decoder::position(ranks),
            None => Position::new(Phase::StartUp, String::new()),
        };
        self.mention_alias(&mut position.output);
        let mut history = self.run.history.borrow_mut();
        if self.is_on_trial {
            history.has_a_spare_failed = true;
            position.is_beyond_request = true;
            return position;
        }
        history.unimportable.extend(position.culprit.clone());
        // A worker that imports by file meets that folder only for the files in it.
        if self.run.starter.fixed_mode() == CollectMode::ByFile
            && let Some((ranks, _)) = &mut self.process
            && let Some(step) = ranks.first().folder_being_loaded()
        {
            history.census.give_up(step);
            position.is_beyond_request = true;
        }
        position
    }
}

impl Drop for PytestSession<'_> {
    fn drop(&mut self) {
        if self.mode == CollectMode::Census {
            self.run.history.borrow_mut().census.lose_process();
        }
        if let Some((ranks, node)) = &mut self.process {
            let output = ranks.first().side_data.output_for_controller.take();
            self.run.relay.borrow_mut().remove_node(*node, output);
        }
    }
}
