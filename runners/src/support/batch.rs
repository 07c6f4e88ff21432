//! The session of a framework whose every process serves one request and then exits.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::{Result, bail};
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{ProcessId, Spec, Termination, TreeEvent};

use crate::api::{
    Action, Answer, Event, MemberId, Position, Request, RequestEnd, RequestSize, RunEvent, Runner,
    Session, Step, WorkerSetting,
};
use crate::model::{
    Absence, Dependencies, Place, Pools, Report, SetUpAdvice, Subject, TestName, UnitId,
};

/// How such a framework starts its processes. `Batches` makes a `Runner` of it.
pub(crate) trait Launcher {
    /// Whether the unit has a list of tests. Otherwise it is one test itself.
    fn has_tests(&self, _unit: &UnitId) -> bool {
        true
    }

    /// Why there is nothing to run in the unit, if that is so.
    fn absence(&self, unit: &UnitId) -> Option<Absence>;

    fn request_size(&self) -> RequestSize {
        RequestSize::COMMAND_LINE
    }

    /// Whether the unit needs `list` although it has no list of tests.
    fn must_look_up(&self, _unit: &UnitId) -> bool {
        false
    }

    /// A process that lists the tests of a unit that has them.
    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch>;

    /// After how many failures the line wants no further test, if it says.
    fn most_failures(&self) -> Option<usize> {
        None
    }

    /// The results that need no process, each with its test's position. If there are any, the
    /// other tests are asked for again.
    fn settled(&self, _batch: &RunArguments<'_>) -> Vec<(usize, Report)> {
        Vec::new()
    }

    /// A process that runs the batch's tests, or the first few. The rest are asked for again.
    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch>;

    fn dependencies(&self, _unit: &UnitId) -> Option<Rc<Dependencies>> {
        None
    }

    fn pools(&self) -> Option<Pools> {
        None
    }

    fn why_too_little_ran(&self) -> Option<String> {
        None
    }
}

/// Tests to run, in the order of their listing.
pub(crate) struct RunArguments<'a> {
    pub unit: &'a UnitId,
    pub tests: &'a [Subject],
    /// The executable needs no names to run just these, so one process serves however many.
    pub is_whole_unit: bool,
    /// Moreover, no process has run a test before. So this one may do all that a line of one
    /// executable does, and write that line's own reports.
    pub is_all_there_is: bool,
    pub set_up: &'a SetUpAdvice,
    pub grants: &'a [Option<Place>],
}

impl RunArguments<'_> {
    /// Each test's position and name.
    pub(crate) fn names(&self) -> impl Iterator<Item = (usize, &TestName)> {
        self.tests
            .iter()
            .enumerate()
            .filter_map(|(position, test)| Some((position, test.name()?)))
    }

    /// Those that one process can be given: all of a whole unit, or else the first few whose
    /// names fit a command line.
    pub(crate) fn names_for_one_process(&self) -> impl Iterator<Item = (usize, &TestName)> {
        let size = RequestSize::COMMAND_LINE;
        let mut bytes = 0;
        self.names().take_while(move |(_, name)| {
            let has_room = bytes < size.bytes;
            bytes += name.len() + size.bytes_per_name;
            has_room || self.is_whole_unit
        })
    }
}

/// A process to start, and what follows it.
pub(crate) struct Launch {
    pub spec: Spec,
    pub decoder: Box<dyn Decoder>,
    /// What is known before the process says anything.
    pub events: Vec<Event>,
    /// If the line asks for a JUnit file, this process writes it.
    pub writes_lines_junit: bool,
}

impl Launch {
    pub(crate) fn new(spec: Spec, decoder: impl Decoder + 'static) -> Self {
        Self {
            spec,
            decoder: Box::new(decoder),
            events: Vec::new(),
            writes_lines_junit: false,
        }
    }
}

/// Turns what one process emits into events.
pub(crate) trait Decoder {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>);

    /// As `Session::for_console`.
    fn for_console(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }

    /// Takes bytes from the process's channel. The error says how it broke the protocol.
    fn message(&mut self, _bytes: &[u8], _events: &mut Vec<Event>) -> Result<(), String> {
        Ok(())
    }

    /// Says whether this is the ordinary end of the request.
    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool;

    /// Whether a failing status is owed only to tests that the process could not be kept from running.
    fn has_only_foreign_failures(&self) -> bool {
        false
    }

    /// As `Session::look_around`.
    fn look_around(&mut self) -> Vec<Event> {
        Vec::new()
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
                events.push(Event::Ended(RequestEnd::Garbled(how)));
            }
        }
        TreeEvent::Exited(Termination::NoRoom(reason)) => {
            events.push(Event::Ended(RequestEnd::FalseStart(reason)));
        }
        TreeEvent::Exited(termination) => {
            let end = if decoder.exited(&termination, &mut events) {
                let is_clean =
                    termination == Termination::SUCCESS || decoder.has_only_foreign_failures();
                RequestEnd::Exited { is_clean }
            } else {
                RequestEnd::Died(termination)
            };
            events.push(Event::Ended(end));
        }
    }
    events
}

pub(crate) struct Batches<L> {
    launcher: L,
    progress: Cell<Progress>,
}

/// How far the run's processes have got with a line's own JUnit file.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    NothingHasRun,
    /// The only process so far is to write it.
    Writing,
    Written,
    /// It is missing, or lacks a result.
    Partial,
}

impl<L> Batches<L> {
    pub(crate) fn new(launcher: L) -> Self {
        Self {
            launcher,
            progress: Cell::new(Progress::NothingHasRun),
        }
    }
}

impl<L: Launcher> Runner for Batches<L> {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(BatchSession {
            launcher: &self.launcher,
            progress: &self.progress,
            setting,
            decoder: None,
        })
    }

    fn has_tests(&self, unit: &UnitId) -> bool {
        self.launcher.has_tests(unit)
    }

    fn request_size(&self) -> RequestSize {
        self.launcher.request_size()
    }

    fn has_written_lines_junit(&self) -> bool {
        self.progress.get() == Progress::Written
    }

    fn why_too_little_ran(&self) -> Option<String> {
        self.launcher.why_too_little_ran()
    }

    fn dependencies(&self, unit: &UnitId) -> Option<Rc<Dependencies>> {
        self.launcher.dependencies(unit)
    }

    fn pools(&self) -> Option<Pools> {
        self.launcher.pools()
    }
}

struct BatchSession<'a> {
    launcher: &'a dyn Launcher,
    progress: &'a Cell<Progress>,
    setting: WorkerSetting,
    decoder: Option<Box<dyn Decoder>>,
}

impl BatchSession<'_> {
    fn launch(&self, batch: &RunArguments<'_>) -> Result<Launch> {
        let mut launch = self.launcher.run(batch, &self.setting)?;
        self.progress.set(match launch.writes_lines_junit {
            true => Progress::Writing,
            false => Progress::Partial,
        });
        if let Some(count) = self.launcher.most_failures() {
            let is_per_unit = false;
            let limit = RunEvent::MostFailures { count, is_per_unit };
            launch.events.insert(0, Event::Run(limit));
        }
        Ok(launch)
    }
}

impl Session for BatchSession<'_> {
    fn request(&mut self, request: &Request) -> Result<Step> {
        let launch = match request {
            Request::Open { unit, known, .. } => {
                if let Some(absence) = self.launcher.absence(unit) {
                    return Ok(Step::answer([Event::Answer(Answer::Absent(absence))]));
                }
                let lacks_list = known.is_none() && self.launcher.has_tests(unit);
                if !lacks_list && !self.launcher.must_look_up(unit) {
                    return Ok(Step::answer([Event::Answer(Answer::Opened)]));
                }
                self.launcher.list(unit, &self.setting)?
            }
            Request::Run {
                unit,
                tests,
                is_whole_unit,
                set_up,
                grants,
                ..
            } => {
                let batch = RunArguments {
                    unit,
                    tests,
                    is_whole_unit: *is_whole_unit,
                    is_all_there_is: *is_whole_unit
                        && self.progress.get() == Progress::NothingHasRun,
                    set_up,
                    grants,
                };
                let settled = self.launcher.settled(&batch);
                if !settled.is_empty() {
                    let finished =
                        |(position, report)| Event::finished(Some(position), report, String::new());
                    return Ok(Step::answer(Vec::from_iter(
                        settled.into_iter().map(finished),
                    )));
                }
                self.launch(&batch)?
            }
            Request::Line(_) => bail!("only a followed line can be started as such"),
            // Its process exits by itself, and takes no further request.
            Request::Leave { .. } | Request::Exit { .. } => return Ok(Step::answer([])),
        };
        self.decoder = Some(launch.decoder);
        Ok(Step {
            action: Action::Start(launch.spec.into()),
            events: launch.events,
        })
    }

    fn feed(&mut self, event: TreeEvent) -> Vec<Event> {
        let Some(decoder) = &mut self.decoder else {
            return Vec::new();
        };
        let events = decode(decoder.as_mut(), event);
        let has_ended_well = matches!(events.last(), Some(Event::Ended(RequestEnd::Exited { .. })));
        if has_ended_well && self.progress.get() == Progress::Writing {
            self.progress.set(Progress::Written);
        }
        events
    }

    fn for_console(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        match &mut self.decoder {
            Some(decoder) => decoder.for_console(bytes),
            None => bytes,
        }
    }

    fn look_around(&mut self, _tree: &dyn Fn() -> Vec<ProcessId>) -> Vec<Event> {
        self.decoder
            .as_mut()
            .map_or_else(Vec::new, |decoder| decoder.look_around())
    }

    fn position(&mut self, _member: Option<MemberId>) -> Position {
        match &mut self.decoder {
            Some(decoder) => decoder.position(),
            None => Position::new(Phase::StartUp, String::new()),
        }
    }
}
