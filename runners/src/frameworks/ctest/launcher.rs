//! Starts each test as ctest would.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::Spec;

use super::invocation::Invocation;
use super::judge::CTestJudge;
use super::listing::{self, Test};
use super::patterns::Compiled;
use super::{dependencies, environment, project, resources};
use crate::api::{Event, Preparation, Prepared, RunEvent, Suite, TestEvent, WorkerSetting};
use crate::model::{Absence, Dependencies, Pools, Problem, Report, Status, SuiteLimit, UnitId};
use crate::support::batch::{Batches, Launch, Launcher, RunArguments};
use crate::support::listing::Refusal;
use crate::support::single_process::{self, Program};

/// Properties that change nothing about a test's result.
const HARMLESS: [&str; 7] = [
    "ATTACHED_FILES",
    "ATTACHED_FILES_ON_FAIL",
    "COST",
    "DEF_SOURCE_LINE",
    "MEASUREMENT",
    "TIMEOUT_SIGNAL_GRACE_PERIOD",
    "TIMEOUT_SIGNAL_NAME",
];

pub(super) async fn prepare(preparation: Preparation<'_>) -> Result<Prepared> {
    let Preparation {
        host,
        suite,
        lane_units,
        arguments,
        stop,
        ..
    } = preparation;
    let mut invocation = Invocation::of(suite, arguments)?;
    let listed = listing::ask(host, suite, &invocation, stop).await;
    if stop.get().is_some() {
        return Ok(Prepared::Stopped);
    }
    let in_lane: HashSet<_> = lane_units.iter().collect();
    let mut tests = listed?;
    tests.retain(|(unit, _)| in_lane.contains(unit));
    let mut notes = std::mem::take(&mut invocation.notes);
    let others: BTreeSet<_> = tests
        .iter()
        .flat_map(|(_, test)| test.properties.others.keys())
        .filter(|name| !HARMLESS.contains(&name.as_str()))
        .collect();
    if !others.is_empty() {
        // A property of the project's own means nothing to ctest either.
        let question = invocation.question_spec(suite, "--help-property-list");
        let built_in = listing::printed_by(host, suite, &question, stop).await?;
        let is_built_in = |name: &&String| {
            !built_in.contains("WILL_FAIL") || built_in.lines().any(|line| line == *name)
        };
        if let Some(name) = others.into_iter().find(is_built_in) {
            return Err(suite.cannot_honour(format!(
                "the test property {name} has no effect; remove it, or exclude its tests"
            )));
        }
    }
    if suite.line.is_none() && invocation.junit.is_some() {
        notes
            .push("ctest's --output-junit has no effect; the report folder has a junit.xml".into());
    }
    let commands = Vec::from_iter(tests.iter().map(|(_, test)| &test.command));
    project::refuse_moved(&invocation.build_folder, &commands)?;
    let resource_file = invocation
        .resource_file
        .clone()
        .or_else(|| project::resource_file(&invocation.build_folder));
    let launcher = CTestLauncher {
        suite: suite.clone(),
        has_arguments: !arguments.is_empty(),
        pools: resource_file
            .map(|path| resources::read(&path))
            .transpose()?,
        invocation,
        dependencies: dependencies::of_all(&tests)?
            .into_iter()
            .map(|(unit, dependencies)| (unit, dependencies.into()))
            .collect(),
        tests: Rc::new(RefCell::new(
            tests
                .into_iter()
                .map(|(unit, test)| (unit, test.into()))
                .collect(),
        )),
        compiled: RefCell::default(),
    };
    Ok(Prepared::with_notes(Batches::new(launcher), notes))
}

struct CTestLauncher {
    suite: Suite,
    invocation: Invocation,
    /// Our own command line has added to the lane's ctest line.
    has_arguments: bool,
    tests: Rc<RefCell<HashMap<UnitId, Rc<Test>>>>,
    dependencies: HashMap<UnitId, Rc<Dependencies>>,
    pools: Option<Pools>,
    compiled: RefCell<Compiled>,
}

impl CTestLauncher {
    fn test(&self, unit: &UnitId) -> Option<Rc<Test>> {
        self.tests.borrow().get(unit).cloned()
    }

    /// The result of a test that cannot be started, or is not to be.
    fn result_without_running(&self, unit: &UnitId, test: &Rc<Test>) -> Option<Report> {
        let properties = &test.properties;
        let folder = &properties.working_directory;
        let not_run = |reason: String| Some(Report::with_status(Status::NotRun, reason));
        if properties.disabled {
            return Some(Report::with_status(Status::Skipped, "disabled"));
        } else if test.command.is_empty() {
            return not_run(
                "ctest does not find its program: it is not built, or the line needs -C".into(),
            );
        } else if !folder.is_dir() {
            return not_run(format!("its WORKING_DIRECTORY {folder} is not there"));
        } else if let Some(file) = properties
            .required_files
            .iter()
            .find(|file| !folder.join(file).exists())
        {
            return not_run(format!("its required file {file} is not there"));
        }
        let exit_judge = CTestJudge::new(unit, test.clone(), &mut self.compiled.borrow_mut());
        let mistake =
            exit_judge
                .err()
                .or(environment::apply(&mut self.suite.spec([""]), properties).err())?;
        Some(Report::failed(Problem::new(Phase::SetUp, mistake)))
    }

    fn spec(&self, test: &Test, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Spec> {
        let properties = &test.properties;
        let mut spec = Spec::new(
            [&self.invocation.wrapper[..], &test.command].concat(),
            &properties.working_directory,
        )
        .envs(&setting.env)
        .envs(&self.invocation.env);
        spec.unset = self.invocation.unset.clone();
        // A test that is told the ids of its devices must see them under those ids.
        let groups = resources::variables(&properties.resource_groups, batch.grants);
        let is_kept = |(name, _): &&(String, String)| {
            groups.is_empty() || !name.ends_with("_VISIBLE_DEVICES")
        };
        spec.env
            .extend(setting.own_env.iter().filter(is_kept).cloned());
        environment::apply(&mut spec, properties).map_err(|mistake| anyhow!(mistake))?;
        // As ctest does for a test with no groups.
        match self.pools {
            _ if !groups.is_empty() => {}
            Some(_) => spec.env.push((resources::COUNT.into(), "0".into())),
            None => spec.unset.push(resources::COUNT.into()),
        }
        Ok(spec.envs(&groups))
    }
}

impl Launcher for CTestLauncher {
    fn has_tests(&self, _unit: &UnitId) -> bool {
        false
    }

    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        let is_gone = self.test(unit).is_none() && !self.has_arguments;
        is_gone.then(|| Absence::Missing("ctest no longer lists it".into()))
    }

    /// A test that came before it may have built its program.
    fn must_look_up(&self, unit: &UnitId) -> bool {
        let lacks_program = self
            .test(unit)
            .is_some_and(|test| test.command.is_empty() && !test.properties.disabled);
        lacks_program && !self.dependencies[unit].after.is_empty()
    }

    fn list(&self, _unit: &UnitId, _setting: &WorkerSetting) -> Result<Launch> {
        let tests = self.tests.clone();
        let update = move |printed: &str| {
            for (unit, test) in listing::parse(printed).map_err(|_| Refusal::NotAListing)? {
                tests
                    .borrow_mut()
                    .entry(unit)
                    .and_modify(|known| *known = test.into());
            }
            Ok(())
        };
        Ok(crate::support::listing::look_up(
            self.invocation.listing_spec(&self.suite),
            update,
        ))
    }

    fn settled(&self, batch: &RunArguments<'_>) -> Vec<(usize, Report)> {
        let report = match self.test(batch.unit) {
            Some(test) => self.result_without_running(batch.unit, &test),
            None => Some(Report::with_status(
                Status::Skipped,
                "the arguments after -- leave it out",
            )),
        };
        Vec::from_iter(report.map(|report| (0, report)))
    }

    fn run(&self, batch: &RunArguments<'_>, setting: &WorkerSetting) -> Result<Launch> {
        let unit = batch.unit;
        let test = self
            .test(unit)
            .with_context(|| format!("ctest does not list {unit}"))?;
        let spec = self.spec(&test, batch, setting)?;
        let own_limit = test
            .properties
            .timeout
            .map(|seconds| SuiteLimit::new(seconds, "TIMEOUT", true));
        let default_limit = self
            .invocation
            .timeout
            .map(|seconds| SuiteLimit::new(seconds, "ctest's timeout", false));
        let mut exit_judge = CTestJudge::new(unit, test, &mut self.compiled.borrow_mut())
            .map_err(|mistake| anyhow!(mistake))?;
        exit_judge.is_wrapped = !self.invocation.wrapper.is_empty();
        let mut launch = single_process::launch_with(
            exit_judge,
            spec,
            unit,
            Program::OfTheUnit,
            setting.capture(),
        );
        launch
            .events
            .push(Event::Test(TestEvent::Limit(own_limit.or(default_limit))));
        if self.invocation.stops_on_failure {
            launch.events.push(Event::Run(RunEvent::MostFailures {
                count: 1,
                is_per_unit: false,
            }));
        }
        Ok(launch)
    }

    fn dependencies(&self, unit: &UnitId) -> Option<Rc<Dependencies>> {
        self.dependencies.get(unit).cloned()
    }

    fn pools(&self) -> Option<Pools> {
        self.pools.clone()
    }
}
