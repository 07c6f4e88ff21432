//! The conversation with a framework: requests go in, and events come out.
//!
//! Every unit gets the same requests: `Open`, then `Run` until its tests are done. A process that
//! is still there afterwards gets `Leave` or `Exit`. The session alone knows whether a request
//! starts a process, goes to a warm one, or needs none.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Deserialize;
use shardwatch_reports::record::Phase;
use shardwatch_reports::text::Secrets;
use shardwatch_watchdog::{Capture, ProcessId, Spec, Termination, TreeEvent};

use crate::faulthandler::Dump;
use crate::files;
use crate::ids::{Subject, TestName, UnitId};
use crate::report::{Problem, Report};
use crate::ties::{Place, Pools};

/// Lasts for one process at the most.
pub trait Session {
    fn request(&mut self, request: &Request) -> Result<Step>;

    /// After `TreeEvent::Exited`, the last event is `Exited`, `Died` or `FalseStart`.
    fn feed(&mut self, event: TreeEvent) -> Vec<Event>;

    /// Whether the new process is waiting for the controller. Asking may end the wait.
    fn is_held(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Called now and then, for what no pipe would tell.
    fn look_around(&mut self) -> Vec<Event> {
        Vec::new()
    }

    /// Where the process, or one `member` of it, stands once it has hung or died.
    fn position(&mut self, member: Option<ProcessId>) -> Position;
}

#[derive(Clone, Debug)]
pub enum Request {
    /// Get ready to run the unit's tests. Unless they are `known`, list them.
    Open {
        unit: UnitId,
        known: Option<Rc<[TestName]>>,
        needs: Needs,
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
        needs: Needs,
        /// For each of the unit's claims: what it has been given, unless there is no such resource.
        grants: Vec<Option<Place>>,
    },
    /// Tear down all that the unit `next` does not share, or exit if this process cannot run it.
    Leave { next: UnitId, had_red: bool },
    /// `had_red` says whether the process has given a result that stays red, which alone excuses a
    /// failing exit status.
    Exit { had_red: bool, outlook: Outlook },
}

/// What is to follow a process's exit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outlook {
    /// Perhaps other processes.
    Open,
    /// The end of a run that is green so far.
    Green,
    /// The end of a run that is not.
    NotGreen,
}

/// What the schedule must know of a unit's tests, apart from their names.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// Only those that have any.
    pub of_tests: BTreeMap<TestName, TestTraits>,
    /// In the order of the listing: a digest of each test's parameters, or 0. A name may stand for
    /// other values in another process. Empty where that cannot be told.
    pub values: Rc<[u32]>,
    /// Its tests build on each other, so processes must not share them out.
    pub is_indivisible: bool,
    /// Each of its tests is told which test follows it in its process, so that must be known.
    pub needs_successor: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TestTraits {
    /// Those among the suite's `markers`.
    pub markers: Vec<String>,
    /// All the tests of a group run in one slot.
    pub group: Option<String>,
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

/// Tests are numbered by their position in the request.
#[derive(Debug)]
pub enum Event {
    /// The command has proved sound, so a later refusal of it is no mistake of the user's.
    Ready,
    /// A process that will serve many units has started. The time so far is no unit's.
    WarmedUp,
    /// The unit's tests.
    Listed {
        tests: Vec<TestName>,
        /// The framework's own name for the unit.
        module: Option<String>,
        traits: Traits,
    },
    /// The true tests of a unit that another process has listed.
    Corrected {
        unit: UnitId,
        tests: Vec<TestName>,
        module: Option<String>,
        traits: Traits,
    },
    /// Stands for the tests that the suite itself leaves out of the whole lane.
    Deselected(String),
    /// This process cannot open the unit, and the next one can.
    Declined,
    /// A check of the whole lane cannot be applied to this shard.
    UncheckedGate(String),
    /// The framework has found tests in these, which are not among the lane's units.
    Strays(Vec<UnitId>),
    /// The suite wants its units in this order, and this one has not been opened.
    Reordered(Vec<UnitId>),
    /// The unit's tests can now be asked for.
    Opened,
    Absent(Absence),
    /// The unit cannot be opened without this need, which is banned.
    Banned(String),
    /// This process does not have the tests that it was asked to run.
    NotFound,
    Started(usize),
    /// The suite's own limit from now on. `None` restores the lane's.
    Limit(Option<SuiteLimit>),
    /// These needs gave no trouble this time.
    Met(Vec<String>),
    /// The time without progress starts afresh, as when the framework runs the test again.
    Progress,
    /// This process has tests that the unit's first listing had not.
    Unplanned {
        tests: Vec<TestName>,
        traits: Traits,
    },
    /// The running test sets up something that the tests of other units share.
    SharedSetUp,
    /// The process has broken off its stuck test, and is tearing down.
    Interrupted,
    /// The suite wants no further test after this many red ones, in the run or in each unit.
    MostFailures {
        count: usize,
        is_per_unit: bool,
    },
    /// These are what the run has from now on.
    Pools(Pools),
    /// No further test is to start, for this reason: in the run, or in the unit.
    Halt {
        reason: String,
        is_per_unit: bool,
    },
    /// What the framework has to say about the whole run, for the console.
    Said(String),
    /// The running test has had a failure, and has yet to tear down.
    Failing {
        problem: Problem,
        output: String,
    },
    /// With no `test`, it is about what lies outside the unit's tests.
    Finished {
        test: Option<usize>,
        report: Report,
        output: String,
    },
    /// Output that belongs to no test.
    Log(String),
    /// Something that the user asked for has no effect.
    Note(String),
    /// A process below the command, which runs tests beside others, has something to tell.
    Member(ProcessId, MemberChange),
    /// The framework is missing or refuses its arguments, so no process can do better.
    Rejected(String),
    /// No result of this run is to be believed, for this reason.
    Invalid(String),

    /// The request has been served, and the process lives. If it `is_spent`, it can only exit.
    Served {
        is_spent: bool,
    },
    /// The request has been served, and the process has exited as the framework does.
    Exited {
        is_clean: bool,
    },
    /// The process has ended in a way that its events do not explain.
    Died(Termination),
    /// The process never got to its tests, for a reason that is none of their doing and may pass.
    FalseStart(String),
    /// The process has shown that the request must be served in another way, which the next one
    /// will do.
    StartOver,
    /// The process has run its tests where they could not be followed, and has ended so. The next
    /// ones will run them one by one.
    Unfollowed {
        termination: Termination,
        output: String,
    },
    /// The process broke the protocol, in this way.
    Garbled(String),
}

/// A time limit that the suite itself sets.
#[derive(Clone, Copy, Debug)]
pub struct SuiteLimit {
    /// `None` if the suite wants no limit.
    pub after: Option<Duration>,
    /// What a report calls it.
    pub name: &'static str,
    /// It is this test's own, and not a default for all.
    pub is_own: bool,
}

impl SuiteLimit {
    const MOST_SECONDS: f64 = 1e9;

    /// 0 `seconds` means no limit.
    pub(crate) fn new(seconds: f64, name: &'static str, is_own: bool) -> Self {
        let is_a_limit = seconds > 0.0 && seconds < Self::MOST_SECONDS;
        Self {
            after: is_a_limit.then(|| Duration::from_secs_f64(seconds)),
            name,
            is_own,
        }
    }
}

#[derive(Debug)]
pub enum MemberChange {
    /// It is in no unit.
    Between,
    Collecting(UnitId),
    Testing(UnitId, TestName),
    /// Its test has a time limit of its own.
    Limit(Duration),
    /// It has ended outside any unit.
    Gone,
    /// It has ended in a unit.
    Died(Termination),
}

/// Why a planned unit has nothing to run.
#[derive(Debug)]
pub enum Absence {
    /// The user's own settings leave it out.
    LeftOut(String),
    /// It should have run, and so is `not-run`.
    Missing(String),
}

impl Absence {
    /// Checks that the unit's file is still there.
    pub(crate) fn of_file(root: &Utf8Path, unit: &UnitId) -> Option<Self> {
        let path = files::on_disk(root, unit.path().as_str());
        let error = path.metadata().err()?;
        Some(Self::Missing(match error.kind() {
            std::io::ErrorKind::NotFound if path.is_symlink() => "it is a link to nothing".into(),
            std::io::ErrorKind::NotFound => "its file has gone since the lane was planned".into(),
            _ => format!("its file cannot be reached: {error}"),
        }))
    }
}

/// Something that tests depend on and that can hang or crash again and again, such as a fixture.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Need {
    /// As a person would name it.
    pub what: String,
    /// It stands for many narrower needs, so it is given up on later.
    #[serde(default)]
    pub wide: bool,
}

/// What the schedule knows of needs that have given trouble.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// A test that has one of these must not be tried. The latest is last.
    pub banned: Vec<String>,
    /// Whether to say which needs were met.
    pub watch: bool,
}

/// Where a process was when it hung or died.
pub struct Position {
    pub phase: Phase,
    /// What the test had reported so far.
    pub report: Report,
    pub output: String,
    /// What was being started or set up, narrowest first.
    pub needs: Vec<Need>,
    pub dump: Option<Dump>,
    /// The unit that it was loading, if that need not be the one that was asked for. Later
    /// processes leave that unit alone.
    pub culprit: Option<UnitId>,
    /// It was at work that the request does not need, and that the next process will not do.
    pub is_beyond_request: bool,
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
            needs: Vec::new(),
            dump: None,
            culprit: None,
            is_beyond_request: false,
            on_ranks: None,
            rank_dumps: Vec::new(),
        }
    }
}

/// Where and as whom a session's process runs.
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

/// The event for a process that has ended without its framework's leave.
pub(crate) fn unexplained_end(termination: Termination, lost_its_files: bool) -> Event {
    match termination {
        Termination::NoRoom(reason) => Event::FalseStart(reason),
        _ if lost_its_files => {
            Event::FalseStart("its temporary files were removed as it started".into())
        }
        termination => Event::Died(termination),
    }
}
