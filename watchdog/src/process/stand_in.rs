//! What passes between shardwatch and a stand-in: this program, started by a script in the place of
//! another. It makes a `Report`, waits for an `Order`, carries that out, and so on.

use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::facts::ProcessId;
use super::spec::Spec;

/// What a stand-in's role begins with. The rest is the folder of the named pipe `EVENTS`.
pub const ROLE: &str = "stand-in:";
pub const EVENTS: &str = "events";

/// Before it starts, its working folder and its words are in the file that has this name and its
/// process id. Each ends with a zero byte.
pub const CALL: &str = "call-";

/// The files of one stand-in.
pub struct Files {
    pub folder: Utf8PathBuf,
}

impl Files {
    pub fn of(shared_folder: &Utf8Path, stand_in: ProcessId) -> Self {
        let folder = shared_folder.join(format!("stand-in-{stand_in}"));
        Self { folder }
    }

    pub fn order(&self) -> Utf8PathBuf {
        self.folder.join("order")
    }

    /// An order may be too long for a pipe, so a byte in this one only says that it is there.
    pub fn notices(&self) -> Utf8PathBuf {
        self.folder.join("notices")
    }

    /// The standard output of the question at this position.
    pub fn answer(&self, position: usize) -> Utf8PathBuf {
        self.folder.join(format!("answer-{position}"))
    }
}

/// One line of JSON in `EVENTS`.
#[derive(Serialize, Deserialize)]
pub struct Envelope {
    pub stand_in: ProcessId,
    pub report: Report,
}

impl Envelope {
    /// Others write to that pipe too.
    pub fn is_one(line: &[u8]) -> bool {
        line.starts_with(br#"{"stand_in":"#)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The script meant to start this. Its `env` is the whole environment.
    Called(Box<Spec>),
    /// Every question has succeeded.
    Answered,
    /// The question at this position has failed with this status.
    Unanswered { position: usize, status: i32 },
    /// What the program has printed is passed on to the script only after `Order::GoOn`.
    Printed {
        lines: Vec<String>,
        is_in_a_line: bool,
    },
    /// The program has ended. If the stand-in `was_signalled`, it ends too.
    Ended { status: i32, was_signalled: bool },
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Become this command.
    Become(Spec),
    /// Run these in turn, until one fails.
    Ask(Vec<Question>),
    Run(Spec),
    GoOn,
    Exit(i32),
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub spec: Spec,
    /// Its standard error goes where the script would have had the program's.
    pub is_shown: bool,
}

impl Question {
    pub fn quiet(spec: Spec) -> Self {
        Self {
            spec,
            is_shown: false,
        }
    }
}
