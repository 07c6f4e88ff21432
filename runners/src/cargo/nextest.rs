//! Reads a `cargo nextest run` line. nextest itself is needed only for its filtersets.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use serde_json::Value as Json;
use shardwatch_watchdog::run_when_there_is_room;

use crate::framework::{Preparation, Reading, Workers};
use crate::suite::{Isolation, Suite};
use crate::words::{self, Value};

/// Options with a value, and without one, that only shape what nextest prints or does for itself.
const HARMLESS: [&str; 14] = [
    "--failure-output",
    "--success-output",
    "--status-level",
    "--final-status-level",
    "--show-progress",
    "--max-progress-running",
    "--cargo-message-format",
    "--no-tests",
    "--archive-format",
    "--extract-to",
    "--user-config-file",
    "--tool-config-file",
    "--color",
    "--message-format-version",
];
const HARMLESS_SWITCHES: [&str; 11] = [
    "--no-fail-fast",
    "--hide-progress-bar",
    "--no-input-handler",
    "--no-output-indent",
    "--no-pager",
    "--cargo-quiet",
    "--cargo-verbose",
    "--extract-overwrite",
    "--override-version-check",
    "-v",
    "--verbose",
];
const WITHOUT_EFFECT: [(&str, Value, &str); 7] = [
    ("--fail-fast", Value::None, "use shardwatch's --fail-fast"),
    (
        "--max-fail",
        Value::Required,
        "use shardwatch's --fail-fast",
    ),
    (
        "--message-format",
        Value::Required,
        "the results are in the report folder",
    ),
    (
        "--stress-count",
        Value::Required,
        "use shardwatch's --repeat",
    ),
    (
        "--stress-duration",
        Value::Required,
        "use shardwatch's --repeat",
    ),
    ("--tracer", Value::Required, "use a target's `runner`"),
    (
        "--persist-extract-tempdir",
        Value::None,
        "the archive is unpacked for this run only",
    ),
];
/// The keys of a profile that are applied, or that only shape what nextest prints.
const KNOWN_KEYS: [&str; 9] = [
    "default-filter",
    "retries",
    "test-threads",
    "junit",
    "fail-fast",
    "status-level",
    "final-status-level",
    "failure-output",
    "success-output",
];

pub(super) struct Nextest {
    /// The command that has nextest list what the line selects.
    listing: Vec<String>,
    /// The options that only nextest can apply, with their values.
    pub selecting: Vec<String>,
    pub archive: Option<String>,
    pub workspace: Option<String>,
    profile: Option<String>,
    config_file: Option<String>,
    ignores_default_filter: bool,
    jobs: Option<String>,
    retries: Option<String>,
    notes: Vec<String>,
}

/// By the name of an executable's file: the tests that are selected.
pub(super) type Selection = HashMap<String, HashSet<String>>;

impl Nextest {
    /// Leaves `words` as `cargo test` would take them, and adds to libtest's `arguments`.
    pub(super) fn take_from(
        cargo: &[String],
        words: &mut Vec<String>,
        arguments: &mut Vec<String>,
    ) -> Self {
        words::take(words, &HARMLESS, Value::Required);
        words::take_switch(words, &HARMLESS_SWITCHES);
        let mut notes = Vec::new();
        for (name, kind, advice) in WITHOUT_EFFECT {
            if !words::take(words, &[name], kind).is_empty() {
                notes.push(format!("nextest's {name} has no effect; {advice}"));
            }
        }
        let mut jobs = words::take(words, &["-j", "--jobs", "--test-threads"], Value::Number).pop();
        words.retain(|word| word != "num-cpus");
        if words::take_switch(words, &["--no-capture", "--nocapture"]) {
            jobs = Some("1".into());
        }
        let mut retries = words::take_last(words, &["--retries"]);
        // If a flaky test is to be red, a retry can change nothing.
        if words::take_last(words, &["--flaky-result"]).as_deref() == Some("fail") {
            retries = Some("0".into());
        }
        let start = ["nextest", "list", "--message-format=json"].map(String::from);
        let listing = [cargo, &start, words, &["--".into()], arguments].concat();
        let mut selecting = Vec::new();
        for name in [
            "-E",
            "--filterset",
            "--filter-expr",
            "--partition",
            "--platform-filter",
        ] {
            selecting.extend(
                words::take(words, &[name], Value::Required)
                    .iter()
                    .map(|value| format!("{name} {value}")),
            );
        }
        match words::take_last(words, &["--run-ignored"]).as_deref() {
            Some("all") => arguments.push("--include-ignored".into()),
            Some("only" | "ignored-only") => arguments.push("--ignored".into()),
            _ => {}
        }
        let nextest = Self {
            listing,
            selecting,
            jobs,
            retries,
            notes,
            archive: words::take_last(words, &["--archive-file"]),
            workspace: words::take_last(words, &["--workspace-remap"]),
            profile: words::take_last(words, &["-P", "--profile"]),
            config_file: words::take_last(words, &["--config-file"]),
            ignores_default_filter: words::take_switch(words, &["--ignore-default-filter"]),
        };
        for (own, cargos) in [("--cargo-profile", "--profile"), ("--build-jobs", "--jobs")] {
            if let Some(value) = words::take_last(words, &[own]) {
                words.push(format!("{cargos}={value}"));
            }
        }
        nextest
    }

    fn profile_name(&self, suite: &Suite) -> String {
        self.profile
            .clone()
            .or_else(|| suite.spec([""]).lookup("NEXTEST_PROFILE"))
            .unwrap_or("default".into())
    }

    /// The settings of the line's profile, over those of the default one.
    fn settings(&self, suite: &Suite) -> Result<toml::Table> {
        let folder = suite.working_folder();
        let usual = || {
            folder
                .ancestors()
                .map(|above| above.join(".config/nextest.toml"))
                .find(|path| path.is_file())
        };
        let named = self.config_file.as_ref().map(|file| folder.join(file));
        let mut file = toml::Table::new();
        if let Some(path) = named.or_else(usual) {
            let cannot_read = || format!("cannot read {path}");
            let text = std::fs::read_to_string(&path).with_context(cannot_read)?;
            file = text.parse().with_context(cannot_read)?;
        }
        let profile = |name: &str| file.get("profile")?.get(name)?.as_table().cloned();
        let mut settings = profile("default").unwrap_or_default();
        let name = self.profile_name(suite);
        let chosen = profile(&name);
        ensure!(
            chosen.is_some() || ["default", "default-miri"].contains(&name.as_str()),
            "nextest has no profile `{name}`"
        );
        settings.extend(chosen.unwrap_or_default());
        Ok(settings)
    }

    pub(super) fn apply_to(&self, reading: &mut Reading, suite: &Suite) -> Result<()> {
        let settings = self.settings(suite)?;
        let number = |own: &Option<String>, variable: &str, key: &str| {
            let typed = own.clone().or_else(|| suite.spec([""]).lookup(variable));
            let configured = || {
                settings
                    .get(key)
                    .and_then(|value| value.get("count").unwrap_or(value).as_integer())
            };
            typed.map_or_else(configured, |text| text.parse().ok())
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = number(&self.jobs, "NEXTEST_TEST_THREADS", "test-threads");
        let count = match jobs {
            Some(count @ 1..) => count as usize,
            fewer => cores
                .saturating_add_signed(fewer.unwrap_or(0) as isize)
                .max(1),
        };
        reading.workers = Some(Workers {
            count,
            is_automatic: jobs.is_none_or(|count| count < 1),
            share_files: true,
        });
        reading.isolation = Some(Isolation::Test);
        reading.retries = number(&self.retries, "NEXTEST_RETRIES", "retries")
            .and_then(|count| count.try_into().ok());
        let junit = settings
            .get("junit")
            .and_then(|junit| junit.get("path")?.as_str());
        reading.line.junit = junit.map(|path| {
            reading
                .line
                .folder
                .join("target/nextest")
                .join(self.profile_name(suite))
                .join(path)
        });
        Ok(())
    }

    pub(super) fn notes(&self, suite: &Suite) -> Result<Vec<String>> {
        let mut notes = self.notes.clone();
        for key in self
            .settings(suite)?
            .keys()
            .filter(|key| !KNOWN_KEYS.contains(&key.as_str()))
        {
            notes.push(format!(
                "`{key}` in nextest's profile has no effect; see the lane's limits and [[override]]"
            ));
        }
        Ok(notes)
    }

    pub(super) fn variables(&self, suite: &Suite) -> Vec<(String, String)> {
        vec![
            ("NEXTEST".into(), "1".into()),
            ("NEXTEST_EXECUTION_MODE".into(), "process-per-test".into()),
            ("NEXTEST_PROFILE".into(), self.profile_name(suite)),
            (
                "NEXTEST_RUN_ID".into(),
                format!("{:032x}", fastrand::u128(..)),
            ),
        ]
    }

    /// `None` if the line has no filter that only nextest knows.
    pub(super) async fn selection(
        &self,
        preparation: Preparation<'_>,
    ) -> Result<Option<Selection>> {
        let Preparation {
            host, suite, stop, ..
        } = preparation;
        let has_default_filter =
            !self.ignores_default_filter && self.settings(suite)?.contains_key("default-filter");
        if self.selecting.is_empty() && !has_default_filter {
            return Ok(None);
        }
        let ran =
            run_when_there_is_room(host, &suite.spec(&self.listing), suite.build_timeout, stop)
                .await?;
        ensure!(
            ran.succeeded(),
            "the line's filters need `cargo nextest list`, which failed: {}",
            ran.complaint()
        );
        let list: Json =
            serde_json::from_str(ran.whole_stdout()?.last().map_or("", String::as_str))
                .context("cannot read nextest's list")?;
        let mut selection = Selection::new();
        for binary in list["rust-suites"]
            .as_object()
            .context("nextest's list has no suites")?
            .values()
        {
            let file = binary["binary-path"]
                .as_str()
                .and_then(|path| Utf8Path::new(path).file_name());
            let is_kept = |test: &Json| {
                test["filter-match"]["status"] == "matches"
                    || test["filter-match"]["reason"] == "ignored"
            };
            let tests = binary["testcases"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, test)| is_kept(test));
            selection.insert(
                file.unwrap_or_default().into(),
                tests.map(|(name, _)| name.clone()).collect(),
            );
        }
        Ok(Some(selection))
    }
}

/// Whether libtest's `arguments` choose a test of this `name`. A harness of a project's own may take
/// only one filter, so nextest applies them itself.
pub(super) fn chooses(arguments: &[String], name: &str) -> bool {
    let mut filters = arguments.to_vec();
    let is_exact = words::take_switch(&mut filters, &["--exact"]);
    let skips = words::take(&mut filters, &["--skip"], Value::Required);
    filters.retain(|word| !word.starts_with('-'));
    let matches = |filter: &String| {
        if is_exact {
            name == filter
        } else {
            name.contains(filter)
        }
    };
    (filters.is_empty() || filters.iter().any(matches)) && !skips.iter().any(matches)
}
