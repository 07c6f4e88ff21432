//! The journal's records. Their serialised form is a stored format: fields may be added, never
//! changed.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::test_times::TestTimes;
use crate::{Name, Outcome, Parameters, Table, Tally};

/// The version of the journal, `results.json` and `timings.json` that this release writes.
pub const FORMAT: u32 = 1;

/// The most shards that a lane can have.
pub const MAX_SHARDS: usize = 4096;

/// One line of the journal. Each `at` is in seconds since the last `Start`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Record {
    /// Opens a shard. A merged journal has one for each, and one for each of its reruns.
    Start(Box<Start>),
    /// A followed line has listed these units, each of which is one test.
    Planned {
        units: Vec<Name>,
    },
    /// A slot takes up a unit. Units with the same `process` shared a process.
    Began {
        at: f64,
        slot: usize,
        process: u64,
        unit: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        device: Option<String>,
    },
    /// This shard runs only a part of the unit, whose tests the next `Collected` names. `listed`
    /// stands for those of all its parts. Without it, the unit is one test, and this part is empty.
    Divided {
        unit: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        listed: Option<Tally>,
        /// By function.
        #[serde(default, skip_serializing_if = "Table::is_empty")]
        parameters: Table<Parameters>,
    },
    /// Stands for the tests that the suite's own options and hooks have left out of the whole lane.
    Deselected {
        digest: String,
    },
    /// The tests that the unit is to run, in the place of any earlier list. `module` is the
    /// framework's name for the unit, where it differs.
    Collected {
        unit: String,
        tests: Vec<Name>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        module: Option<String>,
    },
    /// The slot's unit starts a test, or its command when there is no `name`.
    Started {
        at: f64,
        slot: usize,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
    },
    Finished(Finished),
    Diagnosed(Diagnosis),
    /// An attempt no longer counts, because its device has turned out to be bad or too full.
    Withdrawn {
        unit: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        sample: usize,
        reason: String,
    },
    /// The slot puts its unit down, having worked on it for `seconds`, not counting a worker's
    /// start-up.
    Left {
        at: f64,
        slot: usize,
        seconds: f64,
        /// The most device memory that the unit needed meanwhile, if that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        device_bytes: Option<u64>,
    },
    Load(DeviceLoad),
    /// The unit's unfinished tests will not run.
    GaveUp {
        unit: String,
        reason: String,
    },
    /// One of `Start::rules` applied to a test.
    Matched {
        rule: usize,
    },
    Note(Note),
    /// A device has passed its first probe.
    Device(DeviceFacts),
    /// No further test will run.
    Stopped {
        reason: String,
    },
    /// Every worker has gone.
    End {
        at: f64,
    },
    /// An event that a later release added.
    #[serde(other)]
    Unknown,
}

impl Record {
    /// When it came about, if it says so.
    pub(crate) fn at_mut(&mut self) -> Option<&mut f64> {
        match self {
            Self::Began { at, .. }
            | Self::Started { at, .. }
            | Self::Left { at, .. }
            | Self::End { at }
            | Self::Finished(Finished { at, .. })
            | Self::Load(DeviceLoad { at, .. }) => Some(at),
            _ => None,
        }
    }

    /// What may quote a process's output or its command line, and so a secret.
    pub(crate) fn free_texts(&mut self) -> Vec<&mut String> {
        match self {
            Self::Finished(finished) => finished.free_texts(),
            Self::Diagnosed(diagnosis) => {
                let mut texts = vec![&mut diagnosis.brief, &mut diagnosis.detail];
                texts.extend(&mut diagnosis.clauses);
                texts
            }
            Self::Withdrawn { reason, .. }
            | Self::GaveUp { reason, .. }
            | Self::Stopped { reason } => vec![reason],
            Self::Note(note) => vec![&mut note.text],
            Self::Start(_)
            | Self::Planned { .. }
            | Self::Began { .. }
            | Self::Divided { .. }
            | Self::Deselected { .. }
            | Self::Collected { .. }
            | Self::Started { .. }
            | Self::Left { .. }
            | Self::Load(_)
            | Self::Matched { .. }
            | Self::Device(_)
            | Self::End { .. }
            | Self::Unknown => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub format: u32,
    pub lane: String,
    /// Seconds since the Unix epoch.
    pub time: f64,
    /// This shard's number, from 1.
    pub shard: usize,
    pub shards: usize,
    /// Equal in all shards that agree on the split.
    pub fingerprint: String,
    pub units: Vec<Name>,
    /// Every shard's units, so that a shard that never reports can be named. Empty if there is one
    /// shard, or if it is in `other-shards.json`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub plan: Vec<Vec<Name>>,
    /// Whether `merge` wrote this journal. It leaves `plan` out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged: bool,
    /// How many samples of each test are wanted.
    pub repeat: usize,
    /// Whether only part of the lane was asked for.
    #[serde(default)]
    pub partial: bool,
    /// The ids of this shard's runs that it goes on from, the earliest first. It takes up all that
    /// the last of them has left red or unfinished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rerun_of: Vec<String>,
    /// The limits that the command line has set, in seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_timeout: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_timeout: Option<f64>,
    /// The words that have started shardwatch, such as `cargo xtask`, if they are several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Vec<String>>,
    /// Whether a lane with no test at all is green.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allows_empty: bool,
    /// Otherwise each of `units` may be one test.
    #[serde(default, skip_serializing_if = "is_default")]
    pub units_hold_tests: bool,
    /// The arguments that were passed on to the test framework.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The line that `run` was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<TestLine>,
    /// The lane's expectations and overrides, as a person would name them.
    #[serde(default)]
    pub rules: Vec<String>,
    /// Absent in journals from before runs had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The run had not found its units yet. A planned run replaces this journal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unplanned: bool,
    /// The fewest tests that the whole lane must run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_tests: usize,
    /// Earlier timings of this shard's units, selected or not. They stand for whatever this run
    /// does not measure.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub timings: Table<f64>,
    /// The same for the tests in those units.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub test_timings: Table<TestTimes>,
    /// The same for the device memory that those units need, in bytes.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub device_bytes: Table<u64>,
    /// Earlier timings of the other shards' units, for a shard that never reports. `merge` leaves
    /// them out.
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub other_timings: Table<f64>,
    #[serde(default, skip_serializing_if = "Table::is_empty")]
    pub other_test_timings: Table<TestTimes>,
    /// Units of which only some tests were asked for, so that this run does not tell how long they
    /// take.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub narrowed: Vec<Name>,
}

/// What a built-in probe has found out about a device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeviceFacts {
    pub id: String,
    pub name: String,
    pub driver: String,
    pub driver_version: Option<String>,
    pub uuid: Option<String>,
}

/// What a device bears from `at` until its next such record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceLoad {
    pub at: f64,
    pub device: String,
    pub used_bytes: u64,
    pub total_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u32>,
}

/// A user's own test line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestLine {
    /// With a mark in the place of each secret.
    pub words: Vec<String>,
    /// Whether it took a configured lane's limits, rules and devices.
    pub uses_lane: bool,
}

impl Start {
    /// A shard that starts now, and has no units.
    pub fn now(lane: &str, shard: usize, shards: usize) -> Self {
        let time = SystemTime::now()
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default()
            .as_secs_f64();
        Self {
            format: FORMAT,
            lane: lane.into(),
            time,
            shard,
            shards,
            repeat: 1,
            ..Self::default()
        }
    }

    /// Different for each run of each shard.
    pub fn id(&self) -> Option<&str> {
        self.identity.as_ref().map(|identity| identity.id.as_str())
    }

    pub fn goes_on_from_a_run(&self) -> bool {
        !self.rerun_of.is_empty()
    }

    /// The ids of the runs that it goes on from, and then its own.
    pub fn lineage(&self) -> Vec<String> {
        let own = self.id().map(str::to_owned);
        self.rerun_of.iter().cloned().chain(own).collect()
    }
}

/// One attempt at a test, or trouble outside any test when there is no `name`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finished {
    pub at: f64,
    pub slot: usize,
    pub unit: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub outcome: Outcome,
    pub seconds: f64,
    /// Which of the repeats this is, from 0. A second record for one sample is a retry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sample: usize,
    /// One line.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// Tracebacks, stacks and output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub detail: String,
    /// A line of the unit's file, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    /// How the process ended, if it hung or crashed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// It is red, and its process had run something else before it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "had_company")]
    pub ran_after_others: bool,
    /// It is red in a teardown or at its process's exit, so any test of that process may be the cause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at_shared_end: bool,
    /// Names and values that the test has recorded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub properties: Vec<(String, String)>,
}

impl Finished {
    /// What may quote a process's output or its command line, and so a secret.
    pub fn free_texts(&mut self) -> Vec<&mut String> {
        let mut texts = vec![&mut self.message, &mut self.detail];
        for (name, value) in &mut self.properties {
            texts.extend([name, value]);
        }
        texts
    }

    /// A result of the bare unit that no worker produced.
    pub fn of_unit(unit: &str, outcome: Outcome, message: &str) -> Self {
        Self {
            at: 0.0,
            slot: 0,
            unit: unit.into(),
            name: None,
            outcome,
            seconds: 0.0,
            sample: 0,
            message: message.into(),
            detail: String::new(),
            line: None,
            device: None,
            ending: None,
            ran_after_others: false,
            at_shared_end: false,
            properties: Vec::new(),
        }
    }

    pub fn id(&self) -> String {
        test_id(&self.unit, self.name.as_deref())
    }

    /// For its unit's log.
    pub fn log_entry(&self, evidence: &str) -> String {
        let Self {
            outcome, message, ..
        } = self;
        format!("=== {outcome} {} {message}\n{evidence}\n\n", self.id())
    }
}

/// What a diagnostic run has shown of a test's crash, fault or hang. It changes no outcome.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    pub unit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The test's own. Without it, that is a crash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// What is added to the test's message, such as a kernel's name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clauses: Vec<String>,
    /// Otherwise all that follows is empty.
    pub came_again: bool,
    /// The few lines that tell most.
    pub brief: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    pub stack: Vec<StackFrame>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<StackFrame>,
}

impl Diagnosis {
    pub fn of(finished: &Finished) -> Self {
        Self {
            unit: finished.unit.clone(),
            name: finished.name.clone(),
            outcome: Some(finished.outcome),
            ..Self::default()
        }
    }

    pub fn outcome(&self) -> Outcome {
        self.outcome.unwrap_or(Outcome::Crash)
    }

    pub fn id(&self) -> String {
        test_id(&self.unit, self.name.as_deref())
    }

    pub fn summary(&self) -> &'static str {
        match (self.outcome(), self.came_again) {
            (Outcome::DeviceFault, true) => "the fault came again in a diagnostic run",
            (Outcome::DeviceFault, false) => {
                "no kernel is known: the fault did not come again in a diagnostic run"
            }
            (Outcome::Hang, true) => "it did not end in a diagnostic run either",
            (Outcome::Hang, false) => {
                "no kernel is known: the hang did not come again in a diagnostic run"
            }
            (_, true) => "the crash came again in a diagnostic run",
            (_, false) => {
                "no native stack: the crash did not come again in a diagnostic run, alone and traced"
            }
        }
    }

    pub fn log_entry(&self) -> String {
        format!("=== {}: {}\n{}\n\n", self.id(), self.summary(), self.detail)
    }
}

/// What tells one hang or crash from another in the same test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<String>,
    /// The frames that explain it, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<StackFrame>,
    /// The one among them at which it is stuck or has crashed. Tests that share it share a bug.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site: Option<StackFrame>,
}

/// It has no address or process id, so equal stacks from different processes compare equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackFrame {
    pub function: String,
    /// A source file, relative to the lane's folder if it is in there, or else a library's name.
    pub file: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
}

/// Where a process is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    StartUp,
    Collection,
    SetUp,
    Call,
    Teardown,
    Exit,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::StartUp => "start-up",
            Self::Collection => "collection",
            Self::SetUp => "set-up",
            Self::Call => "call",
            Self::Teardown => "teardown",
            Self::Exit => "exit",
        })
    }
}

/// Something worth knowing that is no test's outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Note {
    pub kind: NoteKind,
    pub text: String,
}

impl Note {
    pub fn new(kind: NoteKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            text: text.into(),
        }
    }
}

/// What a note is about. It is stored as a word to filter by.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    /// Shards passed different arguments to the framework.
    Arguments,
    #[serde(rename = "audit")]
    ExitCheck,
    Device,
    /// Where a device's dump has been kept.
    Dump,
    /// A check of the whole run was not applied to this shard, so `merge` is not green.
    Gate,
    /// The user's settings leave a unit out.
    Ignored,
    /// Processes outlived their worker.
    Leak,
    /// A link leads nowhere.
    Link,
    /// Something runs again, since its neighbours had left it too little memory.
    Memory,
    MinTests,
    /// An option has no effect.
    Option,
    /// Shards were repeated a different number of times.
    Repeat,
    /// A checker has found something in a test that did not fail.
    Sanitizer,
    /// Only part of the lane was asked for.
    Selection,
    Stopped,
    Timings,
    Unkillable,
    Unreadable,
    /// A pattern or a rule matches nothing.
    Unused,
    /// Other runs hold the devices.
    Wait,
    /// A kind that only another release gives.
    #[serde(untagged)]
    Other(String),
}

/// `unit::name`, or the bare unit.
pub fn test_id(unit: &str, name: Option<&str>) -> String {
    name.map_or_else(|| unit.to_owned(), |name| format!("{unit}::{name}"))
}

/// What stands for the unit in a result of the whole run, such as a coverage gate's.
pub fn session_unit(shard: usize, shards: usize) -> String {
    if shards > 1 {
        format!("(session of shard {shard} of {shards})")
    } else {
        "(session)".into()
    }
}

pub fn is_session(unit: &str) -> bool {
    unit.starts_with("(session") && unit.ends_with(')')
}

/// The id of one of several cargo targets that are built from the same `path`.
pub fn unit_variant(path: &str, variant: &str) -> String {
    format!("{path}@{variant}")
}

/// The file behind a unit: its id, without what `unit_variant` adds.
pub fn unit_path(unit: &str) -> &str {
    match unit.rsplit_once('@') {
        Some((path, variant)) if path.ends_with(".rs") && !variant.contains('/') => path,
        _ => unit,
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
