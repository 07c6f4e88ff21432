//! Notices the crash of a process that is not traced, by what its own handler writes.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use camino::Utf8Path;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::process::spec::CrashPipe;
use crate::process::stack::Fault;
use crate::sys::Pid;
use crate::sys::inspect;
use crate::sys::posix::pipes::{named_pipe, open_named_pipe};

/// How long the writer gets to reach its next write.
const SEARCH_LIMIT: Duration = Duration::from_millis(500);
/// So that a process which never stops writing cannot keep the keeper from its other work.
const MOST_PACKETS: usize = 1000;

pub(super) struct CrashListener {
    pipe: File,
    copy: File,
    settings: CrashPipe,
    /// The further pipes that processes have asked to have listened to.
    pub invitations: Vec<CrashPipe>,
    /// Until when to look for the process that has announced a crash.
    search_ends: Option<Instant>,
}

impl CrashListener {
    pub(super) fn open(settings: &CrashPipe) -> io::Result<Self> {
        Self::with_pipe(named_pipe(&settings.path)?, settings)
    }

    /// For a pipe that a process has made.
    pub(super) fn join(settings: &CrashPipe) -> io::Result<Self> {
        Self::with_pipe(open_named_pipe(&settings.path)?, settings)
    }

    fn with_pipe(pipe: File, settings: &CrashPipe) -> io::Result<Self> {
        let copy = File::options()
            .append(true)
            .create(true)
            .open(&settings.copy)?;
        // This is rounded up to the room for one packet. Without it, no writer is ever found.
        let _ = fcntl(&pipe, FcntlArg::F_SETPIPE_SZ(1));
        Ok(Self {
            pipe,
            copy,
            settings: settings.clone(),
            invitations: Vec::new(),
            search_ends: None,
        })
    }

    /// The pipe of a process that has ended is removed.
    pub(super) fn is_in_use(&self) -> bool {
        self.pipe.metadata().is_ok_and(|pipe| pipe.nlink() > 0)
    }

    /// What to wait on, or `None` while the writer is being looked for.
    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.search_ends.is_none().then(|| self.pipe.as_fd())
    }

    /// Passes on what has been written, up to an announcement. Returns the process that made one.
    pub(super) fn listen(&mut self) -> Option<(Pid, Fault)> {
        if self.search_ends.is_none() && self.copy_packets() {
            self.search_ends = Some(Instant::now() + SEARCH_LIMIT);
        }
        let deadline = self.search_ends?;
        let writer = self.waiting_writer();
        if writer.is_some() || Instant::now() >= deadline {
            self.search_ends = None;
        }
        writer
    }

    /// Passes on what is left by a process that has ended.
    pub(super) fn flush(&mut self) {
        if self.copy_packets() {
            self.copy_packets();
        }
    }

    /// Says whether it stopped at an announcement.
    fn copy_packets(&mut self) -> bool {
        let mut packet = [0; libc::PIPE_BUF];
        for _ in 0..MOST_PACKETS {
            let Ok(length @ 1..) = self.pipe.read(&mut packet) else {
                break;
            };
            if let Some(name) = packet[..length].strip_prefix(self.settings.invitation.as_bytes()) {
                self.invite(&String::from_utf8_lossy(name));
                continue;
            }
            let _ = self.copy.write_all(&packet[..length]);
            if packet[..length] == *self.settings.announcement.as_bytes() {
                return true;
            }
        }
        false
    }

    fn invite(&mut self, folder: &str) {
        let inside = |path: &Utf8Path| {
            path.with_file_name(folder)
                .join(path.file_name().unwrap_or_default())
        };
        self.invitations.push(CrashPipe {
            path: inside(&self.settings.path),
            copy: inside(&self.settings.copy),
            ..self.settings.clone()
        });
    }

    fn waiting_writer(&self) -> Option<(Pid, Fault)> {
        let own = self.pipe.metadata().ok()?;
        let writes_to_us = |thread: &Pid| {
            let Some(call) = inspect::system_call(*thread) else {
                return false;
            };
            let [number, descriptor, ..] = call[..] else {
                return false;
            };
            number == libc::SYS_write as u64
                && fs::metadata(format!("/proc/{thread}/fd/{descriptor}"))
                    .is_ok_and(|file| (file.dev(), file.ino()) == (own.dev(), own.ino()))
        };
        inspect::own_descendants().into_iter().find_map(|pid| {
            let fault = Fault {
                thread: inspect::threads(pid).into_iter().find(writes_to_us)?,
                was_handled: true,
                ..Fault::default()
            };
            Some((pid, fault))
        })
    }
}
