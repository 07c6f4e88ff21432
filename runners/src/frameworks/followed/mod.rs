//! Starts a line as it was typed, and hears of each pytest and unittest that it starts.
//!
//! The other side is the package `follow` of the pytest plugin, which arrives by `PYTHONPATH`.

mod messages;
mod plan;
mod process;
mod session;

use anyhow::{Context, Result};
use futures_util::future::LocalBoxFuture;
use serde_json::{Value, json};
use shardwatch_watchdog::{Channel, Spec};

use self::session::LineSession;
use super::pytest::setup::named::Named;
use super::pytest::setup::{options, plugin};
use crate::api::{
    Framework, Inquiry, Preparation, Prepared, ProcessFolder, Reading, RequestSize, Runner, Scope,
    Session, Suite, WorkerSetting,
};
use crate::command_line::arguments::Options;
use crate::command_line::line::Line;
use crate::output::faulthandler::Dump;

pub(crate) struct Followed;

impl Framework for Followed {
    fn name(&self) -> &'static str {
        "pytest"
    }

    fn is_followed(&self) -> bool {
        true
    }

    fn read_line(&self, _inquiry: &Inquiry<'_>, _line: Line) -> Result<Option<Reading>> {
        Ok(None)
    }

    fn has_warm_workers(&self) -> bool {
        true
    }

    /// What a script makes of its words is not known. Shards also compare what they have collected.
    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        if suite.line.is_some() && !options::names_pytest(&suite.command) {
            return Options::UNKNOWN.selection(&suite.command);
        }
        options::selecting_arguments(&suite.spec(&suite.command), arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        Box::pin(async move {
            Ok(Prepared::with_notes(
                LineRunner::new(preparation)?,
                Vec::new(),
            ))
        })
    }
}

struct LineRunner {
    suite: Suite,
    words: Vec<String>,
    /// For `member.py`.
    settings: Value,
}

impl LineRunner {
    fn new(preparation: Preparation<'_>) -> Result<Self> {
        let Preparation { suite, scope, .. } = preparation;
        let mut words = suite.command.clone();
        let mut named = None;
        let bases = plugin::bases(suite);
        if suite.line.is_none() {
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
        let has_own_data = suite.line.is_none() || scope == Scope::Shard;
        let settings = json!({
            "root": suite.root,
            "scope": scope,
            "data_name": if has_own_data { preparation.data_name } else { "" },
            "markers": suite.markers,
            "named": named,
            "bases": bases,
        });
        Ok(Self {
            suite: suite.clone(),
            words,
            settings,
        })
    }

    /// Returns the folder through which the line's processes reach us, too.
    fn spec(&self, setting: &WorkerSetting) -> Result<(Spec, ProcessFolder)> {
        let folder = setting.folder()?;
        std::fs::write(folder.file("settings"), self.settings.to_string())
            .context("cannot write a temporary file")?;
        let spec = setting.spec(&self.words, self.suite.working_folder());
        let mut spec = plugin::add_observer_to(spec, &setting.scratch, folder.path.as_str())?
            .channel(Channel::Named(folder.file("events")));
        spec.crash_pipe = Some(Dump::crash_pipe(&folder.path));
        Ok((spec, folder))
    }
}

impl Runner for LineRunner {
    fn session(&self, setting: WorkerSetting) -> Box<dyn Session + '_> {
        Box::new(LineSession::new(setting, |setting: &WorkerSetting| {
            self.spec(setting)
        }))
    }

    fn request_size(&self) -> RequestSize {
        RequestSize::ONE_TEST
    }
}
