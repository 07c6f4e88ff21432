//! Supervises process trees from outside. It knows processes and deadlines, and no test framework.

mod capture;
mod debuggers;
mod evidence;
pub(crate) mod keeper;
mod keepers;
mod limits;
mod once;
mod scratch;
mod stack;
mod tree;

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
pub(crate) use capture::{Capture, Lines};
pub(crate) use evidence::{Members, Snapshot};
pub(crate) use keepers::Keepers;
pub(crate) use limits::{Breach, Limits, Meter};
pub(crate) use once::{End, ROOM_POLL, Ran, is_lack_of_room, run_once, run_when_there_is_room};
use serde::{Deserialize, Serialize};
pub(crate) use stack::{Frame, Thread};
pub(crate) use tree::{Channel, Heard, Tree};

use crate::os;

/// Tells a re-execution of this program what it is there for. Tests never inherit it.
pub(crate) const ROLE: &str = "SHARDWATCH_ROLE";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandLine {
    /// The program, then its arguments.
    pub words: Vec<String>,
    pub folder: PathBuf,
    /// Added to our own environment. A later entry wins.
    pub env: Vec<(String, String)>,
    /// Variables that the command must not see, wherever they come from.
    pub unset: Vec<String>,
}

impl CommandLine {
    pub(crate) fn new(words: impl IntoIterator<Item = impl Into<String>>, folder: &Path) -> Self {
        Self {
            words: words.into_iter().map(Into::into).collect(),
            folder: folder.to_owned(),
            env: Vec::new(),
            unset: Vec::new(),
        }
    }

    pub(crate) fn args(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    pub(crate) fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Puts `folders` at the front of a search path such as `PYTHONPATH`.
    pub(crate) fn prepend(
        self,
        name: &str,
        folders: impl IntoIterator<Item = String>,
    ) -> Result<Self> {
        let mut folders: Vec<_> = folders.into_iter().collect();
        for folder in &folders {
            ensure!(
                !folder.contains(':'),
                "{folder} cannot be put on {name}, since it has a colon"
            );
        }
        match (self.lookup(name), std::env::var_os(name)) {
            (Some(old), _) if !old.is_empty() => folders.push(old),
            (None, Some(old)) => return Err(anyhow!("{name} is {old:?}, which is not UTF-8")),
            _ => {}
        }
        Ok(self.env(name, folders.join(":")))
    }

    /// The value that the command would see.
    pub(crate) fn lookup(&self, name: &str) -> Option<String> {
        let own = self.env.iter().rev().find(|(key, _)| key == name);
        own.map(|(_, value)| value.clone())
            .or_else(|| std::env::var(name).ok())
    }
}

/// How the process that we started ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    /// It was not started because the system had no room for it, which may pass.
    NoRoom(String),
    KeeperDied,
    /// It was another process's child, and left no sign.
    Unknown,
}

impl Exit {
    /// The signal that ended it, or that a shell reports as 128+N.
    pub(crate) fn signal(&self) -> Option<i32> {
        match *self {
            Self::Signal(signal) => Some(signal),
            Self::Code(code @ 129..=159) => Some(code - 128),
            _ => None,
        }
    }

    /// The status, if the process chose it.
    pub(crate) fn code(&self) -> Option<i32> {
        match *self {
            Self::Code(code) if self.signal().is_none() => Some(code),
            _ => None,
        }
    }

    pub(crate) fn is_crash(&self) -> bool {
        self.signal().is_some() || matches!(self, Self::KeeperDied | Self::Unknown)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self, self.signal().map(os::signal_name)) {
            (Self::Code(code), Some(signal)) => {
                write!(f, "killed by {signal} (exit status {code})")
            }
            (_, Some(signal)) => write!(f, "killed by {signal}"),
            (Self::Code(code), _) => write!(f, "exited with status {code}"),
            (Self::NotStarted(error) | Self::NoRoom(error), _) => f.write_str(error),
            (Self::Unknown, _) => f.write_str("died"),
            _ => f.write_str("killed along with its keeper, by SIGKILL"),
        }
    }
}
