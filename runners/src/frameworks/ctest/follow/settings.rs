//! What a run of ctest does about its tests' time and failures.

use std::collections::HashMap;

use camino::Utf8Path;

use super::console::Verdict;
use crate::command_line::words::{self, Value};
use crate::frameworks::ctest::listing::Properties;
use crate::frameworks::ctest::project;
use crate::model::{SuiteLimit, UnitId};

pub(super) struct Settings {
    own_limits: HashMap<UnitId, SuiteLimit>,
    default_limit: Option<SuiteLimit>,
    /// The value of `--repeat`.
    repeat: String,
}

impl Settings {
    /// `words` are ctest's arguments.
    pub(super) fn new(
        build_folder: &Utf8Path,
        words: &[String],
        own_limits: HashMap<UnitId, SuiteLimit>,
    ) -> Self {
        let last = |name| words::values(words, &[name], Value::Required).pop();
        let seconds = last("--timeout").and_then(|seconds| seconds.parse().ok());
        let seconds = seconds.or_else(|| project::timeout(build_folder));
        Self {
            own_limits,
            default_limit: seconds
                .map(|seconds| SuiteLimit::new(seconds, "ctest's timeout", false)),
            repeat: last("--repeat").unwrap_or_default(),
        }
    }

    /// For a ctest that is running already. To ask it for a listing would overwrite its log.
    pub(super) fn guess(build_folder: &Utf8Path, command_line: &str) -> Self {
        let words: Vec<_> = command_line.split(' ').map(String::from).collect();
        let limit = |(name, seconds): (String, f64)| {
            (name.into(), SuiteLimit::new(seconds, "TIMEOUT", true))
        };
        let own_limits = project::own_timeouts(build_folder).into_iter().map(limit);
        Self::new(build_folder, &words, own_limits.collect())
    }

    pub(super) fn limit_of(&self, unit: &UnitId) -> Option<SuiteLimit> {
        self.own_limits.get(unit).copied().or(self.default_limit)
    }

    /// Whether ctest retries a test that has had so many `runs`, and this `verdict` in the last.
    pub(super) fn repeats_after(&self, verdict: &Verdict, runs: usize) -> bool {
        let (mode, most) = self.repeat.split_once(':').unwrap_or_default();
        let is_reason = match verdict {
            Verdict::TimedOut => ["until-pass", "after-timeout"].contains(&mode),
            Verdict::Failed(_) | Verdict::Died(_) => mode == "until-pass",
            _ => false,
        };
        is_reason && most.parse().is_ok_and(|most| runs < most)
    }
}

/// When a test's `TIMEOUT_AFTER_MATCH` begins cannot be seen, so it is taken to begin last.
pub(super) fn own_limit(properties: &Properties) -> Option<SuiteLimit> {
    let later = properties.timeout_after_match.as_ref();
    let seconds = properties.timeout? + later.map_or(0.0, |later| later.timeout);
    Some(SuiteLimit::new(seconds, "TIMEOUT", true))
}
