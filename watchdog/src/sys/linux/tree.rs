//! One command and everything that it starts: what it says, and how it is ended.

use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};

use super::cleaners::Cleaners;
use super::describe::{abandonable, describe};
use super::inspect::{self, Pid, ProcessInfo};
use super::keeper::KILL_WAIT;
use super::keepers::{Keeper, Keepers};
use super::news::{News, Order, Taken};
use super::pipes::PipeReader;
use super::signals::{self, SIGCONT, SIGTERM};
use crate::clock::{Instant, sleep};
use crate::process::{Leftovers, Process, ProcessId};
use crate::spec::{Channel, Spec};
use crate::stack::NativeStacks;
use crate::stop::Stop;
use crate::termination::Termination;
use crate::tree_event::{Tracing, TreeEvent};

/// Helpers that exit on seeing their parent go, such as Python's resource tracker, are no leaks.
const LINGER: Duration = Duration::from_millis(200);
/// Once the run is stopping, each wait lasts at most this much longer.
const HURRY: Duration = Duration::from_millis(1200);

/// Made by `Host::spawn`. Dropping it kills the tree.
pub struct Tree<'a> {
    keepers: &'a Keepers,
    keeper: Keeper,
    output: PipeReader,
    messages: PipeReader,
    /// How the command ended, until that has been told.
    termination: Option<Termination>,
    has_exited: bool,
    /// The keeper has said that no process is left.
    is_empty: bool,
    keeper_died: bool,
    /// The processes whose crashes have been caught, in order.
    pub crashes: Vec<Process>,
    /// While a process is held in its crash: when that ends at the latest.
    pub held_until: Option<Instant>,
    /// What has kept it from being traced.
    pub tracing: Vec<Tracing>,
    /// The stacks that have come since they were asked for.
    taken: Vec<Taken>,
}

impl<'a> Tree<'a> {
    pub(crate) fn spawn(keepers: &'a Keepers, spec: &Spec) -> Result<Self> {
        Self::try_to_spawn(keepers, spec)
            .with_context(|| format!("cannot start `{}`", spec.words[0]))
    }

    fn try_to_spawn(keepers: &'a Keepers, spec: &Spec) -> Result<Self> {
        let (output, stderr) = match &spec.channel {
            Channel::NamedWithOutput { output, .. } => PipeReader::named_with_writer(output)?,
            _ => PipeReader::pipe()?,
        };
        let (messages, stdout) = match &spec.channel {
            Channel::None => (PipeReader::closed(), None),
            Channel::Stdout => PipeReader::pipe().map(|(reader, stdout)| (reader, Some(stdout)))?,
            Channel::Named(path) | Channel::NamedWithOutput { messages: path, .. } => {
                (PipeReader::named(path)?, None)
            }
        };
        let stdout = stdout.as_ref().unwrap_or(&stderr);
        let keeper = keepers.order(spec, [stdout.as_raw_fd(), stderr.as_raw_fd()])?;
        Ok(Self {
            keepers,
            keeper,
            output,
            messages,
            termination: None,
            has_exited: false,
            is_empty: false,
            keeper_died: false,
            crashes: Vec::new(),
            held_until: None,
            tracing: Vec::new(),
            taken: Vec::new(),
        })
    }

    /// Waits until something may have happened, and returns it. This is safe to cancel.
    pub async fn next(&mut self) -> Vec<TreeEvent> {
        if !self.has_exited {
            tokio::select! {
                () = self.messages.ready() => {}
                () = self.output.ready() => {}
                () = self.keeper.ready() => {}
            }
        }
        self.look()
    }

    /// All that has happened since the last look, without waiting.
    pub fn look(&mut self) -> Vec<TreeEvent> {
        // Read against the order of writing, so that nothing that came earlier can be missed.
        self.ask_keeper();
        let messages = self.messages.drain();
        let output = self.output.drain();
        let mut events = Vec::new();
        if !output.is_empty() {
            events.push(TreeEvent::Output(output));
        }
        if !messages.is_empty() {
            events.push(TreeEvent::Message(messages));
        }
        events.extend(self.termination.take().map(TreeEvent::Exited));
        events
    }

    fn ask_keeper(&mut self) {
        let (all_news, is_alive) = self.keeper.news();
        for news in all_news {
            match news {
                News::Exited(termination) => self.note_exit(termination),
                News::Empty => self.is_empty = true,
                News::Tracing(tracing) => self.tracing.push(tracing),
                News::Crashing(limit) => self.held_until = Some(Instant::now() + limit),
                News::Crashed(Taken {
                    pid,
                    command,
                    rank,
                    stacks,
                }) => {
                    self.held_until = None;
                    self.crashes.push(Process {
                        rank,
                        ..Process::crashed(ProcessId(pid), command, Some(stacks))
                    });
                }
                News::Stacks(taken) => self.taken.push(taken),
            }
        }
        if !is_alive {
            self.keeper_died = true;
            self.note_exit(Termination::KeeperDied);
        }
    }

    fn note_exit(&mut self, termination: Termination) {
        if !self.has_exited {
            self.has_exited = true;
            self.termination = Some(termination);
        }
    }

    /// Has the keeper take the stacks of these members within `limit`.
    pub(crate) fn ask_for_stacks(&mut self, members: &[ProcessId], limit: Duration) {
        self.taken.clear();
        if !self.keeper_died {
            // A test may have stopped it.
            signals::send(self.keeper.pid, SIGCONT);
        }
        self.keeper.send(&Order::TakeStacks(
            members.iter().map(|member| member.0).collect(),
            limit,
        ));
    }

    /// Waits until `count` members' stacks have come, or none can.
    pub(crate) async fn await_stacks(&mut self, count: usize) {
        loop {
            self.ask_keeper();
            if self.taken.len() >= count || self.is_empty || self.keeper_died {
                return;
            }
            self.keeper.ready().await;
        }
    }

    pub(crate) fn stacks_of(&mut self, member: ProcessId) -> Option<Result<NativeStacks, String>> {
        let position = self.taken.iter().position(|taken| taken.pid == member.0)?;
        Some(self.taken.swap_remove(position).stacks)
    }

    /// Parents first, and with those that have exited and not been collected.
    pub fn members(&self) -> Vec<ProcessId> {
        self.pids().into_iter().map(ProcessId).collect()
    }

    fn pids(&self) -> Vec<Pid> {
        let roots = if self.keeper_died {
            self.keepers.strays()
        } else {
            inspect::children(self.keeper.pid)
        };
        inspect::pids_with_descendants(roots)
    }

    /// How many of its processes are alive, if that is more than `limit`.
    pub(crate) fn processes_above(&self, limit: usize) -> Option<usize> {
        let pids = self.pids();
        // The keeper's helper is among them while a crash is held.
        if pids.len() <= limit || self.held_until.is_some() {
            return None;
        }
        let count = inspect::living(pids).len();
        (count > limit).then_some(count)
    }

    /// Counts shared pages once for each process.
    pub(crate) fn resident_bytes(&self) -> u64 {
        inspect::living(self.pids())
            .iter()
            .map(|info| info.resident_bytes)
            .sum()
    }

    /// How many bytes of memory its processes hold, if that is more than `limit`.
    pub(crate) async fn memory_above(&self, limit: u64) -> Option<u64> {
        let living = inspect::living(self.pids());
        if living.iter().map(|info| info.resident_bytes).sum::<u64>() <= limit
            || self.held_until.is_some()
        {
            return None;
        }
        // Forked children share their parent's pages, which the cheap sum counts once for each.
        let share = |info: &ProcessInfo| {
            inspect::proportional_bytes(info.pid)
                .or_else(|| Some(ProcessInfo::of(info.pid)?.resident_bytes))
        };
        let bytes = abandonable(move || living.iter().filter_map(share).sum()).await?;
        (bytes > limit).then_some(bytes)
    }

    /// Ends every process: SIGTERM, `grace`, SIGKILL, and a bounded wait.
    pub async fn end(mut self, grace: Duration, stop: &Stop) -> Leftovers {
        let mut leftovers = Leftovers::default();
        if self.has_exited && !self.empties_within(LINGER, stop, |_| {}).await {
            let leaks = describe(&inspect::living(self.pids())).await;
            leftovers.leaks = leaks.iter().map(Process::title).collect();
        }
        if !self.has_emptied() && !self.terminate(grace, stop).await {
            let pids = self.pids();
            self.keepers.abandon(&pids);
            let survivors: Vec<_> = pids.into_iter().filter_map(ProcessInfo::of).collect();
            for process in describe(&survivors).await {
                leftovers
                    .survivors
                    .push(format!("{}, {}", process.title(), process.condition()));
            }
        }
        if self.is_empty && !self.keeper_died {
            self.keepers.put_back(self.keeper);
        }
        leftovers
    }

    /// Says whether every process has gone.
    async fn terminate(&mut self, grace: Duration, stop: &Stop) -> bool {
        let mut pids = self.pids();
        for &pid in &pids {
            signals::send(pid, SIGTERM);
        }
        // A stopped process, the keeper included, acts on nothing until it is continued.
        if !self.keeper_died {
            pids.push(self.keeper.pid);
        }
        for pid in pids {
            signals::send(pid, SIGCONT);
        }
        if self.empties_within(grace, stop, |_| {}).await {
            return true;
        }
        let cleaners = Cleaners::among(self.pids());
        let kill = |tree: &Self| cleaners.kill(&tree.pids());
        self.empties_within(KILL_WAIT, stop, kill).await
    }

    fn has_emptied(&mut self) -> bool {
        if !self.is_empty {
            self.ask_keeper();
        }
        self.is_empty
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
            while !self.has_emptied() {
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
