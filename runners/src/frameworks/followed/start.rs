//! How a followed line is started, and who is to watch it.

use std::cell::Cell;
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8Path;
use serde_json::{Value, json};
use shardwatch_watchdog::Spec;

use super::python::Pythons;
use crate::api::{Listing, Preparation, Scope, Suite, Treatment, WorkerSetting};
use crate::command_line::line::LineKind;
use crate::frameworks::cargo::follow::{NextestWatcher, Project};
use crate::frameworks::ctest::follow::CTestWatcher;
use crate::frameworks::pytest::setup::named::Named;
use crate::frameworks::pytest::setup::plugin;
use crate::support::watching::{Steering, Watcher};

/// ctest or nextest gives each test one of these variables.
const JOB_MARKS: [&str; 3] = [
    "CTEST_INTERACTIVE_DEBUG_MODE",
    "DASHBOARD_TEST_FROM_CTEST",
    "NEXTEST_RUN_ID",
];

pub(super) enum Start {
    /// The line is ctest or nextest, and has been started so many times.
    Steered(Box<dyn Steering>, Cell<usize>),
    AsTyped(Box<AsTyped>),
}

/// Any line that is started only once.
pub(super) struct AsTyped {
    suite: Suite,
    words: Vec<String>,
    /// For `member.py`.
    settings: Value,
    /// There is none if the line is known to be a Python harness and nothing else.
    cargo_project: Option<Rc<Project>>,
}

/// Tells the observer how to know a Python that is a part of one of their tests. A variable that the
/// line has already says nothing.
fn with_job_marks(spec: Spec) -> Spec {
    let is_new = |name: &&str| spec.lookup(name).is_none();
    let marks: Vec<_> = JOB_MARKS.into_iter().filter(is_new).collect();
    spec.env("SHARDWATCH_JOB_MARKS", marks.join(" "))
}

impl Start {
    pub(super) fn steered(steering: Box<dyn Steering>) -> Self {
        Self::Steered(steering, Cell::new(0))
    }

    pub(super) async fn as_typed(preparation: Preparation<'_>) -> Result<Self> {
        let Preparation {
            host, suite, scope, ..
        } = preparation;
        let mut words = suite.command.clone();
        let mut named = None;
        let mut cargo_project = None;
        let bases = plugin::bases(suite);
        match &suite.line {
            Some(line) if matches!(line.kind, LineKind::Harness { .. }) => {}
            Some(_) => cargo_project = Some(Project::around_script(host, suite).await.into()),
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
            cargo_project,
        })))
    }

    pub(super) fn plan(&self) -> Option<Listing> {
        match self {
            Self::Steered(steering, _) => Some(steering.plan()),
            Self::AsTyped(_) => None,
        }
    }

    pub(super) fn partial_junit(&self) -> Option<&Utf8Path> {
        match self {
            Self::Steered(steering, starts) if starts.get() > 1 => steering.junit(),
            _ => None,
        }
    }

    pub(super) fn watchers(&self, setting: &WorkerSetting) -> Vec<Box<dyn Watcher>> {
        let line = match self {
            Self::Steered(steering, _) => return vec![steering.watcher(setting)],
            Self::AsTyped(line) => line,
        };
        let Some(project) = line.cargo_project.clone() else {
            return Vec::new();
        };
        vec![
            Box::new(CTestWatcher::unsteered(setting.capture())),
            Box::new(NextestWatcher::new(project, false, setting.capture())),
        ]
    }

    /// A Python that a steered harness starts is a part of a test, and so gets no observer.
    pub(super) fn spec(&self, treatments: &[Treatment], pythons: &mut Pythons) -> Result<Spec> {
        match self {
            Self::Steered(steering, starts) => {
                starts.set(starts.get() + 1);
                steering.spec(treatments, pythons.setting())
            }
            Self::AsTyped(line) => {
                let mut spec = pythons
                    .setting()
                    .spec(&line.words, line.suite.working_folder());
                if let Some(project) = &line.cargo_project {
                    spec = with_job_marks(project.reveal(spec, false));
                }
                pythons.invite(spec, &line.settings)
            }
        }
    }
}
