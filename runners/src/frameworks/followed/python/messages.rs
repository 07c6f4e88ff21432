//! What a followed process says. `docs/design/following.md` describes the conversation.

use serde::Deserialize;
use shardwatch_watchdog::ProcessId;

use super::jobs;
use crate::api::HarnessId;
use crate::frameworks::pytest::protocol::messages::{Finished, Gate, IndexedTraits};
use crate::frameworks::pytest::protocol::problems::Sent;
use crate::model::Status;
use crate::output::faulthandler::Greeting;

#[derive(Deserialize)]
pub(super) struct Envelope {
    pub from: ProcessId,
    #[serde(flatten)]
    pub message: Message,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(super) enum Message {
    Hello {
        /// Its own, within the line's.
        folder: String,
        #[serde(flatten)]
        greeting: Greeting,
    },
    Join(Join),
    InUnit {
        unit: Option<String>,
    },
    UnitResult {
        unit: String,
        skip_reason: Option<String>,
    },
    Absent {
        unit: String,
        reason: String,
        is_left_out: bool,
    },
    Collected {
        units: Vec<CollectedUnit>,
        dropped: Option<String>,
    },
    /// From a harness whose tests run as jobs.
    Listed {
        tests: Vec<jobs::SentTest>,
    },
    JobBegan(jobs::Began),
    JobEnded(jobs::Ended),
    Started {
        test: StartedTest,
        /// The harness keeps what the test prints, and will send it.
        is_captured: bool,
    },
    Limit {
        seconds: Option<f64>,
        is_own: bool,
        is_enforced: bool,
    },
    TimedOut,
    Progress,
    /// The test whose GPU work is still running, from now on.
    Unsettled {
        test: Option<String>,
    },
    SharedSetUp,
    Interrupted,
    Output {
        text: String,
    },
    Problem(Sent),
    Rerun,
    Failing {
        status: Status,
    },
    Finished {
        #[serde(flatten)]
        finished: Finished,
        seconds: f64,
        #[serde(default)]
        waits: bool,
    },
    WorkerLost {
        worker: String,
        status: Option<i64>,
    },
    Closing {
        stopped_by: Option<String>,
        #[serde(default)]
        has_whole_reports: bool,
        #[serde(default)]
        gates: Vec<Gate>,
    },
    Closed(Exit),
    /// From a stand-in. A negative status is a signal's number.
    Reaped {
        status: i64,
        was_signalled: bool,
    },
}

#[derive(Deserialize)]
pub(super) struct Join {
    pub harness: HarnessId,
    pub is_leader: bool,
    /// The process goes on to other things once the harness has closed.
    #[serde(default)]
    pub is_script: bool,
    pub stand_in: Option<ProcessId>,
    #[serde(default)]
    pub can_retry: bool,
    /// What its leader calls it. A process of a pool has no name.
    pub worker: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct CollectedUnit {
    pub unit: String,
    pub tests: Vec<String>,
    /// Each test's place among all that the process has collected.
    pub positions: Vec<usize>,
    pub module: Option<String>,
    #[serde(default)]
    pub traits: Vec<IndexedTraits>,
    #[serde(default)]
    pub values: Vec<u32>,
    #[serde(default)]
    pub has_prerequisites: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum StartedTest {
    Numbered(usize),
    /// By unit and name, where the process has not listed it.
    Named(String, String),
}

#[derive(Deserialize)]
pub(super) struct Exit {
    pub status: i32,
    /// A plugin has counted a failure after the last test.
    #[serde(default)]
    pub gate: bool,
    #[serde(default)]
    pub is_mistake: bool,
    pub idle_option: Option<String>,
}
