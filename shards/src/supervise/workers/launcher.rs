//! Starts a run's workers. A slot that has had to replace its process keeps a spare for next time,
//! if its framework has a use for one and a core is free.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use shardwatch_runners::{Action, Event, Request, Scope, Session, Step};
use shardwatch_watchdog::{Spec, Tree};

use super::worker::Worker;
use crate::devices::{TreeWatch, Watch};
use crate::lane::config::{Taken, Variables};
use crate::protocol::{DeviceIndex, SlotId};
use crate::supervise::context::RunContext;
use crate::supervise::lane_run::LaneRun;

pub(in crate::supervise) struct Launcher<'a> {
    context: &'a RunContext<'a>,
    watch: &'a Watch<'a>,
    watched: Rc<[regex::bytes::Regex]>,
    /// By slot.
    has_had_a_process: Vec<bool>,
    spares: Vec<Spare<'a>>,
    most_spares: usize,
}

/// Where a process runs, and with which variables beyond the lane's.
#[derive(Clone, PartialEq)]
pub(in crate::supervise) struct Place {
    pub slot: SlotId,
    pub devices: Vec<DeviceIndex>,
    pub env: Rc<Variables>,
}

pub(in crate::supervise) enum Launched<'a> {
    Worker(Box<Worker<'a>>),
    /// The request has needed no process.
    Answer(Vec<Event>),
}

struct Spare<'a> {
    place: Place,
    session: Box<dyn Session + 'a>,
    process: Process<'a>,
}

type Process<'a> = (Tree<'a>, TreeWatch<'a>);

impl<'a> Launcher<'a> {
    pub(in crate::supervise) fn new(context: &'a RunContext<'a>, watch: &'a Watch<'a>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            context,
            watch,
            watched: context.run.lane.rules.watched_output(),
            has_had_a_process: vec![false; context.slots],
            spares: Vec::new(),
            most_spares: match context.run.scope {
                Scope::Trial => 0,
                _ => cores.saturating_sub(context.slots),
            },
        }
    }

    /// Gives `request` to a new session, with the process that it asks for.
    pub(in crate::supervise) fn launch(
        &mut self,
        place: &Place,
        request: &Request,
    ) -> Result<Launched<'a>> {
        let position = self.spares.iter().position(|spare| spare.place == *place);
        let (mut session, ready) = match position.map(|at| self.spares.swap_remove(at)) {
            Some(spare) => (spare.session, Some(spare.process)),
            None => (self.session(place)?, None),
        };
        let Step { action, events } = session.request(request)?;
        let (tree, watch) = match (action, ready) {
            (Action::Start(spec), _) => self.spawn(*spec, place)?,
            (Action::Continue, Some(process)) => process,
            (_, ready) => {
                self.keep(place, session, ready);
                return Ok(Launched::Answer(events));
            }
        };
        if std::mem::replace(&mut self.has_had_a_process[place.slot.0], true) {
            // A spare that cannot start costs only time.
            let _ = self.start_spare(place);
        }
        let run = self.context.run;
        let meter = self.context.meter();
        // A list of tests is for us, and no part of a harness's own console.
        let is_a_listing = matches!(request, Request::Open { .. }) && run.lane.has_own_console();
        let streams = run.stream_output && !is_a_listing;
        let mut worker = Worker::new(tree, session, meter, events, streams);
        worker.devices = Some(watch);
        worker.is_alone = run.lane.is_followed();
        Ok(Launched::Worker(Box::new(worker)))
    }

    fn session(&self, place: &Place) -> Result<Box<dyn Session + 'a>> {
        let context = self.context;
        let mut setting = context.setting(place.slot, &place.devices, self.watched.clone())?;
        setting.own_env.extend(Variables::clone(&place.env));
        Ok(context.runner.session(setting))
    }

    fn spawn(&self, mut spec: Spec, place: &Place) -> Result<Process<'a>> {
        let LaneRun {
            host, lane, scope, ..
        } = self.context.run;
        spec.crash_stacks = lane.crash_stacks();
        spec.may_be_traced = lane.workers.crash_stacks == Taken::Always;
        spec.is_a_harness = lane.is_followed();
        // The pipe serves only Python, and a followed line may crash in any program. A diagnostic
        // run is for a crash that the pipe has missed.
        let prefers_tracing = lane.is_followed() || *scope == Scope::Trial;
        spec.crash_pipe
            .take_if(|_| spec.may_be_traced && prefers_tracing);
        let uuids = self.context.devices.management_ids(&place.devices);
        let watch = self.watch.equip(&mut spec, uuids)?;
        Ok((host.spawn(&spec)?, watch))
    }

    fn start_spare(&mut self, place: &Place) -> Result<()> {
        let has_one = |spare: &Spare<'_>| spare.place.slot == place.slot;
        if self.spares.len() >= self.most_spares || self.spares.iter().any(has_one) {
            return Ok(());
        }
        let mut session = self.session(place)?;
        let spec = session.start_ahead()?;
        let process = spec.map(|spec| self.spawn(spec, place)).transpose()?;
        self.keep(place, session, process);
        Ok(())
    }

    fn keep(
        &mut self,
        place: &Place,
        session: Box<dyn Session + 'a>,
        process: Option<Process<'a>>,
    ) {
        self.spares.extend(process.map(|process| Spare {
            place: place.clone(),
            session,
            process,
        }));
    }

    /// Ends the spares. They have run nothing of the suite's.
    pub(in crate::supervise) async fn end(&mut self) {
        let stop = &self.context.run.stop;
        let end = async |spare: Spare<'_>| {
            let (tree, _) = spare.process;
            tree.end(Duration::ZERO, stop).await
        };
        join_all(self.spares.drain(..).map(end)).await;
    }
}
