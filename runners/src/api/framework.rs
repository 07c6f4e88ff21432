//! What each test framework offers: before a run as a `Framework`, and during one as a `Runner`.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use futures_util::future::LocalBoxFuture;
use serde::Serialize;
use shardwatch_reports::record::{Note, NoteKind};
use shardwatch_watchdog::{Host, Stop};

use super::controller::Controller;
use super::inquiry::Inquiry;
use super::line::Listing;
use super::session::{Session, WorkerSetting};
use super::suite::{Isolation, Suite};
use crate::command_line::line::{Line, LineKind};
use crate::model::{Dependencies, Pools, UnitId};

pub trait Framework: Sync {
    /// The value of `runner` in a configuration.
    fn name(&self) -> &'static str;

    /// What is wrong with the suite's settings for this framework, if anything.
    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        suite.mistake_for_files()
    }

    /// Whether a unit can have several tests, which `split-files` could share out.
    fn has_divisible_units(&self) -> bool {
        true
    }

    /// Whether the folder looks like a project of this framework's.
    fn is_project(&self, _folder: &Utf8Path) -> bool {
        false
    }

    /// Whether a project of any kind may have tests of this framework's. Otherwise `detect` is not
    /// called.
    fn may_have_tests_in(&self, folder: &Utf8Path) -> bool {
        self.is_project(folder)
    }

    /// Works out what a plain run of the framework would test in the folder of `suite`, which has
    /// only defaults. `has_rival` says that the folder is another framework's project too.
    fn detect(&self, _inquiry: &Inquiry<'_>, _has_rival: bool) -> Result<Option<Detected>> {
        Ok(None)
    }

    /// What the framework's own settings say of the keys that a configured lane may leave out.
    fn lane_defaults(&self, _inquiry: &Inquiry<'_>) -> Result<LaneDefaults> {
        Ok(LaneDefaults::default())
    }

    /// Whether it starts a line as typed, so that the tests are not ours to schedule.
    fn is_followed(&self) -> bool {
        false
    }

    /// Whether a line can be followed. `None` if it is another framework's, or if this one's lines
    /// are always read into lanes.
    fn following(&self, _inquiry: &Inquiry<'_>, _line: &Line) -> Result<Option<Following>> {
        Ok(None)
    }

    /// Works out the settings that a line amounts to, if it is this framework's.
    fn read_line(&self, inquiry: &Inquiry<'_>, line: Line) -> Result<Option<Reading>>;

    /// Whether the keys `xdist` and `collect` mean anything to it.
    fn has_warm_workers(&self) -> bool {
        false
    }

    /// Whether, in a lane too, its processes print for people what they do without us.
    fn has_own_console(&self) -> bool {
        false
    }

    /// Whether, under a launcher, it follows each rank.
    fn follows_ranks(&self) -> bool {
        false
    }

    /// Whether its units are files. Otherwise they are names, which only `units` can find.
    fn has_files(&self) -> bool {
        true
    }

    /// Says so if all the suite's tests are one unit.
    fn only_unit(&self, _suite: &Suite) -> Option<OnlyUnit> {
        None
    }

    /// The units of the `files` that the suite's patterns match.
    fn units(
        &self,
        _inquiry: &Inquiry<'_>,
        files: Vec<UnitId>,
        _notes: &mut Vec<Note>,
    ) -> Result<Vec<UnitId>> {
        Ok(files)
    }

    /// What chooses tests among `arguments`, the suite's command and the environment, as phrases
    /// that are equal if the choice is.
    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String>;

    /// Does what must be done once before any unit runs, such as a build.
    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>>;
}

/// What becomes of a unit that is a whole suite.
#[derive(Clone, Copy, PartialEq)]
pub enum OnlyUnit {
    /// Workers and shards each take some of its tests.
    SharedOut,
    KeptTogether,
}

pub enum Following {
    Possible(LineKind),
    /// The line needs a scheduler, for this reason.
    Impossible(&'static str),
}

/// The settings of a lane that was worked out from a project.
pub struct Detected {
    pub command: Option<Vec<String>>,
    pub include: Vec<String>,
    pub exclude: Option<Vec<String>>,
}

impl Detected {
    pub(crate) fn new(command: Vec<String>, include: Vec<String>) -> Self {
        Self {
            command: Some(command),
            include,
            exclude: None,
        }
    }
}

#[derive(Default)]
pub struct LaneDefaults {
    /// These two are for a lane that has no `include`.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub jobs: Option<usize>,
    pub retries: Option<usize>,
    pub test_timeout: Option<Duration>,
}

/// The settings that a line amounts to.
pub struct Reading {
    pub detected: Detected,
    /// `None` if it is one plain process.
    pub workers: Option<Workers>,
    pub isolation: Option<Isolation>,
    pub retries: Option<usize>,
    pub line: Line,
}

impl Reading {
    /// For a line that runs one test at a time, and could share its units out among more jobs.
    pub(crate) fn serial(detected: Detected, line: Line) -> Self {
        let workers = Workers {
            count: 1,
            is_automatic: false,
            share_files: true,
        };
        Self {
            detected,
            workers: Some(workers),
            isolation: None,
            retries: None,
            line,
        }
    }
}

pub struct Workers {
    pub count: usize,
    /// The count comes from this machine's cores.
    pub is_automatic: bool,
    pub share_files: bool,
}

/// What a run is about to do.
#[derive(Clone, Copy)]
pub struct Preparation<'a> {
    pub host: &'a Host,
    pub suite: &'a Suite,
    pub units: &'a [Wanted],
    /// Every unit of the lane, be it in this run or not.
    pub lane_units: &'a [UnitId],
    pub scope: Scope,
    /// From our command line, for the framework.
    pub arguments: &'a [String],
    /// For data that a run leaves in the project: 8 hexadecimal digits for its commit, and 8 that
    /// are the same only for a run that is to replace it.
    pub data_name: &'a str,
    pub stop: &'a Stop,
}

/// How much of the lane a run stands for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Whole,
    /// One shard of several.
    Shard,
    /// What was typed.
    Selection,
    /// What an earlier run has left to do.
    #[serde(rename = "selection")]
    Rerun,
    /// A bisection's trial, which must leave the suite's own reports alone.
    Trial,
}

/// A unit that is to run.
pub struct Wanted {
    pub unit: UnitId,
    /// It was asked for by its own name, and not as part of a folder or of the lane.
    pub is_named: bool,
    /// Only some of its tests were asked for.
    pub is_narrowed: bool,
    /// The tests, classes or functions that were asked for by name.
    pub names: Vec<String>,
}

impl Prepared {
    /// `notes` are about options that have no effect.
    pub(crate) fn with_notes(runner: impl Runner + 'static, notes: Vec<String>) -> Self {
        let notes = notes
            .into_iter()
            .map(|text| Note::new(NoteKind::Option, text))
            .collect();
        Self::Runner {
            runner: Box::new(runner),
            notes,
        }
    }
}

/// A runner, or why the tests cannot be started.
pub enum Prepared {
    Runner {
        runner: Box<dyn Runner>,
        notes: Vec<Note>,
    },
    BuildFailed {
        hung: bool,
        message: String,
        /// All that the build printed, and the part of that from the first error on.
        output: String,
        errors: String,
    },
    Stopped,
}

pub trait Runner {
    /// A session that has no process yet.
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_>;

    /// Whether the unit has a list of tests. Otherwise it is one test itself.
    fn has_tests(&self, _unit: &UnitId) -> bool {
        true
    }

    fn request_size(&self) -> RequestSize;

    /// For any unit of the lane, be it in this run or not.
    fn dependencies(&self, _unit: &UnitId) -> Option<Rc<Dependencies>> {
        None
    }

    /// What the units' claims are served from, if the suite says so.
    fn pools(&self) -> Option<Pools> {
        None
    }

    fn controller(&self) -> Option<&dyn Controller> {
        None
    }

    /// The tests of a line that is steered: one that can be started for any part of them.
    fn plan(&self) -> Option<Listing> {
        None
    }

    /// The harnesses that a script has been seen to start, each as a line that can be steered.
    fn lines_within(&self) -> Vec<Line> {
        Vec::new()
    }

    /// The line's own JUnit files that lack results, since their harness was started again.
    fn partial_junits(&self) -> Vec<Utf8PathBuf> {
        Vec::new()
    }

    /// After the last test: whether `Line::junit` is whole as the framework has left it.
    fn has_written_lines_junit(&self) -> bool {
        false
    }

    /// After the last test: why what has run does not allow a green verdict, if it does not.
    fn why_too_little_ran(&self) -> Option<String> {
        None
    }

    /// Whether a test that fails makes its process exit with a failing status, whatever we tell it.
    fn failure_sets_exit_status(&self) -> bool {
        true
    }
}

/// How much one request to run tests may hold.
#[derive(Clone, Copy)]
pub struct RequestSize {
    pub tests: usize,
    /// The room for their names, of which each takes its length and `bytes_per_name` more.
    pub bytes: usize,
    pub bytes_per_name: usize,
}

impl RequestSize {
    pub const ONE_TEST: Self = Self {
        tests: 1,
        bytes: usize::MAX,
        bytes_per_name: 0,
    };

    /// A command line may hold no more than 128 KiB on some systems, and 8 KiB on Windows behind a batch file. Each
    /// word also takes a pointer and a NUL, or quotation marks.
    pub const COMMAND_LINE: Self = Self {
        tests: usize::MAX,
        bytes: if cfg!(windows) { 6 << 10 } else { 64 << 10 },
        bytes_per_name: 9,
    };
}
