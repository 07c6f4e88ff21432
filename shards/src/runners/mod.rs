//! Test frameworks. A runner builds commands, and turns what a process emits into typed events.

mod arguments;
pub(crate) mod cargo;
mod command;
pub(crate) mod faulthandler;
mod gtest;
mod listing;
pub(crate) mod pytest;
mod report;
mod tracebacks;

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
pub(crate) use report::{Cause, Problem, Report, Status};
use shardwatch_reports::record::{Note, Phase, unit_path};

use crate::Host;
use crate::config::{Lane, RunnerKind};
use crate::selection::Pick;
use crate::stop::Stop;
use crate::watchdog::{Capture, Channel, CommandLine, Exit};

/// A test's name within its unit. A unit that is its own single test has none.
pub(crate) type Name = Option<Rc<str>>;

pub(crate) trait Runner {
    /// Starts a process for `request`.
    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch>;

    /// Whether a process serves many requests, one test at a time. Otherwise it serves one and
    /// exits.
    fn is_resident(&self) -> bool {
        false
    }

    /// Whether a test that fails makes its process exit with a failing status, whatever we tell it.
    fn failure_sets_exit_status(&self) -> bool {
        true
    }

    /// Otherwise the unit is one test, and is never collected.
    fn has_tests(&self, _unit: &str) -> bool {
        true
    }

    /// Why there is nothing to run in the unit, if that is known without starting a process.
    fn absence(&self, _unit: &str) -> Option<Absence> {
        None
    }

    /// What a process needs in order to start on `unit`.
    fn start_up_needs(&self, _unit: &str) -> Vec<Need> {
        Vec::new()
    }
}

/// Why a planned unit has nothing to run.
#[derive(Debug)]
pub(crate) enum Absence {
    /// The user's own settings leave it out.
    LeftOut(String),
    /// It should have run, and so is `not-run`.
    Missing(String),
}

impl Absence {
    /// Checks that the unit's file is still there.
    fn of_file(root: &Path, unit: &str) -> Option<Self> {
        let path = root.join(unit_path(unit));
        let error = path.metadata().err()?;
        Some(Self::Missing(match error.kind() {
            ErrorKind::NotFound if path.is_symlink() => "it is a link to nothing".into(),
            ErrorKind::NotFound => "its file has gone since the lane was planned".into(),
            _ => format!("its file cannot be reached: {error}"),
        }))
    }
}

/// Follows one process.
pub(crate) trait Decoder {
    /// Hands a resident process its next request.
    fn send(&mut self, _request: &Request<'_>) -> Result<()> {
        Ok(())
    }

    /// The error says how the process broke the protocol.
    fn feed(&mut self, output: &[u8], messages: &[u8], events: &mut Events) -> Result<(), String>;

    /// How the tests' own process ended, given the `exit` of the command, which may be a wrapper.
    fn true_exit(&self, exit: Exit) -> Exit {
        exit
    }

    /// Whether the process has ended without a word, and the files that it needed in order to start
    /// are gone.
    fn lost_its_files(&self) -> bool {
        false
    }

    /// Adds `Done` if this exit is the ordinary end of the request.
    fn exited(&mut self, exit: &Exit, events: &mut Events);

    /// Where the process stands, once it has hung or died.
    fn position(&mut self) -> Position;
}

pub(crate) enum Request<'a> {
    Collect {
        unit: &'a str,
        needs: &'a Needs,
    },
    /// `next` is the index of the test that will probably follow.
    Run {
        unit: &'a str,
        tests: &'a [Target],
        next: Option<usize>,
        needs: &'a Needs,
    },
    /// Tear down all that the unit `next` does not share.
    Leave {
        next: &'a str,
    },
    /// `red` says whether the process has had a red result, which alone excuses a failing exit status.
    Exit {
        red: bool,
    },
}

pub(crate) struct Target {
    pub name: Name,
    /// Its position in what this process collected.
    pub index: usize,
}

/// Something that tests depend on and that can hang or crash again and again, such as a fixture.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
pub(crate) struct Need {
    /// As a person would name it.
    pub what: String,
    /// It stands for many narrower needs, so it is given up on later.
    #[serde(default)]
    pub wide: bool,
}

/// What the scheduler knows of needs that have given trouble.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub(crate) struct Needs {
    /// A test that has one of these must not be tried.
    pub banned: Vec<String>,
    /// Whether to say which needs were met.
    pub watch: bool,
}

/// Where and as whom a process runs.
pub(crate) struct Seat<'a> {
    pub slot: usize,
    pub slots: usize,
    /// A private folder for the run.
    pub scratch: &'a Path,
    /// The lane's variables, and those of the slot and its device.
    pub env: Vec<(String, String)>,
    pub watched: Rc<[regex::bytes::Regex]>,
}

impl Seat<'_> {
    fn command(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
        folder: &Path,
    ) -> CommandLine {
        CommandLine {
            env: self.env.clone(),
            ..CommandLine::new(words, folder)
        }
    }

    fn capture(&self) -> Capture {
        Capture::new(self.watched.clone())
    }

    /// A folder for one process, removed when it is dropped.
    fn folder(&self) -> Result<tempfile::TempDir> {
        anyhow::Context::context(
            tempfile::tempdir_in(self.scratch),
            "cannot make a temporary folder",
        )
    }
}

pub(crate) struct Launch {
    pub command: CommandLine,
    pub channel: Channel,
    pub decoder: Box<dyn Decoder>,
    /// What is known before the process says anything.
    pub events: Events,
}

pub(crate) type Events = VecDeque<Event>;

/// Tests are numbered by their position in the request.
#[derive(Debug)]
pub(crate) enum Event {
    /// Start-up is over.
    Ready,
    Collected {
        tests: Vec<String>,
        module: Option<String>,
    },
    Absent(Absence),
    /// Something that the user asked for has no effect.
    Note(String),
    Started(usize),
    /// The suite's own limit, from now: the test's if `own`, or else a default. `None` restores the
    /// lane's.
    Limit {
        limit: Option<Duration>,
        own: bool,
    },
    /// These needs gave no trouble this time.
    Met(Vec<String>),
    /// A rerun plugin starts the test again.
    Progress,
    /// The running test has had a failure, and has yet to tear down.
    Failing {
        problem: Problem,
        output: String,
    },
    /// With no `test`, it is about the unit.
    Finished {
        test: Option<usize>,
        report: Report,
        output: String,
    },
    /// Output that belongs to no test.
    Log(String),
    /// The request has been served. With `last`, the process will serve no other.
    Done {
        last: bool,
    },
    /// The framework is missing or refuses its arguments, so no process can do better.
    Rejected(String),
}

pub(crate) struct Position {
    pub phase: Phase,
    /// What the test had reported so far.
    pub report: Report,
    pub output: String,
    /// What was being started or set up, narrowest first.
    pub needs: Vec<Need>,
    pub dump: Option<faulthandler::Dump>,
}

impl Position {
    fn new(phase: Phase, output: String) -> Self {
        Self {
            phase,
            report: Report::default(),
            output,
            needs: Vec::new(),
            dump: None,
        }
    }
}

/// A runner, or why the tests cannot be started.
pub(crate) enum Prepared {
    Runner {
        runner: Box<dyn Runner>,
        notes: Vec<Note>,
    },
    BuildFailed {
        hung: bool,
        message: String,
        output: String,
    },
    Stopped,
}

/// Does what must be done once before any of `picks` runs. `arguments` are passed on to the
/// framework.
pub(crate) async fn prepare(
    host: &Host,
    lane: &Lane,
    picks: &[Pick],
    arguments: &[String],
    stop: &Stop,
) -> Result<Prepared> {
    let mut notes = Vec::new();
    let runner: Box<dyn Runner> = match lane.runner {
        RunnerKind::Pytest => Box::new(pytest::Pytest::new(lane, picks, arguments)?),
        RunnerKind::Cargo => return cargo::build(host, lane, picks, arguments, stop).await,
        RunnerKind::Gtest => Box::new(gtest::Gtest::new(lane, arguments, &mut notes)?),
        RunnerKind::Command => Box::new(command::Command::new(lane, arguments)),
    };
    Ok(Prepared::Runner { runner, notes })
}

/// The units of the files that a lane's patterns match.
pub(crate) async fn units_among(
    host: &Host,
    lane: &Lane,
    files: Vec<String>,
    notes: &mut Vec<Note>,
) -> Result<Vec<String>> {
    match lane.runner {
        RunnerKind::Cargo => cargo::targets_among(host, lane, files, notes).await,
        _ => Ok(files),
    }
}

/// What chooses tests among `arguments`, the lane's command and the environment, as sorted phrases.
pub(crate) fn selecting_arguments(lane: &Lane, arguments: &[String]) -> Vec<String> {
    let command = CommandLine {
        env: lane.env.clone(),
        ..CommandLine::new(&lane.command, &lane.root)
    };
    match lane.runner {
        RunnerKind::Pytest => pytest::selecting_arguments(&command, arguments),
        RunnerKind::Cargo => cargo::selecting_arguments(lane, arguments),
        RunnerKind::Gtest => gtest::selecting_arguments(&command, arguments),
        RunnerKind::Command => arguments::Options::UNKNOWN.selection(arguments),
    }
}

/// A unit as an argument that no program takes for an option.
fn as_argument(unit: &str) -> String {
    if unit.starts_with(['-', '@']) {
        format!("./{unit}")
    } else {
        unit.into()
    }
}
