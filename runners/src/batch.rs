//! The session of a framework whose every process serves one request and then exits.

use anyhow::Result;
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{ProcessId, Spec, Termination, TreeEvent};

use crate::framework::{RequestSize, Runner};
use crate::ids::{Subject, UnitId};
use crate::session::{
    self, Absence, Action, Event, Needs, Position, Request, Session, Step, WorkerSetting,
};

/// How such a framework starts its processes. `Batches` makes a `Runner` of it.
pub(crate) trait Launcher {
    /// Whether the unit has a list of tests. Otherwise it is one test itself.
    fn has_tests(&self, _unit: &UnitId) -> bool {
        true
    }

    /// Why there is nothing to run in the unit, if that is so.
    fn absence(&self, unit: &UnitId) -> Option<Absence>;

    /// A process that lists the tests of a unit that has them.
    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch>;

    fn run(
        &self,
        unit: &UnitId,
        tests: &[Subject],
        needs: &Needs,
        setting: &WorkerSetting,
    ) -> Result<Launch>;
}

/// A process to start, and what follows it.
pub(crate) struct Launch {
    pub spec: Spec,
    pub decoder: Box<dyn Decoder>,
    /// What is known before the process says anything.
    pub events: Vec<Event>,
}

/// Turns what one process emits into events.
pub(crate) trait Decoder {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>);

    /// Takes bytes from the process's channel. The error says how it broke the protocol.
    fn message(&mut self, _bytes: &[u8], _events: &mut Vec<Event>) -> Result<(), String> {
        Ok(())
    }

    /// Says whether this is the ordinary end of the request.
    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool;

    /// Whether the process has said nothing, and the files that it needed in order to start are
    /// gone.
    fn lost_its_files(&self) -> bool {
        false
    }

    fn position(&mut self) -> Position;
}

/// Hands one of a tree's events to `decoder`.
pub(crate) fn decode(decoder: &mut dyn Decoder, event: TreeEvent) -> Vec<Event> {
    let mut events = Vec::new();
    match event {
        TreeEvent::Output(bytes) => decoder.output(&bytes, &mut events),
        TreeEvent::Message(bytes) => {
            if let Err(how) = decoder.message(&bytes, &mut events) {
                events.push(Event::Garbled(how));
            }
        }
        TreeEvent::Exited(termination) => {
            let lost_its_files = decoder.lost_its_files();
            let could_not_start = lost_its_files || matches!(termination, Termination::NoRoom(_));
            if !could_not_start && decoder.exited(&termination, &mut events) {
                events.push(Event::Exited {
                    is_clean: termination == Termination::SUCCESS,
                });
            } else {
                events.push(session::unexplained_end(termination, lost_its_files));
            }
        }
    }
    events
}

pub(crate) struct Batches<L>(pub L);

impl<L: Launcher> Runner for Batches<L> {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(BatchSession {
            launcher: &self.0,
            setting,
            decoder: None,
        })
    }

    fn has_tests(&self, unit: &UnitId) -> bool {
        self.0.has_tests(unit)
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::COMMAND_LINE
    }
}

struct BatchSession<'a> {
    launcher: &'a dyn Launcher,
    setting: WorkerSetting,
    decoder: Option<Box<dyn Decoder>>,
}

impl Session for BatchSession<'_> {
    fn request(&mut self, request: &Request) -> Result<Step> {
        let launch = match request {
            Request::Open { unit, known, .. } => {
                if let Some(absence) = self.launcher.absence(unit) {
                    return Ok(Step::answer([Event::Absent(absence)]));
                }
                if known.is_some() || !self.launcher.has_tests(unit) {
                    return Ok(Step::answer([Event::Opened]));
                }
                self.launcher.list(unit, &self.setting)?
            }
            Request::Run {
                unit, tests, needs, ..
            } => self.launcher.run(unit, tests, needs, &self.setting)?,
            // Its process exits by itself, and takes no further request.
            Request::Leave { .. } | Request::Exit { .. } => return Ok(Step::answer([])),
        };
        self.decoder = Some(launch.decoder);
        Ok(Step {
            action: Action::Start(launch.spec),
            events: launch.events,
        })
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        self.decoder
            .as_mut()
            .map_or_else(Vec::new, |decoder| decode(decoder.as_mut(), event))
    }

    fn position(&mut self, _member: Option<ProcessId>) -> Position {
        match &mut self.decoder {
            Some(decoder) => decoder.position(),
            None => Position::new(Phase::StartUp, String::new()),
        }
    }
}
