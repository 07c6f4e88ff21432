//! One supervised process tree with its session: its events in order, or why no more will come.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use shardwatch_gpu_probes::DeviceEvidence;
use shardwatch_reports::record::Phase;
use shardwatch_runners::{
    Action, Dump, Event, MemberId, Request, RequestEnd, RunStatusAtExit, Session, Step, TestEvent,
};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{
    self as watchdog, Branch, Leftovers, Meter, Process, ProcessId, Scope, Stop, Tree, TreeEvent,
};

use super::evidence::{self, EvidenceRequest};
use crate::devices::TreeWatch;
use crate::protocol::{Evidence, MemberOrder, Reply, Shutdown};
use crate::timeouts::TEARDOWN_GRACE;
use crate::verdict::TroubleKind;

/// How long a process gets to show that it has heard an interrupt.
const INTERRUPT_WAIT: Duration = Duration::from_millis(300);
/// How long a process gets to die once the stacks of its crash are taken.
const DEATH_WAIT: Duration = Duration::from_secs(1);
const IDLE_POLL: Duration = Duration::from_millis(20);

/// Whoever writes to a pipe that is being waited on pays for waking us, which costs a suite of short
/// tests a tenth of its time. So a line that says little at a time is left alone for a moment.
const NAP: Duration = Duration::from_millis(4);
const LITTLE: usize = 16 << 10;
/// A line that has asked a question so lately will probably ask another, and must not wait.
const QUESTIONS_LAST: Duration = Duration::from_millis(30);

pub(in crate::supervise) struct Worker<'a> {
    tree: Tree<'a>,
    session: Box<dyn Session + 'a>,
    meter: Meter,
    /// A controller has none.
    pub devices: Option<TreeWatch<'a>>,
    /// Events that have not been passed on.
    events: VecDeque<Event>,
    /// Output that has not been passed on. `None` if nobody wants it.
    unstreamed: Option<Vec<u8>>,
    has_exited: bool,
    /// The deadline for which the pipes have had their last look.
    last_look: Option<Instant>,
    /// The process in the tree that can be told to break off its test, once evidence has shown it.
    interruptible: Option<Dump>,
    /// How many of the tree's crashes came in tests that have finished.
    old_crashes: usize,
    /// In a followed line: the processes that were there before its tests.
    others: Vec<ProcessId>,
    /// It is a followed line, and so has the supervisor to itself.
    pub is_alone: bool,
    has_said_little: bool,
    last_answer: Instant,
}

/// What a wait for a worker ends in.
#[expect(clippy::large_enum_variant, reason = "most of them are replies")]
pub(in crate::supervise) enum Heard {
    Reply(Reply),
    Output(Vec<u8>),
}

impl<'a> Worker<'a> {
    /// `events` are those that the session knew of before the tree started.
    pub(in crate::supervise) fn new(
        tree: Tree<'a>,
        session: Box<dyn Session + 'a>,
        meter: Meter,
        events: Vec<Event>,
        streams: bool,
    ) -> Self {
        Self {
            tree,
            session,
            meter,
            devices: None,
            events: events.into(),
            unstreamed: streams.then(Vec::new),
            has_exited: false,
            last_look: None,
            interruptible: None,
            old_crashes: 0,
            others: Vec::new(),
            is_alone: false,
            has_said_little: false,
            last_answer: Instant::default(),
        }
    }

    /// Hands the running process a further request.
    pub(in crate::supervise) fn request(&mut self, request: &Request) -> Result<Reply> {
        if matches!(request, Request::Leave { .. }) && self.meter.is_near_memory_limit(&self.tree) {
            return Ok(Reply::NearMemoryLimit);
        }
        let Step { action, events } = self.session.request(request)?;
        if let Action::None = action {
            return Ok(Reply::Answered(events));
        }
        // They come before whatever an idle process has said, such as that it died.
        for event in events.into_iter().rev() {
            self.events.push_front(event);
        }
        Ok(Reply::Underway)
    }

    /// Whether the new process is waiting for the controller. If it cannot be released, its events
    /// say so.
    pub(in crate::supervise) fn awaits_controller(&mut self) -> bool {
        self.session.awaits_controller().unwrap_or_else(|error| {
            self.events
                .push_back(Event::Ended(RequestEnd::Garbled(format!(
                    "could not be started: {error:#}"
                ))));
            false
        })
    }

    /// What can be had without waiting.
    pub(in crate::supervise) fn heard_already(&mut self) -> Option<Heard> {
        match &mut self.unstreamed {
            Some(output) if !output.is_empty() => Some(Heard::Output(std::mem::take(output))),
            _ => self
                .events
                .pop_front()
                .map(|event| Heard::Reply(Reply::Event(event))),
        }
    }

    /// Waits for the next event. Output is no event, so it never puts the deadline off.
    pub(in crate::supervise) async fn listen(&mut self, deadline: Instant, stop: &Stop) -> Heard {
        loop {
            if let Some(heard) = self.heard_already() {
                return heard;
            } else if let Some(reason) = stop.get() {
                return Heard::Reply(Reply::Stopped(reason));
            } else if self.last_look == Some(deadline) {
                let crash_ends_by = self.tree.crash_stacks_due.map(|due| due + DEATH_WAIT);
                return Heard::Reply(Reply::Deadline { crash_ends_by });
            }
            if Instant::now() >= self.meter.due {
                if let Some(breach) = self.meter.check(&self.tree).await {
                    return Heard::Reply(Reply::Breach(breach));
                }
                self.events
                    .extend(self.session.look_around(&|| self.tree.members()));
                if !self.events.is_empty() {
                    continue;
                }
            }
            if self.is_alone && self.has_said_little && self.last_answer.elapsed() > QUESTIONS_LAST
            {
                // The runtime's own sleep would still be woken by the pipes.
                std::thread::sleep(NAP);
            }
            let mut happened = tokio::select! {
                biased;
                happened = self.tree.next(), if !self.has_exited => Some(happened),
                _ = stop.wait() => None,
                () = clock::sleep_until(deadline.min(self.meter.due)) => None,
            };
            // We may be the ones who were delayed, so the pipes get a last look before anyone is
            // blamed.
            if stop.get().is_some() {
                let last = self.tree.look_without_stacks();
                happened.get_or_insert_default().extend(last);
            } else if Instant::now() >= deadline {
                happened.get_or_insert_with(|| self.tree.look());
                self.last_look = Some(deadline);
            }
            self.take_in(happened.unwrap_or_default());
        }
    }

    fn take_in(&mut self, happened: Vec<TreeEvent>) {
        let size = |event: &TreeEvent| match event {
            TreeEvent::Output(bytes) | TreeEvent::Message(bytes) => bytes.len(),
            TreeEvent::Exited(_) => 0,
        };
        self.has_said_little = (1..LITTLE).contains(&happened.iter().map(size).sum());
        for event in happened {
            self.has_exited |= matches!(event, TreeEvent::Exited(_));
            let printed = match &event {
                TreeEvent::Output(bytes) if self.unstreamed.is_some() => Some(bytes.clone()),
                _ => None,
            };
            let events = self.session.feed(event);
            if let (Some(printed), Some(unstreamed)) = (printed, &mut self.unstreamed) {
                unstreamed.extend(self.session.for_console(printed));
            }
            if events.iter().any(Event::ends_a_test) {
                self.old_crashes = self.tree.crashes.len();
            }
            self.events.extend(events);
        }
    }

    /// Takes the evidence that suits `kind`, on the whole tree or on one `member` and what it
    /// started.
    pub(in crate::supervise) async fn investigate(
        &mut self,
        request: EvidenceRequest<'_>,
    ) -> Option<Box<Evidence>> {
        let mut position = self.session.position(request.member);
        if request.only_in_exit && position.phase != Phase::Exit {
            return None;
        }
        let below = request.member.and_then(|member| self.branch_of(member));
        let mut findings =
            evidence::take(&mut self.tree, below, &position, self.old_crashes, &request).await;
        let stuck = &findings.snapshot.processes;
        if let Some(devices) = &self.devices
            && request.kind.is_stuck()
            && !stuck.is_empty()
        {
            findings.devices = devices.at_hang(stuck).await;
        } else if let (Some(devices), TroubleKind::Died(_)) = (&self.devices, &request.kind) {
            findings.devices.dumps = devices.dumps_of_faults().await;
        }
        // The process will never write it now.
        for stacks in findings.processes().into_iter().filter_map(Process::native) {
            position.output += &stacks.unflushed;
        }
        let in_tree = self.tree.members();
        self.interruptible = position
            .dump
            .clone()
            // One rank's teardown would wait for the others.
            .filter(|dump| in_tree.contains(&dump.process) && position.rank_dumps.is_empty());
        let happened = self.tree.look();
        self.take_in(happened);
        Some(Box::new(Evidence {
            position,
            findings,
            late_events: self.events.drain(..).collect(),
        }))
    }

    pub(in crate::supervise) async fn evidence_on_fault(&self) -> DeviceEvidence {
        match &self.devices {
            Some(devices) => devices.at_fault(&self.tree.members()).await,
            None => DeviceEvidence::default(),
        }
    }

    fn branch_of(&self, member: MemberId) -> Option<Branch> {
        match member {
            MemberId::Process(process) => Some(Branch::of(process)),
            MemberId::Job(job) => self.session.processes_of(job),
        }
    }

    pub(in crate::supervise) fn obey(
        &mut self,
        member: MemberId,
        order: MemberOrder,
    ) -> Result<()> {
        match order {
            MemberOrder::Tell(directive) => {
                if self.session.direct(member, directive)? {
                    self.last_answer = Instant::now();
                }
            }
            MemberOrder::Kill => self.kill(self.branch_of(member)),
            MemberOrder::KillHarness => {
                if let MemberId::Job(job) = member {
                    self.kill(self.session.harness_of(job).map(Branch::of));
                }
            }
            MemberOrder::RememberOthers => self.others = self.tree.members(),
            MemberOrder::KillOrphans => {
                let others = self.others.iter().copied();
                let spared: HashSet<_> = others.flat_map(watchdog::with_descendants).collect();
                let members = self.tree.members().into_iter();
                members
                    .filter(|id| !spared.contains(id))
                    .for_each(watchdog::kill);
            }
        }
        Ok(())
    }

    /// Only a process that is in the tree is ever signalled.
    fn kill(&self, branch: Option<Branch>) {
        let scope = branch.map(|branch| Scope {
            below: Some(branch),
            main: None,
        });
        for id in scope.iter().flat_map(|scope| scope.members(&self.tree)) {
            watchdog::kill(id);
        }
    }

    /// Lets a process whose word no longer counts release what it holds, if it can do so quickly.
    pub(in crate::supervise) async fn prepare_end(
        &mut self,
        shutdown: Shutdown,
        grace: Duration,
        stop: &Stop,
    ) {
        let can_exit = match shutdown {
            Shutdown::AtOnce | Shutdown::WithTheRun => false,
            Shutdown::Politely => true,
            Shutdown::AfterInterrupt => self.interrupt(stop).await,
        };
        let exit = Request::Exit {
            had_red: true,
            run_status: RunStatusAtExit::Unfinished,
        };
        if can_exit && matches!(self.request(&exit), Ok(Reply::Underway)) {
            self.wait_for(|_| false, grace.max(TEARDOWN_GRACE), stop)
                .await;
        }
    }

    /// Says whether the process has broken off its test. Native code cannot.
    async fn interrupt(&mut self, stop: &Stop) -> bool {
        let Some(dump) = &self.interruptible else {
            return false;
        };
        if !dump.interrupt() {
            return false;
        }
        self.wait_for(
            |event| matches!(event, Event::Test(TestEvent::Interrupted)),
            INTERRUPT_WAIT,
            stop,
        )
        .await
    }

    /// Drops events until one `is_wanted` or the process exits, and says whether one was.
    async fn wait_for(
        &mut self,
        is_wanted: fn(&Event) -> bool,
        limit: Duration,
        stop: &Stop,
    ) -> bool {
        let heard = async {
            while !self.has_exited {
                let happened = self.tree.next().await;
                self.take_in(happened);
                if self.events.drain(..).any(|event| is_wanted(&event)) {
                    return true;
                }
            }
            false
        };
        tokio::select! {
            was_heard = heard => was_heard,
            () = clock::sleep(limit) => false,
            () = stop.after(TEARDOWN_GRACE) => false,
        }
    }

    pub(in crate::supervise) fn top(&self) -> Option<ProcessId> {
        self.tree.top()
    }

    pub(in crate::supervise) fn has_processes(&self) -> bool {
        !self.tree.members().is_empty()
    }

    /// Throws away what its processes print, so that none blocks. This never ends.
    pub(in crate::supervise) async fn ignore_output(&mut self) {
        loop {
            if self.tree.look().is_empty() {
                clock::sleep(IDLE_POLL).await;
            }
            tokio::task::yield_now().await;
        }
    }

    pub(in crate::supervise) async fn end(self, grace: Duration, stop: &Stop) -> Leftovers {
        self.tree.end(grace, stop).await
    }
}
