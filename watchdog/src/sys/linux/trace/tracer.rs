//! The keeper's side of tracing: hears of each stop and exit, and has stacks taken one occasion at a time.

use std::collections::{HashSet, VecDeque};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::libc;

use super::crash_pipe::CrashListener;
use super::escapes::Escapes;
use super::follower::{self, FATAL, Finding, Follower};
use super::programs::Kind;
use super::ptrace::{self, Pause};
use super::stack_capture::{STOP_WAIT, StackCapture, StackRequest};
use crate::process::spec::Spec;
use crate::process::stack::Fault;
use crate::process::termination::{Signal, Termination};
use crate::sys::Pid;
use crate::sys::inspect;
use crate::sys::news::News;

/// A test may have its children crash on purpose, and must not be slowed without end for that.
const MOST_CRASHES_OF_CHILDREN: usize = 8;
/// Each signal waits for us, and each call that is started again takes longer. Past these counts a
/// tree is let go.
const MOST_SIGNALS: usize = 200;
const MOST_RESTARTED_CALLS: usize = 2;
/// A program may handle faults as a matter of course, and must not be slowed without end for that.
const MOST_HELD_FAULTS: usize = 32;
/// How long a crashed thread gets to end its process before the others run again.
const DEATH_WAIT: Duration = Duration::from_millis(800);
const SEARCH_POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(in crate::sys::linux) struct Tracer {
    follower: Follower,
    tree: TreeState,
    /// What the runner has yet to be told.
    pub news: Vec<News>,
}

/// What lasts for one command.
#[derive(Default)]
struct TreeState {
    root: Pid,
    /// How long the stacks of a crash may take.
    limit: Duration,
    /// Otherwise each thread that stops is let go.
    is_following: bool,
    listeners: Vec<CrashListener>,
    capture: Option<StackCapture>,
    waiting: VecDeque<StackRequest>,
    crashes_of_children: usize,
    /// The signal that the command itself was about to die of.
    fatal_signal: Option<Signal>,
    escapes: Escapes,
    handover: Option<Handover>,
    signals: usize,
    held_faults: usize,
    restarted_calls: usize,
    /// The other threads of processes that have crashed, and until when each is held.
    bystanders: VecDeque<(Instant, Pid, Pause)>,
}

/// A debugger that is held at its start until we have let go of every other thread.
struct Handover {
    debugger: Pid,
    awaited: HashSet<Pid>,
    deadline: Instant,
}

impl Tracer {
    /// Called with the new process before it starts the command of `spec`.
    pub(in crate::sys::linux) fn adopt(&mut self, root: Pid, spec: &Spec) {
        self.tree.root = root;
        let Some(limit) = spec.crash_stacks else {
            return;
        };
        self.tree.limit = limit;
        if let Some(pipe) = &spec.crash_pipe {
            self.tree.listeners.extend(CrashListener::open(pipe));
        }
        if spec.tracing_limit().is_none() {
            return;
        }
        self.follower.follows_all_children = spec.is_a_harness;
        match ptrace::seize(root, ptrace::THREADS) {
            Ok(()) => self.tree.is_following = true,
            Err(error) => self.give_up(ptrace::refusal(error)),
        }
    }

    /// Called when no process is left.
    pub(in crate::sys::linux) fn clear(&mut self) {
        self.tree = TreeState::default();
    }

    fn give_up(&mut self, reason: String) {
        self.news.push(News::Untraced(reason));
    }

    /// Takes the stacks of `processes`. Afterwards other debuggers can attach to them.
    pub(in crate::sys::linux) fn take_stacks(&mut self, processes: Vec<Pid>, limit: Duration) {
        self.tree.is_following = false;
        self.tree.waiting.push_back(StackRequest {
            processes,
            fault: None,
            pause: None,
            limit,
        });
    }

    /// Takes what SIGCHLD has said of a stop.
    pub(in crate::sys::linux) fn note_trap(&mut self, trap: Option<(Pid, i32)>) {
        if let Some((thread, signal)) = trap {
            self.tree.escapes.note_trap(thread, signal);
        }
    }

    pub(in crate::sys::linux) fn note_stop(&mut self, thread: Pid, wait_status: i32) {
        let pause = Pause::of(wait_status);
        match pause {
            Pause::Interrupt => drop(ptrace::undo_interruption(thread, || true)),
            Pause::Signal(signal) => self.note_signal(thread, signal),
            _ => {}
        }
        if let Some(handover) = &mut self.tree.handover {
            handover.awaited.remove(&thread);
        }
        if self
            .tree
            .capture
            .as_mut()
            .is_some_and(|capture| capture.hold(thread, pause))
        {
            return;
        }
        if !self.tree.is_following {
            return ptrace::detach(thread, pause);
        }
        match self.follower.look_at(thread, pause) {
            Finding::SecondFault if self.tree.held_faults < MOST_HELD_FAULTS => {
                self.tree.held_faults += 1;
                let until = Instant::now() + DEATH_WAIT;
                self.tree.bystanders.push_back((until, thread, pause));
            }
            Finding::Nothing | Finding::SecondFault => ptrace::resume(thread, pause),
            Finding::Crash(pid, fault) => self.note_crash(pid, fault, Some(pause)),
            Finding::Program(kind, name) => {
                self.give_up(format!("`{name}` does not work if it is traced"));
                if kind == Kind::Debugger {
                    self.hand_over(thread);
                } else {
                    ptrace::detach(thread, pause);
                }
            }
        }
    }

    /// Keeps a signal from doing more to a traced thread than it would to another.
    fn note_signal(&mut self, thread: Pid, signal: i32) {
        if FATAL.contains(&signal) {
            self.tree.escapes.spare(thread);
        }
        if ptrace::undo_interruption(thread, || follower::is_ignored(thread, signal)) {
            self.tree.restarted_calls += 1;
        }
        self.tree.signals += usize::from(signal != libc::SIGCHLD);
        let is_too_much =
            self.tree.signals > MOST_SIGNALS || self.tree.restarted_calls > MOST_RESTARTED_CALLS;
        if is_too_much && std::mem::take(&mut self.tree.is_following) {
            self.give_up("it gets so many signals that tracing would slow it".into());
        }
    }

    fn note_crash(&mut self, pid: Pid, fault: Fault, pause: Option<Pause>) {
        if let Some(signal) = &fault.signal {
            self.tree.escapes.doom(fault.thread, signal.clone());
        }
        if pid == self.tree.root {
            self.tree.fatal_signal = self.tree.fatal_signal.take().or(fault.signal.clone());
        } else {
            self.tree.crashes_of_children += 1;
        }
        let is_queued = self
            .tree
            .waiting
            .iter()
            .any(|request| request.processes == [pid]);
        if is_queued {
            // It dies with the thread that crashed first.
            return;
        }
        if pid == self.tree.root || self.tree.crashes_of_children <= MOST_CRASHES_OF_CHILDREN {
            self.tree.waiting.push_back(StackRequest {
                processes: vec![pid],
                fault: Some(fault),
                pause,
                limit: self.tree.limit,
            });
        } else if let Some(pause) = pause {
            ptrace::resume(fault.thread, pause);
        }
    }

    fn hand_over(&mut self, debugger: Pid) {
        self.tree.is_following = false;
        let threads = inspect::own_descendants()
            .into_iter()
            .flat_map(inspect::threads);
        let is_ours = |thread: &Pid| *thread != debugger && ptrace::interrupt(*thread).is_ok();
        self.tree.handover = Some(Handover {
            debugger,
            awaited: threads.filter(is_ours).collect(),
            deadline: Instant::now() + STOP_WAIT,
        });
    }

    /// Returns how the thread or process would have ended if nobody had held it.
    pub(in crate::sys::linux) fn note_exit(
        &mut self,
        thread: Pid,
        termination: Termination,
    ) -> Termination {
        self.follower.forget(thread);
        self.tree.escapes.note_exit(thread, &termination);
        self.tree
            .bystanders
            .retain(|(_, stopped, _)| *stopped != thread);
        if let Some(capture) = &mut self.tree.capture {
            capture.note_exit(thread);
        }
        if let Some(handover) = &mut self.tree.handover {
            handover.awaited.remove(&thread);
        }
        if thread != self.tree.root {
            return termination;
        }
        for listener in &mut self.tree.listeners {
            listener.flush();
        }
        // Another thread may have exited in the moment before we stopped it.
        self.tree
            .fatal_signal
            .take()
            .or(self.tree.escapes.signal.take())
            .map_or(termination, Termination::killed_by)
    }

    /// Does whatever has become possible.
    pub(in crate::sys::linux) fn advance(&mut self) {
        while let Some((_, thread, pause)) = self
            .tree
            .bystanders
            .pop_front_if(|(until, ..)| Instant::now() >= *until)
        {
            self.release(thread, pause);
        }
        let is_ready = |handover: &mut Handover| {
            handover.awaited.is_empty() || Instant::now() >= handover.deadline
        };
        if let Some(handover) = self.tree.handover.take_if(is_ready) {
            ptrace::detach(handover.debugger, Pause::Exec);
        }
        if self.tree.capture.is_none() {
            self.listen();
        }
        loop {
            if self.tree.capture.is_none()
                && let Some(request) = self.tree.waiting.pop_front()
            {
                if request.fault.is_some() {
                    self.news.push(News::Crashing(request.limit));
                }
                let capture = self.tree.capture.insert(StackCapture::begin(request));
                // Those that are held already will not stop again.
                let bystanders = &mut self.tree.bystanders;
                bystanders.retain(|(_, thread, pause)| !capture.hold(*thread, *pause));
            }
            match self.tree.capture.take_if(StackCapture::advance) {
                Some(capture) => self.finish(capture),
                None => return,
            }
        }
    }

    fn listen(&mut self) {
        let mut crashes = Vec::new();
        let mut invitations = Vec::new();
        for listener in &mut self.tree.listeners {
            crashes.extend(listener.listen());
            invitations.append(&mut listener.invitations);
        }
        if !invitations.is_empty() {
            self.tree.listeners.retain(CrashListener::is_in_use);
        }
        self.tree
            .listeners
            .extend(invitations.iter().flat_map(CrashListener::join));
        for (pid, fault) in crashes {
            self.note_crash(pid, fault, None);
        }
    }

    fn finish(&mut self, capture: StackCapture) {
        let at_fault = capture.request.fault.as_ref().map(|fault| fault.thread);
        let is_crash = at_fault.is_some();
        let (answers, stopped) = capture.finish();
        self.news.extend(answers.into_iter().map(if is_crash {
            News::Crashed
        } else {
            News::Stacks
        }));
        for (thread, pause) in stopped {
            // Untraced, they would be dead by now. They must not finish their test, or exit.
            if is_crash && at_fault != Some(thread) {
                self.tree
                    .bystanders
                    .push_back((Instant::now() + DEATH_WAIT, thread, pause));
            } else {
                self.release(thread, pause);
            }
        }
    }

    fn release(&self, thread: Pid, pause: Pause) {
        if self.tree.is_following {
            ptrace::resume(thread, pause);
        } else {
            ptrace::detach(thread, pause);
        }
    }

    /// What to wait for, apart from a stop or an exit: input on some descriptors, and a time.
    pub(in crate::sys::linux) fn wanted(&self) -> (Vec<BorrowedFd<'_>>, Option<Instant>) {
        if let Some(capture) = &self.tree.capture {
            return (Vec::new(), Some(capture.due()));
        }
        let listeners = &self.tree.listeners;
        let descriptors: Vec<_> = listeners
            .iter()
            .filter_map(CrashListener::descriptor)
            .collect();
        let is_searching = descriptors.len() < listeners.len();
        let times = [
            is_searching.then(|| Instant::now() + SEARCH_POLL),
            self.tree
                .handover
                .as_ref()
                .map(|handover| handover.deadline),
            self.tree.bystanders.front().map(|(until, ..)| *until),
        ];
        (descriptors, times.into_iter().flatten().min())
    }
}
