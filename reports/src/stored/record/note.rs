//! Notes, and their kinds.

use serde::{Deserialize, Serialize};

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
