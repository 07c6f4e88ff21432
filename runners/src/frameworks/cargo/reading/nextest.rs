//! Reads a `cargo nextest run` line. A lane needs nextest itself only for its filtersets.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde_json::Value as Json;
use shardwatch_watchdog::run_when_there_is_room;

use super::profile::Profile;
use crate::api::{Isolation, LaneDefaults, Preparation, Reading, Suite, Workers};
use crate::command_line::words::{self, Value};

/// Options with a value, and without one, that only shape what nextest prints or does for itself.
const HARMLESS: [&str; 12] = [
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
    "--color",
    "--message-format-version",
];
const HARMLESS_SWITCHES: [&str; 12] = [
    "--nff",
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
const WITHOUT_EFFECT: [(&str, Value, &str); 4] = [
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
        "--persist-extract-tempdir",
        Value::None,
        "the archive is unpacked for this run only",
    ),
];
/// Options with a value that could change a result, and what to do instead.
const NOT_HONOURED: [(&str, &str); 3] = [
    ("--stress-count", "use shardwatch's --repeat"),
    ("--stress-duration", "use shardwatch's --repeat"),
    ("--tracer", "use a target's `runner`"),
];

/// The options with which a line chooses among the tests of its executables, apart from names.
pub(crate) const FILTERS: [&str; 4] = ["-E", "--filterset", "--filter-expr", "--partition"];

pub(crate) struct Nextest {
    /// The command that has nextest list what the line selects.
    pub listing: Vec<String>,
    /// The options that only nextest can apply, with their values.
    pub selecting: Vec<String>,
    pub archive: Option<String>,
    pub workspace: Option<String>,
    profile: Option<String>,
    pub config_file: Option<String>,
    ignores_default_filter: bool,
    jobs: Option<String>,
    retries: Option<String>,
    notes: Vec<String>,
    complaints: Vec<String>,
}

/// By the name of an executable's file: the tests that are selected.
pub(crate) type Selection = HashMap<String, HashSet<String>>;

impl Nextest {
    /// Leaves `words` as `cargo test` would take them, and adds to libtest's `arguments`.
    pub(crate) fn take_from(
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
        let mut complaints = Vec::new();
        for (name, advice) in NOT_HONOURED {
            if words::take_last(words, &[name]).is_some() {
                complaints.push(format!("nextest's {name} has no effect; {advice}"));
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
        words::take(
            words,
            &["--user-config-file", "--tool-config-file"],
            Value::Required,
        );
        for name in FILTERS.into_iter().chain(["--platform-filter"]) {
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
            complaints,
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

    pub(crate) fn profile(&self, suite: &Suite) -> Result<Profile> {
        let file = self.config_file.as_deref();
        Profile::read(suite.working_folder(), file, &self.profile_name(suite))
    }

    fn workers(&self, suite: &Suite, profile: &Profile) -> Workers {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let jobs = typed_number(&self.jobs, suite, "NEXTEST_TEST_THREADS")
            .unwrap_or_else(|| profile.number("test-threads"));
        let count = match jobs {
            Some(count @ 1..) => count as usize,
            fewer => cores
                .saturating_add_signed(fewer.unwrap_or(0) as isize)
                .max(1),
        };
        Workers {
            count,
            is_automatic: jobs.is_none_or(|count| count < 1),
            share_files: true,
        }
    }

    fn retries(&self, suite: &Suite, profile: &Profile) -> Option<usize> {
        // If a flaky test is to be red, a retry can change nothing.
        if profile.fails_flaky_tests() {
            return Some(0);
        }
        let count = typed_number(&self.retries, suite, "NEXTEST_RETRIES")
            .unwrap_or_else(|| profile.number("retries"));
        count?.try_into().ok()
    }

    pub(crate) fn lane_defaults(&self, suite: &Suite) -> Result<LaneDefaults> {
        // A lane is refused before it is built.
        self.notes(suite)?;
        let profile = self.profile(suite)?;
        let workers = self.workers(suite, &profile);
        Ok(LaneDefaults {
            jobs: (!workers.is_automatic).then_some(workers.count),
            retries: self.retries(suite, &profile),
            test_timeout: profile.test_timeout(),
            ..LaneDefaults::default()
        })
    }

    pub(crate) fn apply_to(&self, reading: &mut Reading, suite: &Suite) -> Result<()> {
        let profile = self.profile(suite)?;
        reading.workers = Some(self.workers(suite, &profile));
        reading.isolation = Some(Isolation::Test);
        reading.retries = self.retries(suite, &profile);
        reading.line.junit = self.junit(suite, &profile);
        Ok(())
    }

    /// Where nextest writes JUnit for the `profile`, if it does.
    pub(crate) fn junit(&self, suite: &Suite, profile: &Profile) -> Option<Utf8PathBuf> {
        let folder = suite.working_folder();
        let is_the_root = |above: &&Utf8Path| above.join(".config/nextest.toml").is_file();
        let root = folder.ancestors().find(is_the_root).unwrap_or(folder);
        let store = root.join("target/nextest").join(self.profile_name(suite));
        Some(store.join(profile.junit_path()?))
    }

    pub(crate) fn notes(&self, suite: &Suite) -> Result<Vec<String>> {
        let mut notes = self.notes.clone();
        let profile = self.profile(suite)?;
        let about_keys = profile.unknown_keys().map(|key| {
            format!(
                "`{key}` in nextest's profile has no effect; say it with the lane's limits and \
                 [[override]], and give nextest a --config-file without it"
            )
        });
        if let Some(complaint) = self.complaints.iter().cloned().chain(about_keys).next() {
            return Err(suite.cannot_honour(complaint));
        }
        if suite.line.is_some() && profile.test_timeout().is_some() {
            notes.push(
                "`slow-timeout` in nextest's profile has no effect; see --test-timeout".into(),
            );
        }
        Ok(notes)
    }

    pub(crate) fn variables(&self, suite: &Suite) -> Vec<(String, String)> {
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
    pub(crate) async fn selection(
        &self,
        preparation: Preparation<'_>,
    ) -> Result<Option<Selection>> {
        let Preparation {
            host, suite, stop, ..
        } = preparation;
        let has_default_filter =
            !self.ignores_default_filter && self.profile(suite)?.has_default_filter();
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

/// What an option or else a `variable` says, if either is given. A word such as `num-cpus` is no
/// number.
fn typed_number(option: &Option<String>, suite: &Suite, variable: &str) -> Option<Option<i64>> {
    let typed = option.clone().or_else(|| suite.spec([""]).lookup(variable));
    typed.map(|text| text.parse().ok())
}

/// Whether libtest's `arguments` choose a test of this `name`. A harness of a project's own may take
/// only one filter, so nextest applies them itself.
pub(crate) fn chooses(arguments: &[String], name: &str) -> bool {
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
