//! The ways in which a tree speaks, read without ever waiting for their end.
//!
//! Windows cannot wait for a plain pipe, so those are looked at often. A named pipe there serves
//! only one writer and is in no folder, so a file that is only added to stands in for it. Whoever
//! adds to it then rings its bell, which is an event with a name made from the file's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use camino::Utf8Path;
use tokio::sync::Notify;
use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};
use windows_sys::Win32::System::Threading::{CreateEventW, SetEvent, WaitForSingleObject};

use super::handles::{check, own, wide};
use super::line_ends::LineEnds;
use crate::process::spec::Channel;

/// What a pipe holds, so one drain sees all that was written before it.
const CAPACITY: u32 = 1 << 20;
const POLL: Duration = Duration::from_millis(15);
/// How soon, in milliseconds, a thread that listens for a bell notices that it is not needed.
const LISTENER_POLL: u32 = 200;

/// Our ends of the pipes through which a tree speaks.
pub(in crate::sys) struct Pipes {
    pub output: PipeReader,
    pub messages: PipeReader,
    bell: Arc<Notify>,
}

impl Pipes {
    /// Also returns the ends for standard output and standard error.
    pub(super) fn open(channel: &Channel) -> io::Result<(Self, [OwnedHandle; 2])> {
        let (output, stderr) = PipeReader::pipe()?;
        let bell = Arc::default();
        let (messages, stdout) = match channel {
            Channel::None => (PipeReader::new(Source::None), stderr.try_clone()?),
            Channel::Stdout => PipeReader::pipe()?,
            Channel::Named(path) | Channel::NamedWithOutput { messages: path, .. } => {
                File::create(path)?;
                Bell::of(path)?.pass_on_to(&bell)?;
                let file = Source::File(File::open(path)?);
                (PipeReader::new(file), stderr.try_clone()?)
            }
        };
        if let Channel::NamedWithOutput { output, .. } = channel {
            // Nothing writes to it here. Its absence would mean that a test has removed it.
            File::create(output)?;
        }
        let pipes = Self {
            output,
            messages,
            bell,
        };
        Ok((pipes, [stdout, stderr]))
    }

    /// Resolves when a drain may find something. Both must then be drained.
    pub(in crate::sys) async fn ready(&self) {
        if self.output.has_just_read || self.messages.has_just_read {
            // Let deadlines and other workers have their turn in a flood.
            return tokio::task::yield_now().await;
        }
        tokio::select! {
            () = self.bell.notified() => {}
            () = tokio::time::sleep(POLL) => {}
        }
    }
}

pub(in crate::sys) struct PipeReader {
    source: Source,
    has_just_read: bool,
    line_ends: LineEnds,
}

enum Source {
    None,
    Pipe(File),
    File(File),
}

impl PipeReader {
    fn new(source: Source) -> Self {
        Self {
            source,
            has_just_read: false,
            line_ends: LineEnds::default(),
        }
    }

    /// A new pipe, and the end for a child to write to.
    fn pipe() -> io::Result<(Self, OwnedHandle)> {
        let [mut read, mut write] = [null_mut(); 2];
        // SAFETY: the pointers are to live locals, and the handles are new.
        unsafe {
            check(CreatePipe(&raw mut read, &raw mut write, null(), CAPACITY))?;
            Ok((Self::new(Source::Pipe(own(read)?.into())), own(write)?))
        }
    }

    /// What is there now, with its lines ended as on other systems.
    pub(in crate::sys) fn drain(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let (file, limit) = match &self.source {
            Source::None => return bytes,
            Source::Pipe(pipe) => (pipe, u64::from(bytes_in(pipe))),
            // A writer never waits for a file, so all of it may have come before the exit.
            Source::File(file) => (file, unread_bytes_of(file).unwrap_or(0)),
        };
        let _ = file.take(limit).read_to_end(&mut bytes);
        self.has_just_read = !bytes.is_empty();
        self.line_ends.convert(&bytes)
    }
}

fn bytes_in(pipe: &File) -> u32 {
    let mut count = 0;
    let handle = pipe.as_raw_handle();
    // SAFETY: the one pointer that is not null is to a live local.
    unsafe {
        PeekNamedPipe(
            handle,
            null_mut(),
            0,
            null_mut(),
            &raw mut count,
            null_mut(),
        )
    };
    count
}

fn unread_bytes_of(mut file: &File) -> io::Result<u64> {
    let position = io::Seek::stream_position(&mut file)?;
    Ok(file.metadata()?.len().saturating_sub(position))
}

/// Our end of the file from which a process reads our requests.
pub struct RequestPipe {
    file: File,
    bell: Bell,
}

impl RequestPipe {
    pub fn create(path: &Utf8Path) -> io::Result<Self> {
        Ok(Self {
            file: File::options().create(true).append(true).open(path)?,
            bell: Bell::of(path)?,
        })
    }

    /// For one that the process has made.
    pub fn join(path: &Utf8Path) -> io::Result<Self> {
        Self::create(path)
    }

    pub fn send(&self, text: &str) -> io::Result<()> {
        (&self.file).write_all(text.as_bytes())?;
        self.bell.ring()
    }
}

struct Bell(OwnedHandle);

impl Bell {
    /// Its name has the last three parts of the path, of which one is random.
    fn of(path: &Utf8Path) -> io::Result<Self> {
        let parts: Vec<_> = path.iter().collect();
        let last_parts = &parts[parts.len().saturating_sub(3)..];
        let name = wide(&format!("shardwatch/{}", last_parts.join("/")));
        // SAFETY: the name ends in a zero, and the handle is new.
        unsafe { own(CreateEventW(null(), 0, 0, name.as_ptr())) }.map(Self)
    }

    fn ring(&self) -> io::Result<()> {
        // SAFETY: the handle is open.
        check(unsafe { SetEvent(self.0.as_raw_handle()) })
    }

    /// Wakes `listener` at each ring, for as long as that exists.
    fn pass_on_to(self, listener: &Arc<Notify>) -> io::Result<()> {
        let listener = Arc::downgrade(listener);
        std::thread::Builder::new().spawn(move || {
            loop {
                // SAFETY: the handle is open.
                unsafe { WaitForSingleObject(self.0.as_raw_handle(), LISTENER_POLL) };
                match listener.upgrade() {
                    Some(listener) => listener.notify_one(),
                    None => return,
                }
            }
        })?;
        Ok(())
    }
}
