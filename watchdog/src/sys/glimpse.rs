//! Quick looks at a tree's processes, for telling which of a harness's children is which test.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use super::describe::living;
use super::inspect;
use crate::process::facts::ProcessId;

const BLOCKING_READ: Duration = Duration::from_millis(200);

/// What can be known of a living process without any risk of blocking.
#[derive(Clone, Debug)]
pub struct Glimpse {
    pub id: ProcessId,
    pub parent: ProcessId,
    /// Its program's name, of which Linux keeps 15 bytes.
    pub name: String,
}

/// What a process was started with. A system that does not tell some part leaves it empty.
#[derive(Default)]
pub struct Origin {
    pub command_line: String,
    /// Only Linux tells the next three.
    pub words: Vec<String>,
    pub program: Option<PathBuf>,
    /// Where it is now, which need not be where it has started.
    pub folder: Option<PathBuf>,
    variables: Vec<String>,
}

impl Glimpse {
    /// Those of `ids` that live, the oldest first.
    pub fn of_each(ids: &[ProcessId]) -> Vec<Self> {
        let mut all = living(ids);
        all.sort_by_key(|info| (info.start_time(), info.pid));
        let glimpse = |info: inspect::ProcessInfo| Self {
            id: ProcessId(info.pid),
            parent: ProcessId(info.parent),
            name: info.name,
        };
        all.into_iter().map(glimpse).collect()
    }

    /// How many bytes its main thread has written so far, to any file. Only Linux tells.
    pub fn bytes_written(&self) -> Option<u64> {
        inspect::bytes_written(self.id.0)
    }

    /// Its descriptors that are pipes, each with a name that both ends share. Only Linux tells.
    pub fn pipes(&self) -> Vec<(u32, PathBuf)> {
        let folder = std::fs::read_dir(format!("/proc/{}/fd", self.id));
        let pipe = |entry: std::fs::DirEntry| {
            let number = entry.file_name().to_str()?.parse().ok()?;
            let name = std::fs::read_link(entry.path()).ok()?;
            name.to_str()?
                .starts_with("pipe:")
                .then_some((number, name))
        };
        folder
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(pipe)
            .collect()
    }

    /// A process that is stuck in a driver may give no answer, and is then waited for only briefly.
    pub fn origin(&self) -> Origin {
        let pid = self.id.0;
        let (answer, answered) = mpsc::channel();
        let read = move || {
            let words = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            let _ = answer.send(Origin {
                command_line: inspect::command_line(pid).unwrap_or_default(),
                words: words.split_terminator('\0').map(String::from).collect(),
                folder: std::fs::read_link(format!("/proc/{pid}/cwd")).ok(),
                program: inspect::program(pid),
                variables: inspect::variables(pid),
            });
        };
        // With no room for a thread, there is no answer either.
        let _ = std::thread::Builder::new().spawn(read);
        answered.recv_timeout(BLOCKING_READ).unwrap_or_default()
    }
}

impl Origin {
    pub fn variable(&self, name: &str) -> Option<&str> {
        let found = self.variables().find(|(own, _)| *own == name);
        found.map(|(_, value)| value)
    }

    /// Each name with its value.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let variables = self.variables.iter();
        variables.filter_map(|variable| variable.split_once('='))
    }
}
