//! The GoogleTest runner: each executable is a unit, followed through the lines that it prints.

mod follower;
mod listing;
mod options;
mod outside;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use anyhow::Result;
use camino::Utf8PathBuf;
use futures_util::future::LocalBoxFuture;
use shardwatch_watchdog::Spec;

use self::follower::{FLAGS, Follower, suite_need};
use crate::batch::{Batches, Launch, Launcher};
use crate::framework::{Framework, Preparation, Prepared};
use crate::ids::{Subject, UnitId};
use crate::report::{Report, Status};
use crate::session::{Absence, Event, Needs, WorkerSetting};
use crate::suite::Suite;

/// A filter cannot quote these, so in a name each is matched by a wildcard.
const FILTER_SYNTAX: [char; 3] = ['-', ':', '*'];

pub(crate) struct GoogleTest;

impl Framework for GoogleTest {
    fn name(&self) -> &'static str {
        "gtest"
    }

    fn mistake(&self, suite: &Suite) -> Option<&'static str> {
        suite.mistake_for_files()
    }

    fn selecting_arguments(&self, suite: &Suite, arguments: &[String]) -> Vec<String> {
        options::selecting_arguments(&suite.spec(&suite.command), arguments)
    }

    fn prepare<'a>(&self, preparation: Preparation<'a>) -> LocalBoxFuture<'a, Result<Prepared>> {
        let Preparation {
            suite, arguments, ..
        } = preparation;
        let mut words = suite.command.clone();
        if !suite.uses("{file}") {
            words.push("{file}".into());
        }
        let launcher = GoogleTestLauncher {
            words,
            arguments: arguments.to_vec(),
            root: suite.root.clone(),
        };
        Box::pin(async move {
            let notes = options::check(&suite.spec(&suite.command).args(arguments))?;
            Ok(Prepared::Runner {
                runner: Box::new(Batches(launcher)),
                notes,
            })
        })
    }
}

struct GoogleTestLauncher {
    /// `{file}`, perhaps behind a wrapper such as `compute-sanitizer`.
    words: Vec<String>,
    arguments: Vec<String>,
    root: Utf8PathBuf,
}

impl GoogleTestLauncher {
    fn spec(&self, unit: &UnitId, setting: &WorkerSetting) -> Spec {
        let words = self
            .words
            .iter()
            .map(|word| word.replace("{file}", &format!("./{unit}")));
        let spec = setting
            .spec(words, &self.root)
            .args(&self.arguments)
            .args(options::FORCED);
        Spec {
            unset: options::SHARDING_VARIABLES.map(Into::into).into(),
            ..spec
        }
    }
}

impl Launcher for GoogleTestLauncher {
    fn absence(&self, unit: &UnitId) -> Option<Absence> {
        Absence::of_file(&self.root, unit)
    }

    fn list(&self, unit: &UnitId, setting: &WorkerSetting) -> Result<Launch> {
        let folder = setting.folder()?;
        let spec = self.spec(unit, setting);
        let is_filtered = spec
            .words
            .iter()
            .any(|word| word.starts_with("--gtest_filter"))
            || spec.lookup("GTEST_FILTER").is_some();
        let output_flag = format!("--gtest_output=json:{}", folder.file("tests.json"));
        let spec = spec.args(["--gtest_list_tests", &output_flag]);
        let read =
            move |printed: &str| listing::read(&folder.file("tests.json"), printed, is_filtered);
        Ok(crate::listing::launch(spec, read))
    }

    fn run(
        &self,
        unit: &UnitId,
        tests: &[Subject],
        needs: &Needs,
        setting: &WorkerSetting,
    ) -> Result<Launch> {
        let mut events = Vec::new();
        let mut waiting = HashMap::new();
        for (index, test) in tests.iter().enumerate() {
            let Some(name) = test.name() else { continue };
            let need = suite_need(unit, name).what;
            if needs.banned.contains(&need) {
                let report = Report::with_status(Status::NotRun, need);
                events.push(Event::Finished {
                    test: Some(index),
                    report,
                    output: String::new(),
                });
            } else {
                waiting.insert(name.clone(), index);
            }
        }
        let names: Vec<_> = waiting
            .keys()
            .map(|name| name.replace(FILTER_SYNTAX, "?"))
            .collect();
        let filter = if names.is_empty() {
            "-*".into()
        } else {
            names.join(":")
        };
        // One argument cannot hold every name.
        let folder = setting.folder()?;
        std::fs::write(folder.file(FLAGS), format!("--gtest_filter={filter}\n"))?;
        let spec = self
            .spec(unit, setting)
            .args([format!("--gtest_flagfile={}", folder.file(FLAGS))]);
        let decoder = Box::new(Follower::new(unit, waiting, setting.capture(), folder));
        Ok(Launch {
            spec,
            decoder,
            events,
        })
    }
}
