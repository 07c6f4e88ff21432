//! Starts a nextest that has listed its tests, for all of them or for some.

use std::rc::Rc;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::Spec;

use super::plan::Plan;
use super::project::Project;
use super::watcher::NextestWatcher;
use crate::api::{HarnessId, Listing, Suite, Treatment, WorkerSetting};
use crate::command_line::words::{self, Value};
use crate::frameworks::cargo::{invocation, nextest};
use crate::support::watching::{Steering, Watcher};

const STRESS: [&str; 2] = ["--stress-count", "--stress-duration"];
const NO_TEST: [&str; 2] = ["--filterset=none()", "--no-tests=pass"];

pub(super) struct NextestSteering {
    pub suite: Suite,
    pub project: Rc<Project>,
    pub plan: Plan,
    pub junit: Option<Utf8PathBuf>,
}

impl Steering for NextestSteering {
    fn plan(&self) -> Listing {
        self.plan.listing(&self.project)
    }

    fn spec(&self, treatments: &[Treatment], setting: &WorkerSetting) -> Result<Spec> {
        let mut words = invocation::without_alias(&self.suite);
        let mut treatments = treatments.to_vec();
        // A failure cuts the repeats of every test short, so those that have passed must run again.
        if !words::values(&words, &STRESS, Value::Required).is_empty() {
            for treatment in &mut treatments {
                if matches!(treatment, Treatment::Replay(ruling) if ruling.outcome.passed()) {
                    *treatment = Treatment::Run;
                }
            }
        }
        if let Some(filtersets) = self.plan.filtersets(&treatments) {
            let start = invocation::position_of_cargo(&words).unwrap_or(0);
            let mut own_words = words.split_off(start);
            words::take(&mut own_words, &nextest::FILTERS, Value::Required);
            // An earlier round may have filled that folder.
            if !words::values(&own_words, &["--extract-to"], Value::Required).is_empty() {
                words::take_switch(&mut own_words, &["--extract-overwrite"]);
                add_options(&mut own_words, ["--extract-overwrite".into()]);
            }
            if filtersets.is_empty() {
                words::take(&mut own_words, &["--no-tests"], Value::Required);
                add_options(&mut own_words, NO_TEST.map(String::from));
            }
            add_options(
                &mut own_words,
                filtersets.iter().map(|text| format!("--filterset={text}")),
            );
            words.extend(own_words);
        }
        let spec = setting.spec(words, self.suite.working_folder());
        Ok(self.project.reveal(spec, true))
    }

    fn watcher(&self, harness: HarnessId, setting: &WorkerSetting) -> Box<dyn Watcher> {
        Box::new(NextestWatcher::new(
            self.project.clone(),
            Some(harness),
            setting.capture(),
        ))
    }

    fn junit(&self) -> Option<&Utf8Path> {
        self.junit.as_deref()
    }
}

/// Puts `options` before the words that are for the tests.
pub(super) fn add_options(words: &mut Vec<String>, options: impl IntoIterator<Item = String>) {
    let start = invocation::subcommand(words).map_or(0, |subcommand| subcommand.end);
    let end = words
        .iter()
        .rposition(|word| word == "--")
        .filter(|end| *end >= start);
    let end = end.unwrap_or(words.len());
    words.splice(end..end, options);
}
