//! The conversation with a framework: requests go in, and events come out.
//!
//! Every unit gets the same requests: `Open`, then `Run` until its tests are done. A process that
//! is still there afterwards gets `Leave` or `Exit`. The session alone knows whether a request
//! starts a process, goes to a warm one, or needs none.

use std::rc::Rc;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::record::Phase;
use shardwatch_reports::text::Secrets;
use shardwatch_watchdog::{Branch, Capture, ProcessId, Spec, TreeEvent};

use super::event::Event;
use super::line::{Directive, JobId, MemberId, Treatment};
use crate::model::{Place, Report, SetUpAdvice, SetUpStep, Subject, TestName, UnitId};
use crate::output::faulthandler::Dump;

/// Lasts for one process at the most.
pub trait Session {
    fn request(&mut self, request: &Request) -> Result<Step>;

    /// After `TreeEvent::Exited`, the last event is `Exited`, `Died` or `FalseStart`.
    fn feed(&mut self, event: TreeEvent) -> Vec<Event>;

    /// What a person is to see of this output, which has just been fed. That is without anything
    /// that only we have asked for.
    fn for_console(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        bytes
    }

    /// A command that is worth starting before the first request. If the session then uses its
    /// process, the action of that request is `Continue`.
    fn start_ahead(&mut self) -> Result<Option<Spec>> {
        Ok(None)
    }

    /// Whether the new process is waiting for the controller. Asking may end the wait.
    fn awaits_controller(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Answers a question of one of a followed line's members. Says whether any was waiting for it.
    fn direct(&mut self, _member: MemberId, _directive: Directive) -> Result<bool> {
        Ok(false)
    }

    /// Called now and then, for what no pipe would tell. `tree` gives the tree's processes.
    fn look_around(&mut self, _tree: &dyn Fn() -> Vec<ProcessId>) -> Vec<Event> {
        Vec::new()
    }

    /// The processes of a job, if they have been found.
    fn processes_of(&self, _job: JobId) -> Option<Branch> {
        None
    }

    /// The process that has started a job, unless that is a member.
    fn harness_of(&self, _job: JobId) -> Option<ProcessId> {
        None
    }

    /// Where the process, or one `member` of it, stands once it has hung or died.
    fn position(&mut self, member: Option<MemberId>) -> Position;
}

#[derive(Clone, Debug)]
pub enum Request {
    /// The only request to a followed line. A steered one is told what to do with each test of its
    /// plan.
    Line(Vec<Treatment>),
    /// Get ready to run the unit's tests. Unless they are `known`, list them.
    Open {
        unit: UnitId,
        known: Option<Rc<[TestName]>>,
        set_up: SetUpAdvice,
    },
    /// `next` is the test that will probably follow these.
    Run {
        unit: UnitId,
        tests: Vec<Subject>,
        /// They are all that the unit has listed.
        is_whole_unit: bool,
        next: Option<Subject>,
        /// With no `next`, for a unit that `needs_successor`: the unit that this process gets next.
        next_unit: Option<UnitId>,
        set_up: SetUpAdvice,
        /// For each of the unit's claims: what it has been given, unless there is no such resource.
        grants: Vec<Option<Place>>,
    },
    /// Tear down all that the unit `next` does not share, or exit if this process cannot run it.
    Leave { next: UnitId, had_red: bool },
    /// `had_red` says whether the process has given a result that stays red, which alone excuses a
    /// failing exit status.
    Exit {
        had_red: bool,
        run_status: RunStatusAtExit,
    },
}

/// How the run stands when a process is asked to exit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunStatusAtExit {
    /// Other processes may follow.
    Unfinished,
    /// The end of a run that is green so far.
    Green,
    /// The end of a run that is not.
    NotGreen,
}

/// What a session does about a request.
pub struct Step {
    pub action: Action,
    /// What is known before the process says anything.
    pub events: Vec<Event>,
}

pub enum Action {
    Start(Box<Spec>),
    /// The process that is running has been given the request.
    Continue,
    /// No process is needed, and the events are the whole answer.
    None,
}

impl Step {
    pub(crate) fn answer(events: impl Into<Vec<Event>>) -> Self {
        Self {
            action: Action::None,
            events: events.into(),
        }
    }
}

/// Where a process was when it hung or died.
pub struct Position {
    pub phase: Phase,
    /// What the test had reported so far.
    pub report: Report,
    pub output: String,
    /// What was being started or set up, narrowest first.
    pub steps: Vec<SetUpStep>,
    pub dump: Option<Dump>,
    /// The unit that it was loading, if that need not be the one that was asked for. Later
    /// processes leave that unit alone.
    pub culprit: Option<UnitId>,
    /// It was at work that the request does not need, and that the next process will not do.
    pub is_beyond_request: bool,
    /// The trouble may be that of any test of the request that has no result. The one that was taken
    /// to be running will next run alone.
    pub is_a_guess: bool,
    /// Under a launcher, as in `on rank 0 (rank 1 had finished)`. All else is then about that rank.
    pub on_ranks: Option<String>,
    /// Each rank's number, and where its Python stacks are.
    pub rank_dumps: Vec<(usize, Dump)>,
}

impl Position {
    pub fn new(phase: Phase, output: String) -> Self {
        Self {
            phase,
            report: Report::default(),
            output,
            steps: Vec::new(),
            dump: None,
            culprit: None,
            is_beyond_request: false,
            is_a_guess: false,
            on_ranks: None,
            rank_dumps: Vec::new(),
        }
    }
}

/// Where and as whom a session's process runs.
#[derive(Clone)]
pub struct WorkerSetting {
    /// The number of its slot, and how many slots there are.
    pub slot: usize,
    pub slots: usize,
    /// A private folder for the run.
    pub scratch: Utf8PathBuf,
    /// The lane's variables.
    pub env: Vec<(String, String)>,
    /// Those of this process alone: of its slot, its device and its overrides.
    pub own_env: Vec<(String, String)>,
    /// What must be noticed in a test's output even if it is too long to keep.
    pub watched: Rc<[regex::bytes::Regex]>,
    pub secrets: Secrets,
}

impl WorkerSetting {
    pub(crate) fn spec(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
        folder: &Utf8Path,
    ) -> Spec {
        Spec::new(words, folder).envs(&self.env).envs(&self.own_env)
    }

    pub(crate) fn capture(&self) -> Capture {
        Capture::new(self.watched.clone())
    }

    pub(crate) fn folder(&self) -> Result<ProcessFolder> {
        let folder =
            tempfile::tempdir_in(&self.scratch).context("cannot make a temporary folder")?;
        Ok(ProcessFolder {
            path: folder.path().to_owned().try_into()?,
            _remover: folder,
        })
    }
}

/// A folder for one process's files, removed when it is dropped.
pub(crate) struct ProcessFolder {
    pub path: Utf8PathBuf,
    _remover: tempfile::TempDir,
}

impl ProcessFolder {
    pub(crate) fn file(&self, name: &str) -> Utf8PathBuf {
        self.path.join(name)
    }
}
