//! What passes between us and a worker. `docs/design/pytest-protocol.md` describes each message.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::problems::Sent;
use super::run_gates::ExitStatus;
use crate::model::{Cause, Report, SetUpAdvice, Status, TestName, TestTraits, Traits, UnitId};
use crate::output::faulthandler::Greeting;

/// A request must fit a pipe, which holds 8 KiB on macOS and 64 KiB on Linux. So it names only the
/// latest disabled steps.
const MOST_BYTES_OF_DISABLED_STEPS: usize = if cfg!(target_os = "macos") {
    6 << 10
} else {
    48 << 10
};

/// What the worker is told to do. Tests are given by their position in what it collected.
#[derive(Clone, Copy)]
pub(crate) enum Order<'a> {
    Collect {
        unit: &'a UnitId,
        set_up: &'a SetUpAdvice,
    },
    Run {
        index: usize,
        next: Option<usize>,
        next_unit: Option<&'a UnitId>,
        set_up: &'a SetUpAdvice,
    },
    Leave {
        next: &'a UnitId,
    },
    Exit {
        had_red: bool,
        /// It has run the whole lane, so its gates and its summary count.
        runs_gates: bool,
        saw_every_test: bool,
    },
}

/// An order as it is sent.
pub(crate) struct EncodedRequest {
    pub line: String,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Purpose {
    #[default]
    Other,
    Collect,
    Run,
    Exit {
        had_red: bool,
    },
}

impl Order<'_> {
    pub(crate) fn encode(self) -> EncodedRequest {
        let purpose = match self {
            Self::Collect { .. } => Purpose::Collect,
            Self::Run { .. } => Purpose::Run,
            Self::Leave { .. } => Purpose::Other,
            Self::Exit { had_red, .. } => Purpose::Exit { had_red },
        };
        EncodedRequest {
            line: format!("{}\n", self.to_json()),
            purpose,
        }
    }

    fn to_json(self) -> Value {
        let advice_json = |set_up: &SetUpAdvice| json!({"disabled": latest_disabled(set_up), "wants_successes": set_up.wants_successes});
        match self {
            Self::Collect { unit, set_up } => {
                json!({"do": "collect", "unit": unit, "set_up": advice_json(set_up)})
            }
            Self::Run {
                index,
                next,
                next_unit,
                set_up,
            } => json!({
                "do": "run",
                "index": index,
                "next": next,
                "next_unit": next_unit,
                "set_up": advice_json(set_up),
            }),
            Self::Leave { next } => json!({"do": "leave", "next": next}),
            Self::Exit {
                had_red,
                runs_gates,
                saw_every_test,
            } => json!({
                "do": "exit",
                "red": had_red,
                "runs_gates": runs_gates,
                "saw_every_test": saw_every_test,
            }),
        }
    }
}

fn latest_disabled(set_up: &SetUpAdvice) -> &[String] {
    let mut bytes = 0;
    let first_too_many = set_up.disabled.iter().rposition(|step| {
        bytes += json!(step).to_string().len() + ",".len();
        bytes > MOST_BYTES_OF_DISABLED_STEPS
    });
    &set_up.disabled[first_too_many.map_or(0, |position| position + 1)..]
}

/// What the worker says.
#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(crate) enum Message {
    Hello {
        #[serde(flatten)]
        greeting: Greeting,
        /// A wrapper leads its output into a pipe or a file.
        piped: bool,
        /// Under a launcher.
        ranks: Option<RankCount>,
    },
    Note {
        text: String,
    },
    /// The suite has ended its session, and under pytest no further test would run.
    Stop {
        reason: String,
        /// It has called `pytest.exit` with a failing status.
        is_refusal: bool,
    },
    /// No result of this run is to be believed.
    Invalid {
        reason: String,
    },
    Ready(Start),
    Progress,
    /// The test whose GPU work is still running, from now on.
    Unsettled {
        test: Option<String>,
    },
    Collected(Collected),
    /// One for each file of a census, and then `Counted`.
    CensusEntry {
        unit: String,
        has_failed: bool,
        #[serde(flatten)]
        collected: Collected,
    },
    Counted {
        /// The files' imports have changed the environment, on which any test may depend.
        changes_variables: bool,
    },
    Deselected {
        digest: String,
    },
    LeftOut {
        reason: String,
    },
    Missing {
        reason: String,
    },
    PassedOver,
    UnplannedUnits {
        units: Vec<String>,
    },
    Limit {
        seconds: Option<f64>,
        own: bool,
    },
    Output,
    Problem(Sent),
    Failing {
        message: String,
    },
    Rerun,
    SharedSetUp,
    Interrupted,
    Finished(Finished),
    Done {
        last: bool,
        /// Its test was told that no other would follow.
        is_spent: bool,
        calls: String,
    },
    WorkerOutput {
        calls: String,
        output: Option<String>,
    },
    Status(ExitStatus),
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) struct RankCount {
    pub all: usize,
    pub on_this_machine: usize,
}

/// What a worker finds out in its start-up.
#[derive(Deserialize)]
pub(crate) struct Start {
    pub gates: Vec<Gate>,
    /// The suite's `--maxfail`, or 0.
    pub most_failures: usize,
    /// Python knows each test file by its name, and not by its path.
    pub imports_by_name: bool,
}

/// A check of a whole run, such as of its coverage.
#[derive(Clone, Deserialize)]
pub(crate) struct Gate {
    pub name: String,
    /// What switches it off.
    pub remedy: String,
    /// A run that has all of some files can check those.
    pub is_per_file: bool,
}

impl Gate {
    pub(crate) fn not_for_a_shard(&self) -> String {
        let Self { name, remedy, .. } = self;
        format!("{name} is not applied to a shard; use {remedy}, and check it once for all shards")
    }
}

#[derive(Deserialize)]
pub(crate) struct Collected {
    pub tests: Vec<String>,
    pub module: String,
    pub met: Vec<String>,
    pub traits: Vec<IndexedTraits>,
    #[serde(default)]
    pub values: Vec<u32>,
    pub has_prerequisites: bool,
    pub needs_successor: bool,
}

#[derive(Deserialize)]
pub(crate) struct IndexedTraits {
    index: usize,
    group: Option<String>,
    markers: Vec<String>,
}

/// By the names of a file's `tests`.
pub(crate) fn traits_of(
    indexed: Vec<IndexedTraits>,
    tests: &[TestName],
) -> BTreeMap<TestName, TestTraits> {
    let named = |own: IndexedTraits| {
        let traits = TestTraits {
            markers: own.markers,
            group: own.group,
        };
        Some((tests.get(own.index)?.clone(), traits))
    };
    indexed.into_iter().filter_map(named).collect()
}

impl Collected {
    /// Takes out the file's tests and their traits.
    pub(crate) fn take_listing(&mut self) -> (Vec<TestName>, Traits) {
        let tests = TestName::distinct(std::mem::take(&mut self.tests));
        let traits = Traits {
            of_tests: traits_of(std::mem::take(&mut self.traits), &tests),
            values: self.values.drain(..).collect(),
            is_indivisible: self.has_prerequisites,
            needs_successor: self.needs_successor,
        };
        (tests, traits)
    }
}

#[derive(Deserialize)]
pub(crate) struct Finished {
    pub status: Status,
    pub reason: String,
    pub disabled_step: Option<String>,
    pub line: Option<u32>,
    #[serde(default)]
    pub skipped_after: Vec<Cause>,
    pub partly_skipped: bool,
    pub properties: Vec<(String, String)>,
    #[serde(default)]
    pub met: Vec<String>,
    #[serde(default)]
    pub calls: String,
    /// What the test was skipped for want of.
    pub prerequisite: Option<Prerequisite>,
}

impl Finished {
    /// `so_far` has the test's failures.
    pub(crate) fn into_report(self, so_far: Report) -> Report {
        Report {
            status: self.status,
            reason: self.reason,
            disabled_step: self.disabled_step,
            line: self.line,
            skipped_after: self.skipped_after,
            partly_skipped: self.partly_skipped,
            properties: self.properties,
            transcript: self.calls,
            ..so_far
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Prerequisite {
    /// Only if it is in the same file.
    pub name: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_with_many_long_bans_fits_a_pipe_and_has_the_latest() {
        let pipe_bytes = if cfg!(target_os = "macos") {
            8 << 10
        } else {
            64 << 10
        };
        let long_parameter = "\u{1}".repeat(590);
        let step = |number| format!("fixture {number} {long_parameter}");
        let set_up = SetUpAdvice {
            disabled: (1..=100).map(step).collect(),
            wants_successes: true,
        };
        let order = Order::Run {
            index: 0,
            next: None,
            next_unit: None,
            set_up: &set_up,
        };
        let line = order.encode().line;
        assert!(line.len() <= pipe_bytes, "{} bytes", line.len());
        assert!(line.contains("fixture 100 "));
    }
}
