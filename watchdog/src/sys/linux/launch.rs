//! Starts a keeper's command, and gives the keeper a moment with the new process before it runs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;

use nix::fcntl::OFlag;
use nix::libc;
use nix::unistd::{ForkResult, fork, pipe2};

use super::control::confine;
use crate::process::spec::Spec;
use crate::process::termination::Termination;
use crate::sys::Pid;
use crate::sys::posix::control::{command_of, means_no_room};

/// A process that is to become the command.
pub(super) struct Launched {
    pub pid: Pid,
    program: String,
    /// Holds the reason if it could not.
    complaint: File,
}

/// `fds` are for standard output and standard error. `adopt` is called before the command starts,
/// since a quick crash would otherwise come first.
pub(super) fn launch(
    spec: &Spec,
    fds: Vec<OwnedFd>,
    adopt: impl FnOnce(Pid),
) -> Result<Launched, Termination> {
    try_to_launch(spec, fds, adopt).map_err(|error| {
        Termination::not_started(&spec.words[0], &error.to_string(), means_no_room(&error))
    })
}

fn try_to_launch(spec: &Spec, fds: Vec<OwnedFd>, adopt: impl FnOnce(Pid)) -> io::Result<Launched> {
    let mut command = command_of(spec, fds)?;
    confine(&mut command);
    let (gate, gate_holder) = pipe2(OFlag::O_CLOEXEC)?;
    let (complaint, complainer) = pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
    // SAFETY: a keeper starts no thread, so no lock can be held in the child.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => {
            adopt(child.as_raw());
            Ok(Launched {
                pid: child.as_raw(),
                program: spec.words[0].clone(),
                complaint: complaint.into(),
            })
        }
        ForkResult::Child => {
            drop(gate_holder);
            // This returns once the keeper has closed its end too.
            let _ = File::from(gate).read(&mut [0]);
            let error = command.exec();
            let words = serde_json::to_vec(&(error.to_string(), means_no_room(&error)));
            let _ = File::from(complainer).write_all(&words.unwrap_or_default());
            // SAFETY: it only ends this process, without the keeper's own clearing up.
            unsafe { libc::_exit(127) }
        }
    }
}

impl Launched {
    /// How the command ended, given how its process did.
    pub(super) fn ending(mut self, termination: Termination) -> Termination {
        let mut words = Vec::new();
        let _ = self.complaint.read_to_end(&mut words);
        match serde_json::from_slice::<(String, bool)>(&words) {
            Ok((error, had_no_room)) => {
                Termination::not_started(&self.program, &error, had_no_room)
            }
            Err(_) => termination,
        }
    }
}
