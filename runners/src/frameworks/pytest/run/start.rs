//! Builds the command for each pytest process of a run, and the settings that its plugin reads.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::json;
use shardwatch_reports::text;
use shardwatch_watchdog::{Channel, Spec};

use super::history::History;
use crate::api::{Collect, Isolation, Preparation, ProcessFolder, Scope, Suite, WorkerSetting};
use crate::frameworks::pytest::collection::census::{Census, CollectMode};
use crate::frameworks::pytest::collection::module_names;
use crate::frameworks::pytest::setup::named::Named;
use crate::frameworks::pytest::setup::plugin;
use crate::model::UnitId;
use crate::output::faulthandler::Dump;
use crate::support::ranks;

const WORKER_VARIABLES: [&str; 3] = [
    "PYTEST_XDIST_WORKER",
    "PYTEST_XDIST_WORKER_COUNT",
    "PYTEST_XDIST_TESTRUNUID",
];

pub(crate) struct Starter {
    pub suite: Suite,
    pub scope: Scope,
    pub words: Vec<String>,
    /// The end of `words`, from our own command line.
    arguments: Vec<String>,
    bases: Vec<String>,
    /// The files that were asked for by name.
    named: serde_json::Value,
    /// The units that were named on our command line.
    pub typed_units: HashSet<UnitId>,
    /// By unit: the tests that were named there.
    pub typed_tests: HashMap<UnitId, Vec<String>>,
    pub lane_units: Vec<UnitId>,
    /// The name and the text of the file that lists the lane's units and this run's.
    units_file: RefCell<(String, String)>,
    pub run_id: String,
    data_name: String,
}

impl Starter {
    pub(crate) fn new(preparation: Preparation<'_>) -> Result<Self> {
        let Preparation {
            suite,
            units,
            lane_units,
            scope,
            arguments,
            ..
        } = preparation;

        Ok(Self {
            suite: Suite {
                // A launcher would start a controller once for each rank.
                has_workers: suite.has_workers && !suite.has_launcher(),
                ..suite.clone()
            },
            scope,
            words: [&plugin::pytest_command(suite), arguments].concat(),
            arguments: arguments.to_vec(),
            bases: plugin::bases(suite),
            named: serde_json::to_value(Named::among(lane_units, units, suite)?)?,
            typed_units: units
                .iter()
                .filter(|wanted| wanted.is_named && scope != Scope::Trial)
                .map(|wanted| wanted.unit.clone())
                .collect(),
            typed_tests: units
                .iter()
                .filter(|wanted| !wanted.names.is_empty() && scope == Scope::Selection)
                .map(|wanted| (wanted.unit.clone(), wanted.names.clone()))
                .collect(),
            lane_units: lane_units.to_vec(),
            units_file: RefCell::default(),
            data_name: match (&suite.line, scope) {
                (None, _) | (_, Scope::Shard) => preparation.data_name.into(),
                _ => String::new(),
            },
            run_id: format!("{:032x}", fastrand::u128(..)),
        })
    }

    /// Takes the units that the next processes are to run.
    pub(crate) fn plan(&self, units: &[&UnitId]) {
        let name = format!("units-{:016x}", fastrand::u64(..));
        let text = json!({"lane": self.lane_units, "planned": units}).to_string();
        self.units_file.replace((name, text));
    }

    /// What a run starts with. If it `is_narrowed`, a listing cannot be corrected later.
    pub(crate) fn census(&self, is_narrowed: bool) -> Census {
        let suite = &self.suite;
        let is_wanted = suite.collect == Collect::Auto
            && suite.line.is_none()
            && suite.isolation == Isolation::Worker;
        if !is_wanted {
            return Census::default();
        }
        let mut census = Census::wanted(module_names::namesakes(&suite.root, &self.lane_units));
        census.is_of_planned_files = matches!(self.scope, Scope::Selection | Scope::Trial);
        if is_narrowed {
            census.use_whole_collections();
        }
        census
    }

    /// How each worker collects in a lane that has no census. Only by collecting everything does a
    /// line find just the tests that it would find without us.
    pub(crate) fn fixed_mode(&self) -> CollectMode {
        if self.suite.line.is_some() || self.suite.collect == Collect::Lane {
            CollectMode::Whole
        } else {
            CollectMode::ByFile
        }
    }

    /// The list of units that a whole collection is held to, if any.
    fn list_to_collect(&self, census: &Census) -> Option<&'static str> {
        match self.scope {
            _ if census.is_of_planned_files => Some("planned"),
            // A file's import may be what a bisection seeks.
            Scope::Trial if self.suite.line.is_some() => Some("planned"),
            _ if self.suite.line.is_some() => None,
            _ => Some("lane"),
        }
    }

    /// Workers with the same variables share one.
    pub(crate) fn libraries_file(&self, setting: &WorkerSetting) -> Utf8PathBuf {
        let variables = text::short_hash(&format!("{:?}", setting.own_env));
        let name = format!("libraries-{}-{variables}", self.run_id);
        setting.scratch.join(name)
    }

    /// The command that starts a worker whose first file is `unit`, if that is known.
    pub(crate) fn worker(
        &self,
        unit: Option<&UnitId>,
        mode: CollectMode,
        folder: &ProcessFolder,
        setting: &WorkerSetting,
        history: &History,
    ) -> Result<Spec> {
        let first_file = unit.filter(|_| self.suite.isolation != Isolation::Worker);
        let mut spec = self
            .spec("worker", first_file, mode, folder, setting, history)?
            .env("SHARDWATCH_PYTEST", folder.path.as_str())
            .channel(Channel::NamedWithOutput {
                messages: folder.file("events"),
                output: folder.file("output"),
            });
        spec.crash_pipe = Some(Dump::crash_pipe(&folder.path));
        if self.suite.has_workers {
            let values = [
                format!("gw{}", setting.slot),
                setting.slots.to_string(),
                self.run_id.clone(),
            ];
            for (name, value) in WORKER_VARIABLES.into_iter().zip(values) {
                spec = spec.env(name, value);
            }
            spec.unset.clear();
        }
        Ok(spec)
    }

    pub(crate) fn controller(
        &self,
        folder: &ProcessFolder,
        setting: &WorkerSetting,
    ) -> Result<Spec> {
        let mode = self.fixed_mode();
        let history = History::default();
        Ok(self
            .spec("controller", None, mode, folder, setting, &history)?
            .env("SHARDWATCH_CONTROLLER", folder.path.as_str())
            .channel(Channel::Named(folder.file("events"))))
    }

    /// pytest with one of our plugin's modules, on the whole suite or on `only_file`.
    fn spec(
        &self,
        module: &str,
        only_file: Option<&UnitId>,
        mode: CollectMode,
        folder: &ProcessFolder,
        setting: &WorkerSetting,
        history: &History,
    ) -> Result<Spec> {
        let suite = &self.suite;
        let paths = match (&suite.line, only_file) {
            // They decide pytest's root folder, its settings and its first `conftest.py` files.
            (Some(line), _) => line.typed.clone(),
            (None, Some(unit)) => vec![plugin::path_argument(suite, unit)],
            (None, None) => self
                .bases
                .iter()
                .map(|base| plugin::path_argument(suite, base))
                .collect(),
        };
        let units_file = setting.scratch.join(&self.units_file.borrow().0);
        let own_variables: BTreeMap<_, _> = setting.own_env.iter().cloned().collect();
        let spec = setting.spec(&self.words, suite.working_folder());
        let inherited_ranks =
            BTreeMap::from(ranks::VARIABLES.map(|name| (name, spec.lookup(name))));

        let settings = json!({
            "root": suite.root,
            "run_id": self.run_id,
            "data_name": self.data_name,
            "has_workers": suite.has_workers,
            "slots": setting.slots,
            "is_first": !history.a_worker_has_started,
            "collects_lane": mode.collects_lane(),
            "takes_census": mode == CollectMode::Census,
            "namesakes": history.census.namesakes,
            "has_mask": !suite.mask.is_empty(),
            "settling": suite.settling(),
            "collects": self.list_to_collect(&history.census),
            "only_unit": only_file,
            "unimportable": history.unimportable,
            "markers": suite.markers,
            "own_variables": own_variables,
            "has_launcher": suite.has_launcher(),
            "inherited_ranks": inherited_ranks,
            "bases": self.bases,
            "paths": paths,
            "arguments": self.arguments,
            "named": self.named,
            "is_line": suite.line.is_some(),
            "scope": self.scope,
            "forbidden_checkout": suite.forbidden_checkout,
            "units_file": units_file,
            "libraries_file": self.libraries_file(setting),
        });
        let mut spec = plugin::add_to(spec, &setting.scratch)?
            .args(["-p".into(), plugin::module(&format!("{module}.plugin"))])
            .args(paths);
        self.write_files(&units_file, &folder.file("settings"), &settings.to_string())
            .context("cannot write a file for pytest")?;
        spec.unset.extend(WORKER_VARIABLES.map(String::from));
        Ok(spec)
    }

    /// The list of units may be long, so all processes share one.
    fn write_files(
        &self,
        units_file: &Utf8Path,
        settings_file: &Utf8Path,
        settings: &str,
    ) -> std::io::Result<()> {
        if !units_file.exists() {
            std::fs::write(units_file, &self.units_file.borrow().1)?;
        }
        std::fs::write(settings_file, settings)
    }
}
