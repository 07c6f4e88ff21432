//! Looks at each stop of a traced thread, and tells a crash from all that must go on as if untraced.

use std::collections::HashMap;

use nix::libc;

use super::programs::{self, Kind, Programs};
use super::ptrace::{self, Pause};
use crate::process::stack::Fault;
use crate::sys::Pid;
use crate::sys::inspect::{self, has_signal};
use crate::sys::posix::signals::signal_of;

pub(super) const FATAL: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGABRT,
    libc::SIGTRAP,
    libc::SIGSYS,
];
const IGNORED_BY_DEFAULT: [i32; 3] = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH];

/// What a stop calls for.
pub(super) enum Finding {
    Nothing,
    /// This process is about to die.
    Crash(Pid, Fault),
    /// A handler is to take this fault, and may still be busy with another thread's. One that
    /// reports a crash first removes itself, and this thread would then die unseen.
    SecondFault,
    /// The process has started a program of this kind and name.
    Program(Kind, String),
}

#[derive(Default)]
pub(super) struct Follower {
    pub follows_all_children: bool,
    programs: Programs,
    /// By thread: the latest fatal signal that a handler took, and its address. A handler that
    /// raises the signal again does so without the address.
    handled: HashMap<Pid, (i32, Option<u64>)>,
}

impl Follower {
    pub(super) fn look_at(&mut self, thread: Pid, pause: Pause) -> Finding {
        match pause {
            Pause::Signal(signal) if FATAL.contains(&signal) => self
                .look_at_fault(thread, signal)
                .unwrap_or(Finding::Nothing),
            Pause::Exec => match self.programs.kind_of(thread) {
                Kind::Plain if !self.follows_all_children => {
                    ptrace::set_options(thread, ptrace::THREADS);
                    Finding::Nothing
                }
                Kind::Plain | Kind::Wrapper => {
                    ptrace::set_options(thread, ptrace::THREADS_AND_CHILDREN);
                    Finding::Nothing
                }
                kind => Finding::Program(kind, programs::name_of(&format!("/proc/{thread}/exe"))),
            },
            Pause::Signal(_) | Pause::GroupStop | Pause::Interrupt | Pause::Birth => {
                Finding::Nothing
            }
        }
    }

    fn look_at_fault(&mut self, thread: Pid, signal: i32) -> Option<Finding> {
        let status = inspect::status(thread)?;
        let address = ptrace::fault_address(thread);
        if has_signal(status.caught | status.ignored, signal) {
            let is_busy = |other: &Pid| *other != thread && self.handled.contains_key(other);
            let is_second = inspect::threads(status.process).iter().any(is_busy);
            self.handled.insert(thread, (signal, address));
            return is_second.then_some(Finding::SecondFault);
        }
        // A wrapper raises the signal that its child has died of.
        if address.is_none() && self.programs.kind_of(thread) == Kind::Wrapper {
            return None;
        }
        let earlier = self.handled.remove(&thread);
        let earlier_address = earlier
            .filter(|(first, _)| *first == signal)
            .and_then(|(_, address)| address);
        let fault = Fault {
            thread,
            signal: Some(signal_of(signal)),
            address: address.or(earlier_address),
            was_handled: earlier.is_some(),
            ..Fault::default()
        };
        Some(Finding::Crash(status.process, fault))
    }

    pub(super) fn forget(&mut self, thread: Pid) {
        self.handled.remove(&thread);
    }
}

pub(super) fn is_ignored(thread: Pid, signal: i32) -> bool {
    inspect::status(thread).is_some_and(|status| {
        has_signal(status.ignored, signal)
            || (IGNORED_BY_DEFAULT.contains(&signal) && !has_signal(status.caught, signal))
    })
}
