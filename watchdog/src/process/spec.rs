//! A command to start, with its folder, its environment and the pipes that it talks through.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

const PATH_SEPARATOR: (&str, &str) = if cfg!(windows) {
    (";", "semicolon")
} else {
    (":", "colon")
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    /// The program, then its arguments.
    pub words: Vec<String>,
    pub folder: Utf8PathBuf,
    /// Added to our own environment. A later entry wins.
    pub env: Vec<(String, String)>,
    /// Variables that the command must not see, wherever they come from.
    pub unset: Vec<String>,
    #[serde(skip)]
    pub channel: Channel,
    /// How long the stacks of a crash may take. With `None`, none are taken.
    pub crash_stacks: Option<Duration>,
    /// Whether it may be traced for those stacks, which can change what it does.
    pub may_be_traced: bool,
    /// Tracing then follows each process's children, as it otherwise does only a wrapper's.
    pub is_a_harness: bool,
    /// Only Linux makes it. With one, those stacks need no tracing.
    pub crash_pipe: Option<CrashPipe>,
}

/// A named pipe to create, to which processes write as they crash. If they write in packets, each
/// write waits for the one before it to be read, so their stacks can be taken meanwhile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrashPipe {
    pub path: Utf8PathBuf,
    /// The first packet of a crash.
    pub announcement: String,
    /// The file to which all that is written is added.
    pub copy: Utf8PathBuf,
    /// A packet of this and the name of a folder beside the pipe: a process has made a pipe of its
    /// own in there, with the same names.
    pub invitation: String,
}

/// Where a process sends what is meant for us, apart from its output. On Windows a plain file
/// stands in for each named pipe.
#[derive(Clone, Debug, Default)]
pub enum Channel {
    #[default]
    None,
    Stdout,
    /// A named pipe to create.
    Named(Utf8PathBuf),
    /// Two named pipes to create. By opening `output`, a process can write past a wrapper that
    /// filters what it prints.
    NamedWithOutput {
        messages: Utf8PathBuf,
        output: Utf8PathBuf,
    },
}

impl Spec {
    pub fn new(words: impl IntoIterator<Item = impl Into<String>>, folder: &Utf8Path) -> Self {
        Self {
            words: words.into_iter().map(Into::into).collect(),
            folder: folder.to_owned(),
            ..Self::default()
        }
    }

    /// Whether only tracing would give the stacks of a crash. macOS has the system's crash reports.
    #[cfg(not(target_os = "macos"))]
    fn needs_tracing(&self) -> bool {
        let has_crash_pipe = cfg!(target_os = "linux") && self.crash_pipe.is_some();
        self.can_be_traced() && !has_crash_pipe
    }

    pub(crate) fn can_be_traced(&self) -> bool {
        self.crash_stacks.is_some() && !cfg!(target_os = "macos")
    }

    /// How long the stacks of a crash may take, if the command is traced for them.
    #[cfg(not(target_os = "macos"))]
    pub(crate) fn tracing_limit(&self) -> Option<Duration> {
        self.crash_stacks
            .filter(|_| self.may_be_traced && self.needs_tracing())
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn envs(mut self, variables: &[(String, String)]) -> Self {
        self.env.extend_from_slice(variables);
        self
    }

    pub fn channel(self, channel: Channel) -> Self {
        Self { channel, ..self }
    }

    /// Puts `folders` at the front of a search path such as `PYTHONPATH`.
    pub fn prepend(self, name: &str, folders: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut folders: Vec<_> = folders.into_iter().collect();
        let (separator, its_name) = PATH_SEPARATOR;
        for folder in &folders {
            ensure!(
                !folder.contains(separator),
                "{folder} cannot be put on {name}, since it has a {its_name}"
            );
        }
        match (self.lookup(name), std::env::var_os(name)) {
            (Some(old), _) if !old.is_empty() => folders.push(old),
            (None, Some(old)) => bail!("{name} is {old:?}, which is not UTF-8"),
            _ => {}
        }
        Ok(self.env(name, folders.join(separator)))
    }

    /// The value that the command would see.
    pub fn lookup(&self, name: &str) -> Option<String> {
        let is_it = |key: &str| key == name || (cfg!(windows) && key.eq_ignore_ascii_case(name));
        match self.env.iter().rfind(|(key, _)| is_it(key)) {
            Some((_, value)) => Some(value.clone()),
            None => std::env::var(name).ok(),
        }
    }
}
