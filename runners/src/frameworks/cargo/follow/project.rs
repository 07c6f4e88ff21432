//! What must be known of a cargo project to follow nextest in it.

use std::collections::HashMap;
use std::time::Duration;

use camino::Utf8PathBuf;
use shardwatch_watchdog::{Host, Spec};

use crate::api::{Suite, TestKey};
use crate::command_line::words::{self, Value};
use crate::frameworks::cargo::building::targets::Targets;
use crate::frameworks::cargo::reading::profile::Profile;
use crate::model::UnitId;

/// A setting of nextest's that can hide what we must read.
struct Printing {
    key: &'static str,
    variable: &'static str,
    /// Each value that hides it, and the nearest that does not.
    replacements: &'static [(&'static str, &'static str)],
    default: &'static str,
}

const OUTPUT: &[(&str, &str)] = &[("never", "immediate"), ("final", "immediate-final")];
const RESULTS: Printing = Printing {
    key: "status-level",
    variable: "NEXTEST_STATUS_LEVEL",
    replacements: &[
        ("none", "pass"),
        ("fail", "pass"),
        ("retry", "pass"),
        ("slow", "pass"),
        ("leak", "pass"),
    ],
    default: "pass",
};
const OUTPUT_OF_FAILURES: Printing = Printing {
    key: "failure-output",
    variable: "NEXTEST_FAILURE_OUTPUT",
    replacements: OUTPUT,
    default: "immediate",
};
const OUTPUT_OF_PASSES: Printing = Printing {
    key: "success-output",
    variable: "NEXTEST_SUCCESS_OUTPUT",
    replacements: OUTPUT,
    default: "never",
};

pub(crate) struct Project {
    folder: Utf8PathBuf,
    config_file: Option<String>,
    /// By nextest's name for each executable.
    units: HashMap<String, UnitId>,
    /// Those that the line may use.
    profiles: Vec<Profile>,
    needs_output_of_passes: bool,
    is_in_a_workspace: bool,
}

impl Project {
    /// For a line that is `cargo nextest run`.
    pub(super) async fn of_line(
        host: &Host,
        suite: &Suite,
        config_file: Option<String>,
        profile: Option<Profile>,
    ) -> Self {
        let targets = Targets::of(host, suite).await;
        // Without them, an executable's unit is its name.
        let units = targets.map(|targets| targets.by_binary_id());
        Self::new(suite, units.unwrap_or_default(), config_file, profile)
    }

    fn new(
        suite: &Suite,
        units: HashMap<String, UnitId>,
        config_file: Option<String>,
        profile: Option<Profile>,
    ) -> Self {
        Self {
            folder: suite.working_folder().to_owned(),
            config_file,
            units,
            profiles: Vec::from_iter(profile),
            needs_output_of_passes: suite.judges_output_of_passes,
            is_in_a_workspace: true,
        }
    }

    /// For a line of which it is not known whether it starts nextest.
    pub(crate) async fn around_script(host: &Host, suite: &Suite) -> Self {
        let folder = suite.working_folder();
        let is_in_a_workspace = folder
            .ancestors()
            .any(|above| above.join("Cargo.toml").is_file());
        if !is_in_a_workspace {
            return Self {
                folder: folder.to_owned(),
                config_file: None,
                units: HashMap::new(),
                profiles: Vec::new(),
                needs_output_of_passes: false,
                is_in_a_workspace,
            };
        }
        let everything = ["cargo", "test", "--workspace", "--all-targets"].map(String::from);
        Self {
            profiles: Profile::all(folder),
            ..Self::of_line(host, &suite.started_by(&everything, &[]), None, None).await
        }
    }

    /// The same project, for one nextest that a script has started.
    pub(super) fn within_script(
        &self,
        suite: &Suite,
        config_file: Option<String>,
        profile: Option<Profile>,
    ) -> Self {
        Self::new(suite, self.units.clone(), config_file, profile)
    }

    pub(super) fn key(&self, binary_id: &str, name: &str) -> TestKey {
        let unit = self.units.get(binary_id).cloned();
        TestKey {
            unit: unit.unwrap_or_else(|| binary_id.into()),
            name: Some(name.into()),
        }
    }

    /// Each time at which the `profile` may end a test, the shortest first.
    pub(super) fn limits(&self, profile: &str) -> Vec<Duration> {
        let profile = Profile::read(&self.folder, self.config_file.as_deref(), profile);
        profile
            .map(|profile| profile.all_test_timeouts())
            .unwrap_or_default()
    }

    /// Has nextest print what we must read. Only the words of a line that `is_steered` are nextest's.
    pub(crate) fn reveal(&self, mut spec: Spec, is_steered: bool) -> Spec {
        let mut needed = vec![RESULTS, OUTPUT_OF_FAILURES];
        needed.extend(self.needs_output_of_passes.then_some(OUTPUT_OF_PASSES));
        for printing in needed.iter().filter(|_| self.is_in_a_workspace) {
            let option = format!("--{}", printing.key);
            let typed = words::values(&spec.words, &[&option], Value::Required).pop();
            let given = typed
                .filter(|_| is_steered)
                .or(spec.lookup(printing.variable));
            let mut values: Vec<_> = self
                .profiles
                .iter()
                .flat_map(|profile| profile.texts(printing.key))
                .collect();
            match &given {
                Some(value) => values = vec![value],
                None if values.is_empty() => values.push(printing.default),
                None => {}
            }
            let mut replacements = printing.replacements.iter();
            if let Some((_, better)) = replacements.find(|(hiding, _)| values.contains(hiding)) {
                if is_steered {
                    words::take(&mut spec.words, &[&option], Value::Required);
                }
                spec = spec.env(printing.variable, *better);
            }
        }
        spec
    }
}
