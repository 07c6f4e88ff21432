//! What a framework says about one test, before any of the lane's rules are applied.

use serde::Deserialize;
use shardwatch_reports::record::Phase;

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub status: Status,
    /// Why it was skipped, expected to fail, or blocked.
    pub reason: String,
    /// Failures, and the failure that an `xfail` marker covered.
    pub problems: Vec<Problem>,
    /// Failures of attempts that a rerun plugin has already retried.
    pub retried: Vec<Problem>,
    /// A subtest of it was skipped.
    pub partly_skipped: bool,
    /// Where the test is defined.
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    /// The framework gave no result, or was told not to try.
    #[default]
    NotRun,
    Passed,
    Failed,
    Skipped,
    Xfailed,
    Xpassed,
    StrictXpassed,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Problem {
    pub phase: Phase,
    pub message: String,
    #[serde(default)]
    pub detail: String,
    /// In the unit's own file.
    pub line: Option<u32>,
    /// The exception, then what caused it.
    #[serde(default)]
    pub causes: Vec<Cause>,
    pub exit_code: Option<i32>,
    /// It ended the framework's session, which makes it an error in any phase.
    #[serde(default)]
    pub stopped_session: bool,
    /// An `xfail` marker covers it.
    #[serde(default)]
    pub expected: bool,
}

/// An exception or a panic.
#[derive(Clone, Debug, Hash, Deserialize)]
pub(crate) struct Cause {
    /// Its class and that class's bases, with their modules. A Rust panic has the class `panic`.
    pub classes: Vec<String>,
    pub message: String,
    /// Its `error_code` or `status`.
    pub code: Option<i64>,
    /// It was handled, and something else was raised `from None`.
    pub hidden: bool,
}

impl Status {
    /// Whether the framework would exit 0 after a test that ended so.
    pub(crate) fn lets_process_succeed(self) -> bool {
        matches!(
            self,
            Self::Passed | Self::Skipped | Self::Xfailed | Self::Xpassed
        )
    }
}

impl Report {
    pub(crate) fn with_status(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            ..Self::default()
        }
    }

    pub(crate) fn failed(problem: Problem) -> Self {
        Self {
            status: Status::Failed,
            problems: vec![problem],
            ..Self::default()
        }
    }
}

impl Problem {
    pub(crate) fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self {
            phase,
            message: message.into(),
            detail: String::new(),
            line: None,
            causes: Vec::new(),
            exit_code: None,
            stopped_session: false,
            expected: false,
        }
    }
}

impl Cause {
    /// Also matches a class by its bare name, or as its package re-exports it.
    pub(crate) fn is_a(&self, wanted: &str) -> bool {
        let ends = |name: &str| {
            (
                name.split('.').next().map(str::to_owned),
                name.rsplit('.').next().map(str::to_owned),
            )
        };
        self.classes.iter().any(|class| {
            class
                .strip_suffix(wanted)
                .is_some_and(|before| before.is_empty() || before.ends_with('.'))
                || (wanted.matches('.').count() == 1 && ends(class) == ends(wanted))
        })
    }

    pub(crate) fn is_assertion(&self) -> bool {
        self.is_a("AssertionError")
            || (self.is_a("panic") && self.message.starts_with("assertion "))
    }
}
