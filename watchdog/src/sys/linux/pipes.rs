//! Pipes that are read without ever waiting for their end, and descriptors passed over a socket.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use camino::Utf8Path;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The most that a pipe can hold, so one drain sees all that was written before it.
const DRAIN_LIMIT: u64 = 1 << 20;

/// Our end of a pipe.
pub(super) struct PipeReader {
    file: Option<AsyncFd<File>>,
    /// The last drain stopped at its limit.
    more: bool,
}

impl PipeReader {
    pub(super) fn closed() -> Self {
        Self {
            file: None,
            more: false,
        }
    }

    /// A new pipe, and the end for a child to write to.
    pub(super) fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (read, write) = nix::unistd::pipe2(OFlag::O_CLOEXEC)?;
        fcntl(&read, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok((Self::new(read.into())?, write))
    }

    /// A new named pipe, which reaches a child through any wrapper that closes descriptors.
    pub(super) fn named(path: &Utf8Path) -> io::Result<Self> {
        Self::new(named_pipe(path)?)
    }

    /// A new named pipe, and an end for a child to write to. Others can join the child by opening
    /// `path`.
    pub(super) fn named_with_writer(path: &Utf8Path) -> io::Result<(Self, OwnedFd)> {
        let reader = Self::named(path)?;
        Ok((reader, File::options().write(true).open(path)?.into()))
    }

    fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            file: Some(readable(file)?),
            more: false,
        })
    }

    /// Resolves when a drain may find something. It must be followed by one.
    pub(super) async fn ready(&self) {
        match &self.file {
            None => std::future::pending().await,
            // Let deadlines and other workers have their turn in a flood.
            Some(_) if self.more => tokio::task::yield_now().await,
            Some(file) => drop(file.readable().await.map(|mut guard| guard.clear_ready())),
        }
    }

    /// What is in the pipe now.
    pub(super) fn drain(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Some(file) = &self.file else { return bytes };
        let read = file.get_ref().take(DRAIN_LIMIT).read_to_end(&mut bytes);
        self.more = bytes.len() as u64 == DRAIN_LIMIT;
        if !self.more && !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.file = None;
        }
        bytes
    }
}

/// Lets the event loop wait for input on a descriptor.
pub(super) fn readable<T: AsRawFd + Into<OwnedFd>>(owner: T) -> io::Result<AsyncFd<T>> {
    // SAFETY: `owner` owns its descriptor, and callers only ever borrow it, so it stays open while
    // registered.
    Ok(unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }?)
}

/// Creates a named pipe and opens both its ends, so that neither side ever waits for the other to
/// open it.
pub fn named_pipe(path: &Utf8Path) -> io::Result<File> {
    nix::unistd::mkfifo(
        path.as_std_path(),
        nix::sys::stat::Mode::S_IRUSR | nix::sys::stat::Mode::S_IWUSR,
    )?;
    open_named_pipe(path)
}

pub(super) fn open_named_pipe(path: &Utf8Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .custom_flags(OFlag::O_NONBLOCK.bits())
        .open(path)
}

pub(super) fn send_with_fds(
    mut socket: &UnixStream,
    bytes: &[u8],
    fds: &[RawFd],
) -> io::Result<()> {
    let data = [IoSlice::new(bytes)];
    let rights = [ControlMessage::ScmRights(fds)];
    let sent = sendmsg::<()>(
        socket.as_raw_fd(),
        &data,
        &rights,
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    socket.write_all(&bytes[sent..])
}

/// Appends what the socket holds now, and says whether it is still open.
pub(super) fn receive_with_fds(
    socket: &UnixStream,
    bytes: &mut Vec<u8>,
    fds: &mut Vec<OwnedFd>,
) -> bool {
    let mut buffer = [0; 4096];
    let mut space = nix::cmsg_space!([RawFd; 2]);
    loop {
        let mut data = [IoSliceMut::new(&mut buffer)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message = match recvmsg::<()>(socket.as_raw_fd(), &mut data, Some(&mut space), flags) {
            Ok(message) if message.bytes > 0 => message,
            other => return matches!(other, Err(Errno::EAGAIN)),
        };
        for control in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::ScmRights(received) = control {
                // SAFETY: the kernel has just made these descriptors for us, so nothing else owns
                // them.
                fds.extend(
                    received
                        .into_iter()
                        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }),
                );
            }
        }
        let count = message.bytes;
        bytes.extend_from_slice(&buffer[..count]);
    }
}
