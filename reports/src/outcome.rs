//! How a test can end, and what that makes of a run.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// How one test ended. The order is by gravity: of several outcomes for one test, the greatest
/// stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Skip,
    Refused,
    Pass,
    Xpass,
    Xfail,
    Flaky,
    NotRun,
    StrictXpass,
    Fail,
    Error,
    Hang,
    Crash,
    Oom,
    DeviceFault,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Refused => "refused",
            Self::Pass => "pass",
            Self::Xpass => "xpass",
            Self::Xfail => "xfail",
            Self::Flaky => "flaky",
            Self::NotRun => "not-run",
            Self::StrictXpass => "strict-xpass",
            Self::Fail => "fail",
            Self::Error => "error",
            Self::Hang => "hang",
            Self::Crash => "crash",
            Self::Oom => "oom",
            Self::DeviceFault => "device-fault",
        }
    }

    pub fn is_red(self) -> bool {
        self > Self::NotRun
    }

    /// Whether nothing that the process does afterwards can be believed.
    pub fn poisons_process(self) -> bool {
        matches!(self, Self::Oom | Self::DeviceFault)
    }

    /// Whether the test was tried, whatever came of it.
    pub fn ran(self) -> bool {
        !matches!(self, Self::Skip | Self::Refused | Self::NotRun)
    }

    /// Whether the test's body ran to its end without complaint.
    pub fn passed(self) -> bool {
        matches!(self, Self::Pass | Self::Xpass | Self::Flaky)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a run proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Green,
    Red,
    /// Nothing is red, but something did not run or nothing was tested.
    Incomplete,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Green => "green",
            Self::Red => "red",
            Self::Incomplete => "incomplete",
        })
    }
}

/// How many tests have each outcome.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counts(BTreeMap<Outcome, usize>);

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        *self.0.entry(outcome).or_default() += 1;
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }

    /// The outcomes that occur, gravest first.
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, usize)> {
        self.0
            .iter()
            .rev()
            .map(|(outcome, count)| (*outcome, *count))
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self
            .iter()
            .map(|(outcome, count)| format!("{count} {outcome}"))
            .collect();
        f.write_str(&if parts.is_empty() {
            "no tests".into()
        } else {
            parts.join(", ")
        })
    }
}
