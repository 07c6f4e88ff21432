//! One command and everything that it starts: what it says, and how it is ended.

use std::time::Duration;

use anyhow::{Context, Result};
use shardwatch_text::MaskRequests;

use super::KILL_WAIT;
use super::describe::{abandonable, describe, living};
use super::family::{Keeper, Keepers, Pipes};
use super::inspect::{self, ProcessInfo};
use super::news::{News, Taken};
use crate::process::facts::{Leftovers, Process, ProcessId};
use crate::process::spec::Spec;
use crate::process::stack::NativeStacks;
use crate::process::termination::Termination;
use crate::process::tree_event::TreeEvent;
use crate::time::clock::{Instant, sleep};
use crate::time::stop::Stop;

/// Helpers that exit on seeing their parent go, such as Python's resource tracker, are no leaks.
const LINGER: Duration = Duration::from_millis(200);
/// Once the run is stopping, each wait lasts at most this much longer.
const HURRY: Duration = Duration::from_millis(1200);

/// Made by `Host::spawn`. Dropping it kills the tree.
pub struct Tree<'a> {
    keeper: Keeper<'a>,
    pipes: Pipes,
    mask_requests: MaskRequests,
    /// How the command ended, until that has been told.
    termination: Option<Termination>,
    has_exited: bool,
    /// How it ended, while the keeper still looks for the stacks.
    deferred_exit: Option<Termination>,
    /// The processes whose crashes have been caught, in order.
    pub crashes: Vec<Process>,
    /// While a process is held in its crash: when that ends at the latest.
    pub crash_stacks_due: Option<Instant>,
    /// It is not traced, and tracing would give the stacks of crashes that no pipe tells of.
    pub could_be_traced: bool,
    /// What has kept it from being traced.
    pub untraced: Option<String>,
    /// The stacks that have come since they were asked for.
    taken: Vec<Taken>,
}

impl<'a> Tree<'a> {
    pub(crate) fn spawn(
        keepers: &'a Keepers,
        spec: &Spec,
        mask_requests: MaskRequests,
    ) -> Result<Self> {
        let (keeper, pipes) = Keeper::start(keepers, spec)
            .with_context(|| format!("cannot start `{}`", spec.words[0]))?;
        Ok(Self {
            keeper,
            pipes,
            mask_requests,
            termination: None,
            has_exited: false,
            deferred_exit: None,
            crashes: Vec::new(),
            crash_stacks_due: None,
            could_be_traced: spec.can_be_traced() && !spec.may_be_traced,
            untraced: None,
            taken: Vec::new(),
        })
    }

    /// Waits until something may have happened, and returns it. This is safe to cancel.
    pub async fn next(&mut self) -> Vec<TreeEvent> {
        if !self.has_exited {
            tokio::select! {
                () = self.pipes.ready() => {}
                () = self.keeper.ready() => {}
            }
        }
        self.look()
    }

    /// All that has happened since the last look, without waiting.
    pub fn look(&mut self) -> Vec<TreeEvent> {
        // Read against the order of writing, so that nothing that came earlier can be missed.
        self.ask_keeper();
        let messages = self.pipes.messages.drain();
        let output = self.pipes.output.drain();
        self.mask_requests.read(&output);
        if self.termination.is_some() {
            self.mask_requests.finish();
        }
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

    /// As `look`, for a run that cannot wait for a crash's stacks.
    pub fn look_without_stacks(&mut self) -> Vec<TreeEvent> {
        self.ask_keeper();
        if let Some(termination) = self.deferred_exit.take() {
            self.note_exit(termination);
        }
        self.look()
    }

    fn ask_keeper(&mut self) {
        for news in self.keeper.news() {
            match news {
                News::Exited(termination) => self.note_exit(termination),
                News::WillTell(termination) => self.deferred_exit = Some(termination),
                News::Untraced(reason) => drop(self.untraced.get_or_insert(reason)),
                News::Crashing(limit) => self.crash_stacks_due = Some(Instant::now() + limit),
                News::Crashed(Taken {
                    pid,
                    command,
                    rank,
                    stacks,
                }) => {
                    self.crash_stacks_due = None;
                    self.crashes.push(Process {
                        rank,
                        ..Process::crashed(ProcessId(pid), command, Some(stacks))
                    });
                }
                News::Stacks(taken) => self.taken.push(taken),
            }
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
        self.keeper.ask_for_stacks(members, limit);
    }

    /// Waits until `count` members' stacks have come, or none can.
    pub(crate) async fn await_stacks(&mut self, count: usize) {
        loop {
            self.ask_keeper();
            if self.taken.len() >= count || self.keeper.is_empty() || self.keeper.has_died() {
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
        self.keeper.members()
    }

    /// A process that has the members below it, or is the first of them.
    pub fn top(&self) -> Option<ProcessId> {
        self.keeper.top()
    }

    /// How many of its processes are alive, if that is more than `limit`.
    pub(crate) fn processes_above(&self, limit: usize) -> Option<usize> {
        let members = self.members();
        // The keeper's helper is among them while a crash is held.
        if members.len() <= limit || self.crash_stacks_due.is_some() {
            return None;
        }
        let count = living(&members).len();
        (count > limit).then_some(count)
    }

    /// Counts shared pages once for each process.
    pub(crate) fn resident_bytes(&self) -> u64 {
        living(&self.members())
            .iter()
            .map(|info| info.resident_bytes)
            .sum()
    }

    /// How many bytes of memory its processes hold, if that is more than `limit`.
    pub(crate) async fn memory_above(&self, limit: u64) -> Option<u64> {
        let living = living(&self.members());
        if living.iter().map(|info| info.resident_bytes).sum::<u64>() <= limit
            || self.crash_stacks_due.is_some()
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

    /// Ends every process: a request to end, `grace`, a kill, and a bounded wait.
    pub async fn end(mut self, grace: Duration, stop: &Stop) -> Leftovers {
        let mut leftovers = Leftovers::default();
        if self.has_exited && !self.empties_within(LINGER, stop, |_| {}).await {
            let leaks = describe(&living(&self.members())).await;
            let titles = leaks.iter().map(Process::title);
            // MSVC's server for debug information always outstays its compilers.
            leftovers.leaks = titles.filter(|title| !title.contains("mspdbsrv")).collect();
        }
        if !self.has_emptied() && !self.terminate(grace, stop).await {
            let survivors: Vec<_> = self
                .members()
                .iter()
                .filter_map(|member| ProcessInfo::of(member.0))
                .collect();
            for process in describe(&survivors).await {
                leftovers
                    .survivors
                    .push(format!("{}, {}", process.title(), process.condition()));
            }
        }
        self.keeper.dismiss();
        leftovers
    }

    /// Says whether every process has gone.
    async fn terminate(&mut self, grace: Duration, stop: &Stop) -> bool {
        if self.keeper.ask_all_to_end() && self.empties_within(grace, stop, |_| {}).await {
            return true;
        }
        let kill = self.keeper.killer();
        self.empties_within(KILL_WAIT, stop, kill).await
    }

    fn has_emptied(&mut self) -> bool {
        self.ask_keeper();
        self.keeper.is_empty()
    }

    async fn empties_within(
        &mut self,
        limit: Duration,
        stop: &Stop,
        each_round: impl Fn(&Keeper<'_>),
    ) -> bool {
        let emptied = async {
            let mut pause = Duration::from_millis(2);
            while !self.has_emptied() {
                each_round(&self.keeper);
                // A process that writes as it shuts down must not block on a full pipe.
                self.pipes.output.drain();
                tokio::select! {
                    () = self.keeper.ready(), if !self.keeper.has_died() => {}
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
