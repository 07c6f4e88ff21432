//! How a test can end, and what that makes of a run.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

/// How one test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    /// Of several outcomes for one test, the one with the greatest gravity stands.
    pub fn gravity(self) -> u8 {
        match self {
            Self::Skip => 0,
            Self::Refused => 1,
            Self::Pass => 2,
            Self::Xpass => 3,
            Self::Xfail => 4,
            Self::Flaky => 5,
            Self::NotRun => 6,
            Self::StrictXpass => 7,
            Self::Fail => 8,
            Self::Error => 9,
            Self::Hang => 10,
            Self::Crash => 11,
            Self::Oom => 12,
            Self::DeviceFault => 13,
        }
    }

    pub fn is_red(self) -> bool {
        matches!(self, Self::StrictXpass | Self::Fail | Self::Error) || self.ends_process()
    }

    /// Whether a lane with this outcome in it can be green.
    pub fn allows_green(self) -> bool {
        !self.is_red() && self != Self::NotRun
    }

    /// Whether the process is lost with the test. Such results are what the reports are for, so a
    /// flood of plain failures must not crowd them out.
    pub fn ends_process(self) -> bool {
        matches!(self, Self::Hang | Self::Crash) || self.poisons_process()
    }

    /// Whether the device may have caused it, or be unfit for the next test.
    pub fn casts_doubt_on_device(self) -> bool {
        self.ends_process()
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
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// By gravity.
    counts: BTreeMap<u8, (Outcome, usize)>,
}

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        let (_, count) = self.counts.entry(outcome.gravity()).or_insert((outcome, 0));
        *count += 1;
    }

    pub fn total(&self) -> usize {
        self.iter().map(|(_, count)| count).sum()
    }

    /// The outcomes that occur, gravest first.
    pub fn iter(&self) -> impl Iterator<Item = (Outcome, usize)> {
        self.counts.values().rev().copied()
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.counts.values().copied())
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
