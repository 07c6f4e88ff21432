//! Pipes that are read without ever waiting for their end, and descriptors passed over a socket.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use camino::Utf8Path;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::process::spec::Channel;
use crate::time::clock::sleep;

/// The most that a pipe can hold, so one drain sees all that was written before it.
const DRAIN_LIMIT: u64 = 1 << 20;
/// Room for a few messages. With none, the standard library starts by reading 32 bytes at a time.
const USUAL_DRAIN: usize = 1 << 10;
/// kqueue tells of a write to a named pipe only when it has returned, which one of more than 8 KiB
/// does not until we read. So such a pipe is also looked at now and then.
const NAMED_PIPES_ARE_POLLED: bool = cfg!(any(target_os = "macos", feature = "macos-keeper"));
const POLL_WHEN_BUSY: Duration = Duration::from_millis(1);
const POLL_WHEN_IDLE: Duration = Duration::from_millis(20);

/// Our ends of the pipes through which a tree speaks.
pub(in crate::sys) struct Pipes {
    pub output: PipeReader,
    pub messages: PipeReader,
}

impl Pipes {
    /// Also returns the ends for standard output and standard error.
    pub(in crate::sys) fn open(channel: &Channel) -> io::Result<(Self, [OwnedFd; 2])> {
        let (output, stderr) = match channel {
            Channel::NamedWithOutput { output, .. } => PipeReader::named_with_writer(output)?,
            _ => PipeReader::pipe()?,
        };
        let (messages, stdout) = match channel {
            Channel::None => (PipeReader::closed(), stderr.try_clone()?),
            Channel::Stdout => PipeReader::pipe()?,
            Channel::Named(path) | Channel::NamedWithOutput { messages: path, .. } => {
                (PipeReader::named(path)?, stderr.try_clone()?)
            }
        };
        Ok((Self { output, messages }, [stdout, stderr]))
    }

    /// Resolves when a drain may find something. Both must then be drained.
    pub(in crate::sys) async fn ready(&self) {
        tokio::select! {
            () = self.messages.ready() => {}
            () = self.output.ready() => {}
        }
    }
}

/// Our end of the named pipe from which a process reads our requests.
pub struct RequestPipe(File);

impl RequestPipe {
    pub fn create(path: &Utf8Path) -> io::Result<Self> {
        named_pipe(path).map(Self)
    }

    /// For one that the process has made.
    pub fn join(path: &Utf8Path) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn send(&self, text: &str) -> io::Result<()> {
        (&self.0).write_all(text.as_bytes())
    }
}

/// Our end of a pipe.
pub(in crate::sys) struct PipeReader {
    file: Option<AsyncFd<File>>,
    /// The last drain stopped at its limit.
    more: bool,
    /// How long to wait before looking anyway, if an event may not come.
    poll: Option<Duration>,
}

impl PipeReader {
    fn closed() -> Self {
        Self {
            file: None,
            more: false,
            poll: None,
        }
    }

    /// A new pipe, and the end for a child to write to.
    fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (read, write) = io::pipe()?;
        fcntl(&read, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self::new(OwnedFd::from(read).into())?, write.into()))
    }

    /// A new named pipe, which reaches a child through any wrapper that closes descriptors.
    fn named(path: &Utf8Path) -> io::Result<Self> {
        Ok(Self {
            poll: NAMED_PIPES_ARE_POLLED.then_some(POLL_WHEN_IDLE),
            ..Self::new(named_pipe(path)?)?
        })
    }

    /// A new named pipe, and an end for a child to write to. Others can join the child by opening
    /// `path`.
    fn named_with_writer(path: &Utf8Path) -> io::Result<(Self, OwnedFd)> {
        let reader = Self::named(path)?;
        Ok((reader, File::options().write(true).open(path)?.into()))
    }

    fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            file: Some(readable(file)?),
            more: false,
            poll: None,
        })
    }

    /// Resolves when a drain may find something. It must be followed by one.
    async fn ready(&self) {
        match &self.file {
            None => std::future::pending().await,
            // Let deadlines and other workers have their turn in a flood.
            Some(_) if self.more => tokio::task::yield_now().await,
            Some(file) => tokio::select! {
                event = file.readable() => drop(event.map(|mut guard| guard.clear_ready())),
                () = async { sleep(self.poll.unwrap_or_default()).await }, if self.poll.is_some() => {}
            },
        }
    }

    /// What is in the pipe now.
    pub(in crate::sys) fn drain(&mut self) -> Vec<u8> {
        let Some(file) = &self.file else {
            return Vec::new();
        };
        let mut bytes = Vec::with_capacity(USUAL_DRAIN);
        let read = file.get_ref().take(DRAIN_LIMIT).read_to_end(&mut bytes);
        self.more = bytes.len() as u64 == DRAIN_LIMIT;
        if let Some(poll) = &mut self.poll {
            *poll = if bytes.is_empty() {
                (*poll * 2).min(POLL_WHEN_IDLE)
            } else {
                POLL_WHEN_BUSY
            };
        }
        if !self.more && !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.file = None;
        }
        bytes
    }
}

/// Lets the event loop wait for input on a descriptor.
pub(in crate::sys) fn readable<T: AsRawFd + Into<OwnedFd>>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: `owner` owns its descriptor, and callers only ever borrow it, so it stays open while
    // registered.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}

/// Creates a named pipe and opens both its ends, so that neither side ever waits for the other to
/// open it.
pub(in crate::sys) fn named_pipe(path: &Utf8Path) -> io::Result<File> {
    nix::unistd::mkfifo(
        path.as_std_path(),
        nix::sys::stat::Mode::S_IRUSR | nix::sys::stat::Mode::S_IWUSR,
    )?;
    open_named_pipe(path)
}

pub(in crate::sys) fn open_named_pipe(path: &Utf8Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)
}

pub(in crate::sys) fn send_with_fds(
    mut socket: &UnixStream,
    bytes: &[u8],
    fds: &[RawFd],
) -> io::Result<()> {
    let data = [IoSlice::new(bytes)];
    let rights = [ControlMessage::ScmRights(fds)];
    let sent = sendmsg::<()>(socket.as_raw_fd(), &data, &rights, MsgFlags::empty(), None)?;
    socket.write_all(&bytes[sent..])
}

/// Appends what the socket holds now, and says whether it is still open.
pub(in crate::sys) fn receive_with_fds(
    socket: &UnixStream,
    bytes: &mut Vec<u8>,
    fds: &mut Vec<OwnedFd>,
) -> bool {
    let mut buffer = [0; 4096];
    let mut space = nix::cmsg_space!([RawFd; 2]);
    loop {
        let mut data = [IoSliceMut::new(&mut buffer)];
        let flags = MsgFlags::MSG_DONTWAIT;
        let message = match recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags) {
            Ok(message) if message.bytes > 0 => message,
            other => return matches!(other, Err(Errno::EAGAIN)),
        };
        for control in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(received) = control {
                for number in received {
                    // SAFETY: the kernel has just made it for us, so nothing else owns it.
                    let fd = unsafe { OwnedFd::from_raw_fd(number) };
                    let _ = fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC));
                    fds.push(fd);
                }
            }
        }
        let count = message.bytes;
        bytes.extend_from_slice(&buffer[..count]);
    }
}
