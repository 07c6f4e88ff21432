//! What a framework says about one test, before any of the lane's rules are applied.

use serde::Deserialize;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::Phase;

#[derive(Debug, Default)]
pub struct Report {
    pub status: Status,
    /// Why it was skipped or expected to fail.
    pub reason: String,
    /// The set-up step for want of which the test was not tried.
    pub disabled_step: Option<String>,
    /// Failures, and the failure that an `xfail` marker covered.
    pub problems: Vec<Problem>,
    /// Failures of attempts that a rerun plugin has already retried.
    pub retried: Vec<Problem>,
    /// The exceptions that were being handled when it was skipped.
    pub skipped_after: Vec<Cause>,
    /// An earlier test of its process, whose GPU work was still running when this one began.
    pub unsettled_test: Option<String>,
    /// A subtest of it was skipped.
    pub partly_skipped: bool,
    /// The test is a whole suite, and was in this test of its own when it hung or crashed.
    pub inner_test: Option<String>,
    /// Where the test is defined.
    pub line: Option<u32>,
    /// Names and values that the test has recorded.
    pub properties: Vec<(String, String)>,
    /// The framework's own account, which only its controller can read.
    pub transcript: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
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

/// One failure. A test can have several, as in its call and its teardown.
#[derive(Clone, Debug, Deserialize)]
pub struct Problem {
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
    /// What the harness itself calls it, if that is more than a failure.
    #[serde(skip)]
    pub declared: Option<Outcome>,
}

/// An exception or a panic.
#[derive(Clone, Debug, Hash, Deserialize)]
pub struct Cause {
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
    pub fn lets_process_succeed(self) -> bool {
        matches!(
            self,
            Self::Passed | Self::Skipped | Self::Xfailed | Self::Xpassed
        )
    }
}

impl Report {
    pub fn with_status(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            ..Self::default()
        }
    }

    /// For a harness that names each outcome itself.
    pub(crate) fn with_outcome(outcome: Outcome, message: String) -> Self {
        let problem = |declared| Problem {
            declared,
            ..Problem::new(Phase::Call, &message)
        };
        match outcome {
            Outcome::Pass => Self::with_status(Status::Passed, ""),
            Outcome::Skip => Self::with_status(Status::Skipped, message),
            Outcome::Xfail => Self::with_status(Status::Xfailed, message),
            Outcome::Xpass => Self::with_status(Status::Xpassed, message),
            Outcome::StrictXpass => Self::with_status(Status::StrictXpassed, message),
            Outcome::NotRun => Self::with_status(Status::NotRun, message),
            Outcome::Flaky => Self {
                retried: vec![problem(None)],
                ..Self::with_status(Status::Passed, "")
            },
            Outcome::Fail => Self::failed(problem(None)),
            Outcome::Refused
            | Outcome::Error
            | Outcome::Hang
            | Outcome::Crash
            | Outcome::Oom
            | Outcome::DeviceFault => Self::failed(problem(Some(outcome))),
        }
    }

    /// For a test that was not tried, since it needs a set-up step that is disabled.
    pub fn without_step(step: String) -> Self {
        Self {
            disabled_step: Some(step),
            ..Self::default()
        }
    }

    pub fn failed(problem: Problem) -> Self {
        Self {
            status: Status::Failed,
            problems: vec![problem],
            ..Self::default()
        }
    }
}

impl Problem {
    pub fn new(phase: Phase, message: impl Into<String>) -> Self {
        Self {
            phase,
            message: message.into(),
            detail: String::new(),
            line: None,
            causes: Vec::new(),
            exit_code: None,
            stopped_session: false,
            expected: false,
            declared: None,
        }
    }
}

impl Cause {
    /// Whether it has the class `wanted`. That also matches a class by its bare name, or as its
    /// package re-exports it.
    pub fn is_a(&self, wanted: &str) -> bool {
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

    /// Whether its message is printed in the test's output as well, as a failed Rust assertion's
    /// is.
    pub fn is_quoted_in_output(&self) -> bool {
        self.is_assertion() && self.is_a("panic")
    }

    /// Whether it is a test's own check, whose text quotes the values that were compared.
    pub fn is_assertion(&self) -> bool {
        self.is_a("AssertionError")
            || (self.is_a("panic") && self.message.starts_with("assertion "))
    }
}
