//! The journal's records. Their serialised form is a stored format: fields may be added, never
//! changed.

mod finished;
mod format;
mod ids;
mod note;
mod start;

use serde::{Deserialize, Serialize};

pub use self::finished::{Diagnosis, Ending, Finished, Phase, StackFrame};
pub use self::format::FORMAT;
pub use self::ids::{is_session, session_unit, test_id, unit_path, unit_variant};
pub use self::note::{Note, NoteKind};
pub use self::start::{DeviceFacts, DeviceLoad, Start, TestLine};
use crate::{Name, Parameters, Table, Tally};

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
