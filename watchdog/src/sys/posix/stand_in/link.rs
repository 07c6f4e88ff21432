//! A stand-in's link to shardwatch.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;

use camino::Utf8Path;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::signals;
use crate::process::facts::ProcessId;
use crate::process::stand_in::{EVENTS, Envelope, Files, Order, Report};
use crate::sys::posix::pipes::named_pipe;

/// How long a wait may overlook a signal, or the end of a child.
pub(super) const POLL_MILLISECONDS: u8 = 20;

pub(super) struct Link {
    id: ProcessId,
    pub files: Files,
    /// Whoever writes to `events` holds a lock on this.
    shared_folder: File,
    events: File,
    notices: File,
}

impl Link {
    pub(super) fn open(shared_folder: &Utf8Path) -> io::Result<Self> {
        let id = ProcessId(std::process::id().cast_signed());
        let files = Files::of(shared_folder, id);
        std::fs::create_dir_all(&files.folder)?;
        Ok(Self {
            id,
            shared_folder: File::open(shared_folder)?,
            events: File::options()
                .write(true)
                .open(shared_folder.join(EVENTS))?,
            notices: named_pipe(&files.notices())?,
            files,
        })
    }

    /// A signal breaks the wait off, since it may mean that nobody listens any more.
    pub(super) fn ask(&mut self, report: Report) -> io::Result<Order> {
        self.tell(report)?;
        while !signals::has_come() {
            let mut waited_for = [PollFd::new(self.notices.as_fd(), PollFlags::POLLIN)];
            match poll(&mut waited_for, POLL_MILLISECONDS) {
                Ok(0) | Err(Errno::EINTR) => continue,
                Ok(_) => self.notices.read_exact(&mut [0])?,
                Err(error) => return Err(error.into()),
            }
            return Ok(serde_json::from_slice(&std::fs::read(self.files.order())?)?);
        }
        Err(ErrorKind::Interrupted.into())
    }

    fn tell(&mut self, report: Report) -> io::Result<()> {
        let stand_in = self.id;
        let mut line = serde_json::to_vec(&Envelope { stand_in, report })?;
        line.push(b'\n');
        self.shared_folder.lock()?;
        let written = self.events.write_all(&line);
        self.shared_folder.unlock().and(written)
    }
}
