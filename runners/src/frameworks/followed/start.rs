//! How a followed line is started, and who is to watch it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Value, json};
use shardwatch_watchdog::Spec;

use crate::api::{HarnessId, Listing, Preparation, Scope, Suite, Treatment, WorkerSetting};
use crate::command_line::line::LineKind;
use crate::frameworks::cargo::follow::{NextestWatcher, Project};
use crate::frameworks::ctest::follow::CTestWatcher;
use crate::frameworks::pytest::setup::named::Named;
use crate::frameworks::pytest::setup::plugin;
use crate::support::watching::{KeptFiles, Steering, Watcher};

/// ctest or nextest gives each test one of these variables.
const JOB_MARKS: [&str; 3] = [
    "CTEST_INTERACTIVE_DEBUG_MODE",
    "DASHBOARD_TEST_FROM_CTEST",
    "NEXTEST_RUN_ID",
];

pub(super) enum Start {
    Steered(Steered),
    AsTyped(Box<AsTyped>),
}

/// A line that is ctest or nextest.
pub(super) struct Steered {
    steering: Box<dyn Steering>,
    starts: Cell<usize>,
    _kept: KeptFiles,
}

/// Any line that is started only once.
pub(super) struct AsTyped {
    suite: Suite,
    words: Vec<String>,
    /// For `member.py`.
    pub settings: Value,
    /// There is none if the line is known to be a Python harness and nothing else.
    pub script: Option<Script>,
}

/// What is needed to follow a ctest or nextest within a line.
pub(super) struct Script {
    pub suite: Suite,
    pub scope: Scope,
    pub cargo_project: Rc<Project>,
    /// Those of its harnesses that lack the results of some round.
    pub partial_junits: RefCell<Vec<Utf8PathBuf>>,
}

/// Tells the observer how to know a Python that is a part of one of their tests. A variable that the
/// line has already says nothing.
fn with_job_marks(spec: Spec) -> Spec {
    let is_new = |name: &&str| spec.lookup(name).is_none();
    let marks: Vec<_> = JOB_MARKS.into_iter().filter(is_new).collect();
    spec.env("SHARDWATCH_JOB_MARKS", marks.join(" "))
}

impl Start {
    pub(super) fn steered(steering: Box<dyn Steering>, kept: KeptFiles) -> Self {
        Self::Steered(Steered {
            steering,
            starts: Cell::new(0),
            _kept: kept,
        })
    }

    pub(super) async fn as_typed(preparation: Preparation<'_>) -> Result<Self> {
        let Preparation {
            host, suite, scope, ..
        } = preparation;
        let mut words = suite.command.clone();
        let mut named = None;
        let mut script = None;
        let bases = plugin::bases(suite);
        match &suite.line {
            Some(line) if matches!(line.kind, LineKind::Harness { .. }) => {}
            Some(_) => {
                script = Some(Script {
                    suite: suite.clone(),
                    scope,
                    cargo_project: Project::around_script(host, suite).await.into(),
                    partial_junits: RefCell::default(),
                })
            }
            None => {
                named = Some(Named::among(
                    preparation.lane_units,
                    preparation.units,
                    suite,
                )?);
                words = [&plugin::pytest_command(suite), preparation.arguments].concat();
                // In a lane, one file's failed import keeps no other from running.
                words.push("--continue-on-collection-errors".into());
                words.extend(bases.iter().map(|base| plugin::path_argument(suite, base)));
            }
        }
        let has_own_data = suite.line.is_none() || scope == Scope::Shard;
        let settings = json!({
            "root": suite.root,
            "scope": scope,
            "data_name": if has_own_data { preparation.data_name } else { "" },
            "markers": suite.markers,
            "judges_output_of_passes": suite.judges_output_of_passes,
            "settling": suite.settling(),
            "keeps_tests_together": suite.keeps_tests_together,
            "named": named,
            "bases": bases,
        });
        Ok(Self::AsTyped(Box::new(AsTyped {
            suite: suite.clone(),
            words,
            settings,
            script,
        })))
    }

    pub(super) fn plan(&self) -> Option<Listing> {
        match self {
            Self::Steered(line) => Some(line.steering.plan()),
            Self::AsTyped(_) => None,
        }
    }

    pub(super) fn partial_junits(&self) -> Vec<Utf8PathBuf> {
        match self {
            Self::Steered(line) => {
                let junit = line.steering.junit().filter(|_| line.starts.get() > 1);
                Vec::from_iter(junit.map(Utf8Path::to_owned))
            }
            Self::AsTyped(line) => {
                let junits = line.script.iter().map(|own| own.partial_junits.take());
                junits.flatten().collect()
            }
        }
    }

    /// Those that hear the line's output.
    pub(super) fn watchers(&self, setting: &WorkerSetting) -> Vec<Box<dyn Watcher>> {
        let line = match self {
            Self::Steered(line) => {
                return vec![line.steering.watcher(HarnessId::steered(), setting)];
            }
            Self::AsTyped(line) => line,
        };
        let Some(script) = &line.script else {
            return Vec::new();
        };
        let project = script.cargo_project.clone();
        vec![
            Box::new(CTestWatcher::unsteered(setting.capture())),
            Box::new(NextestWatcher::new(project, None, setting.capture())),
        ]
    }
}

impl Steered {
    pub(super) fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec> {
        self.starts.set(self.starts.get() + 1);
        self.steering.spec(treatments, setting)
    }
}

impl AsTyped {
    pub(super) fn spec(&self, setting: &WorkerSetting) -> Spec {
        let spec = setting.spec(&self.words, self.suite.working_folder());
        match &self.script {
            Some(script) => with_job_marks(script.cargo_project.reveal(spec, false)),
            None => spec,
        }
    }
}
