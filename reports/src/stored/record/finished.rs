//! The result of an attempt, and what a diagnostic run adds to it.

use serde::{Deserialize, Serialize};

use super::format::is_default;
use super::ids::test_id;
use crate::Outcome;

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
