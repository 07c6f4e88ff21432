//! One command and everything that it starts: what it says, and how it is ended.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

use super::evidence::describe;
use super::keeper::{KILL_WAIT, News};
use super::keepers::{Keeper, Keepers};
use super::{CommandLine, Exit};
use crate::clock::sleep;
use crate::os::{self, Pid, PipeReader, ProcessInfo};
use crate::stop::Stop;

/// Helpers that exit on seeing their parent go, such as Python's resource tracker, are no leaks.
const LINGER: Duration = Duration::from_millis(200);
/// Once the run is stopping, each wait lasts at most this much longer.
const HURRY: Duration = Duration::from_millis(1200);

/// Where a process sends what is meant for us, apart from its output.
pub(crate) enum Channel {
    None,
    Stdout,
    /// A named pipe to create.
    Named(PathBuf),
    /// Two named pipes to create. By opening `output`, a process can write past a wrapper that
    /// filters what it prints.
    NamedWithOutput {
        messages: PathBuf,
        output: PathBuf,
    },
}

/// Dropping it kills the tree.
pub(crate) struct Tree<'a> {
    keepers: &'a Keepers,
    keeper: Keeper,
    output: PipeReader,
    messages: PipeReader,
    exit: Option<Exit>,
    empty: bool,
    keeper_died: bool,
}

/// Everything since the last look. Output written before a message, and both before an exit, are
/// never late.
pub(crate) struct Heard {
    pub output: Vec<u8>,
    pub messages: Vec<u8>,
    pub exit: Option<Exit>,
}

/// Descriptions of the processes that were left when a tree was ended.
#[derive(Default)]
pub(crate) struct Leftovers {
    /// They outlived the command, and were killed.
    pub leaks: Vec<String>,
    /// They outlived SIGKILL.
    pub survivors: Vec<String>,
}

impl<'a> Tree<'a> {
    pub(crate) fn spawn(
        keepers: &'a Keepers,
        command: &CommandLine,
        channel: Channel,
    ) -> Result<Self> {
        let start = || {
            let (output, stderr) = match &channel {
                Channel::NamedWithOutput { output, .. } => PipeReader::named_with_writer(output)?,
                _ => PipeReader::pipe()?,
            };
            let (messages, stdout) = match channel {
                Channel::None => (PipeReader::closed(), None),
                Channel::Stdout => {
                    PipeReader::pipe().map(|(reader, stdout)| (reader, Some(stdout)))?
                }
                Channel::Named(path) | Channel::NamedWithOutput { messages: path, .. } => {
                    (PipeReader::named(&path)?, None)
                }
            };
            let keeper = keepers.order(
                command,
                [
                    stdout.as_ref().unwrap_or(&stderr).as_raw_fd(),
                    stderr.as_raw_fd(),
                ],
            )?;
            anyhow::Ok(Self {
                keepers,
                keeper,
                output,
                messages,
                exit: None,
                empty: false,
                keeper_died: false,
            })
        };
        start().with_context(|| format!("cannot start `{}`", command.words[0]))
    }

    /// Waits until there may be something to hear. Safe to cancel.
    pub(crate) async fn listen(&mut self) -> Heard {
        self.stirs().await;
        self.heard()
    }

    /// The wait alone. `heard` must follow it.
    pub(crate) async fn stirs(&self) {
        if self.exit.is_none() {
            tokio::select! {
                () = self.messages.ready() => {}
                () = self.output.ready() => {}
                () = self.keeper.ready() => {}
            }
        }
    }

    pub(crate) fn heard(&mut self) -> Heard {
        // Read against the order of writing, so that nothing that came earlier can be missed.
        self.ask_keeper();
        let messages = self.messages.drain();
        Heard {
            output: self.output.drain(),
            messages,
            exit: self.exit.clone(),
        }
    }

    fn ask_keeper(&mut self) {
        let (news, alive) = self.keeper.news();
        for news in news {
            match news {
                News::Exited(exit) => self.exit = Some(exit),
                News::Empty => self.empty = true,
            }
        }
        if !alive {
            self.keeper_died = true;
            self.exit.get_or_insert(Exit::KeeperDied);
        }
    }

    /// Parents first, zombies included.
    pub(crate) fn members(&self) -> Vec<Pid> {
        os::with_descendants(if self.keeper_died {
            self.keepers.strays()
        } else {
            os::children(self.keeper.pid)
        })
    }

    /// Ends every process: SIGTERM, `grace`, SIGKILL, and a bounded wait.
    pub(crate) async fn end(mut self, grace: Duration, stop: &Stop) -> Leftovers {
        let mut leftovers = Leftovers::default();
        if self.exit.is_some() && !self.empties_within(LINGER, stop, |_| {}).await {
            leftovers.leaks = describe(os::living(self.members()))
                .await
                .iter()
                .map(|process| process.title())
                .collect();
        }
        if !self.is_empty() {
            let members = self.members();
            members.iter().for_each(|&pid| os::send(pid, os::SIGTERM));
            // A stopped process, the keeper included, acts on nothing until it is continued.
            let keeper = Some(self.keeper.pid).filter(|_| !self.keeper_died);
            members
                .into_iter()
                .chain(keeper)
                .for_each(|pid| os::send(pid, os::SIGCONT));
            let gone = self.empties_within(grace, stop, |_| {}).await
                || self
                    .empties_within(KILL_WAIT, stop, |tree| kill_all(&tree.members()))
                    .await;
            if !gone {
                let members = self.members();
                self.keepers.abandon(&members);
                let left =
                    describe(members.into_iter().filter_map(ProcessInfo::of).collect()).await;
                leftovers.survivors = left
                    .iter()
                    .map(|process| format!("{}, {}", process.title(), process.condition()))
                    .collect();
            }
        }
        if self.empty && !self.keeper_died {
            self.keepers.put_back(self.keeper);
        }
        leftovers
    }

    fn is_empty(&mut self) -> bool {
        if !self.empty {
            self.ask_keeper();
        }
        self.empty
            || (self.keeper_died
                && self.keepers.has_gone(self.keeper.pid)
                && self.keepers.strays().is_empty())
    }

    async fn empties_within(
        &mut self,
        limit: Duration,
        stop: &Stop,
        each_round: impl Fn(&Self),
    ) -> bool {
        let emptied = async {
            let mut pause = Duration::from_millis(2);
            while !self.is_empty() {
                each_round(self);
                // A process that writes as it shuts down must not block on a full pipe.
                self.output.drain();
                tokio::select! {
                    () = self.keeper.ready(), if !self.keeper_died => {}
                    () = sleep(pause) => pause = (pause * 2).min(Duration::from_millis(50)),
                }
            }
        };
        tokio::select! {
            biased;
            () = emptied => true,
            () = sleep(limit) => false,
            () = stop.after(HURRY) => false,
        }
    }
}

pub(super) fn kill_all(members: &[Pid]) {
    for info in members.iter().copied().filter_map(ProcessInfo::of) {
        // A group lies within one session, and a tree shares its sessions with nothing but its
        // keeper.
        if info.group != info.session || members.contains(&info.group) {
            os::kill_group(info.group);
        }
        os::send(info.pid, os::SIGKILL);
    }
}
