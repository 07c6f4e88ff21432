//! Notices a crash that tracing has kept from ending its process.
//!
//! A thread waits for us before it dies of a signal. Meanwhile another thread may exit, and the
//! process then seems to have succeeded. Even the stop may be over before we ask for it, and only
//! our SIGCHLD tells of it.

use std::collections::{HashMap, HashSet};

use nix::libc;

use super::follower::FATAL;
use crate::process::termination::{Signal, Termination};
use crate::sys::Pid;
use crate::sys::posix::signals::signal_of;

#[derive(Default)]
pub(super) struct Escapes {
    /// By thread: the signal that it ought to die of.
    doomed: HashMap<Pid, Signal>,
    /// The threads whose faults we have looked at, and found harmless.
    spared: HashSet<Pid>,
    /// What the command is to count as killed by.
    pub signal: Option<Signal>,
}

impl Escapes {
    /// SIGCHLD has told of a thread's stop. Every stop for an event has SIGTRAP as its signal.
    pub(super) fn note_trap(&mut self, thread: Pid, signal: i32) {
        if FATAL.contains(&signal) && signal != libc::SIGTRAP && !self.spared.contains(&thread) {
            self.doom(thread, signal_of(signal));
        }
    }

    pub(super) fn doom(&mut self, thread: Pid, signal: Signal) {
        self.doomed.insert(thread, signal);
    }

    pub(super) fn spare(&mut self, thread: Pid) {
        self.doomed.remove(&thread);
        self.spared.insert(thread);
    }

    pub(super) fn note_exit(&mut self, thread: Pid, termination: &Termination) {
        self.spared.remove(&thread);
        if let Some(signal) = self.doomed.remove(&thread)
            && termination.code().is_some()
        {
            self.signal.get_or_insert(signal);
        }
    }
}
