//! The runner's hold on one tree, through the keeper that has it.

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::Result;

use super::keepers::{Keepers, Link};
use crate::process::facts::ProcessId;
use crate::process::spec::Spec;
use crate::process::termination::Termination;
use crate::sys::Pid;
use crate::sys::news::News;
use crate::sys::posix::cleaners::Cleaners;
use crate::sys::posix::pipes::Pipes;
use crate::sys::posix::signals::{self, SIGCONT, SIGTERM};
use crate::sys::posix::talk::{Answer, Order};

/// Dropping it kills the tree.
pub(in crate::sys) struct Keeper<'a> {
    keepers: &'a Keepers,
    link: Link,
    /// It has said that no process is left.
    has_said_empty: bool,
    has_died: bool,
}

impl<'a> Keeper<'a> {
    pub(in crate::sys) fn start(keepers: &'a Keepers, spec: &Spec) -> Result<(Self, Pipes)> {
        let (pipes, outputs) = Pipes::open(&spec.channel)?;
        let [stdout, stderr] = outputs.each_ref().map(AsRawFd::as_raw_fd);
        let link = keepers.order(spec, [stdout, stderr])?;
        keepers.census.set_output(link.pid, Some(stderr));
        let keeper = Self {
            keepers,
            link,
            has_said_empty: false,
            has_died: false,
        };
        Ok((keeper, pipes))
    }

    /// Resolves when there may be news.
    pub(in crate::sys) async fn ready(&self) {
        self.link.ready().await;
    }

    /// What it has said since the last call.
    pub(in crate::sys) fn news(&mut self) -> Vec<News> {
        let (answers, is_alive) = self.link.answers();
        let mut all_news = Vec::new();
        for answer in answers {
            match answer {
                Answer::News(news) => all_news.push(news),
                Answer::Found(member) => self.keepers.census.add_member(self.link.pid, member),
                Answer::Empty => self.has_said_empty = true,
            }
        }
        let is_a_crash = |news: &News| matches!(news, News::Exited(end) if end.is_a_fault());
        if all_news.iter().any(is_a_crash) {
            self.keepers.count_crash();
        }
        if !is_alive {
            self.has_died = true;
            all_news.push(News::Exited(Termination::KeeperDied));
        }
        all_news
    }

    pub(in crate::sys) fn has_died(&self) -> bool {
        self.has_died
    }

    pub(in crate::sys) fn is_empty(&self) -> bool {
        self.has_said_empty
            || (self.has_died && self.keepers.has_gone(self.link.pid) && self.pids().is_empty())
    }

    /// Parents first.
    pub(in crate::sys) fn members(&self) -> Vec<ProcessId> {
        self.pids().into_iter().map(ProcessId).collect()
    }

    pub(in crate::sys) fn top(&self) -> Option<ProcessId> {
        Some(ProcessId(self.link.pid))
    }

    fn pids(&self) -> Vec<Pid> {
        if self.has_died {
            self.keepers.orphans_of(self.link.pid)
        } else {
            self.keepers.census.members(self.link.pid)
        }
    }

    pub(in crate::sys) fn ask_for_stacks(&mut self, members: &[ProcessId], limit: Duration) {
        self.wake();
        let pids = members.iter().map(|member| member.0).collect();
        self.link.send(&Order::TakeStacks(pids, limit));
    }

    /// A test may have stopped it.
    fn wake(&self) {
        if !self.has_died {
            signals::send(self.link.pid, SIGCONT);
        }
    }

    /// Says whether the system has a way to ask.
    pub(in crate::sys) fn ask_all_to_end(&self) -> bool {
        let pids = self.pids();
        for &pid in &pids {
            signals::send(pid, SIGTERM);
        }
        // A stopped process acts on nothing until it is continued.
        for pid in pids {
            signals::send(pid, SIGCONT);
        }
        self.wake();
        true
    }

    /// A function that kills the tree, to be called until that is empty.
    pub(in crate::sys) fn killer(&self) -> impl Fn(&Keeper<'_>) + use<> {
        let cleaners = Cleaners::among(self.pids());
        move |keeper| cleaners.kill(&keeper.pids())
    }

    /// Frees it for another tree. Whatever could not be killed is ours no more.
    pub(in crate::sys) fn dismiss(self) {
        self.keepers.census.set_output(self.link.pid, None);
        if !self.has_said_empty {
            self.keepers.census.abandon(&self.pids());
        } else if !self.has_died {
            self.keepers.put_back(self.link);
        }
    }
}
