//! Runs a stand-in's program, and gives what that prints to shardwatch and then to the script.
//! So the program is heard even if the script sends its output to a file.

use std::fs::File;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use super::link::{Link, POLL_MILLISECONDS};
use super::signals::Running;
use crate::process::stand_in::Report;

/// The most that a pipe can hold, so one read takes all that was written before it.
const LARGEST_PIPE: usize = 1 << 20;
/// A longer line is heard in pieces.
const LONGEST_LINE: usize = 1 << 20;

struct Stream {
    source: PipeReader,
    destination: File,
    unfinished_line: Vec<u8>,
    is_open: bool,
}

/// Returns the program's status. A process that it leaves behind with its output is not waited for.
pub(super) fn run(mut command: Command, link: &mut Link) -> io::Result<i32> {
    let mut streams = connect(&mut command)?;
    let mut running = Running::start(command)?;
    let mut buffer = vec![0; LARGEST_PIPE];
    let mut has_ended = false;
    while !has_ended && !streams.is_empty() {
        has_ended = running.has_ended()?;
        for position in readable(&streams, if has_ended { 0 } else { POLL_MILLISECONDS })? {
            streams[position].pass_on(&mut buffer, link)?;
        }
        streams.retain(|stream| stream.is_open);
    }
    running.wait()
}

/// Two streams that go to one place share a pipe, which keeps their order.
fn connect(command: &mut Command) -> io::Result<Vec<Stream>> {
    let (output, writer) = Stream::to(io::stdout().as_fd())?;
    let (errors, error_writer) = Stream::to(io::stderr().as_fd())?;
    command.stdout(writer.try_clone()?);
    if output.place()? == errors.place()? {
        command.stderr(writer);
        return Ok(vec![output]);
    }
    command.stderr(error_writer);
    Ok(vec![output, errors])
}

fn readable(streams: &[Stream], milliseconds: u8) -> io::Result<Vec<usize>> {
    let sources = streams.iter().map(|stream| stream.source.as_fd());
    let mut polled = Vec::from_iter(sources.map(|source| PollFd::new(source, PollFlags::POLLIN)));
    while let Err(error) = poll(&mut polled, milliseconds) {
        if error != Errno::EINTR {
            return Err(error.into());
        }
    }
    let is_readable = |position: &usize| polled[*position].any() == Some(true);
    Ok((0..polled.len()).filter(is_readable).collect())
}

impl Stream {
    fn to(destination: BorrowedFd<'_>) -> io::Result<(Self, io::PipeWriter)> {
        let (source, writer) = io::pipe()?;
        let stream = Self {
            source,
            destination: destination.try_clone_to_owned()?.into(),
            unfinished_line: Vec::new(),
            is_open: true,
        };
        Ok((stream, writer))
    }

    fn place(&self) -> io::Result<(u64, u64)> {
        let metadata = self.destination.metadata()?;
        Ok((metadata.dev(), metadata.ino()))
    }

    fn pass_on(&mut self, buffer: &mut [u8], link: &mut Link) -> io::Result<()> {
        let count = self.source.read(buffer)?;
        let bytes = &buffer[..count];
        match link.ask(self.report(bytes)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
        // If the script has stopped reading, the program is to find its pipe closed as well.
        self.is_open = count > 0 && self.destination.write_all(bytes).is_ok();
        Ok(())
    }

    fn report(&mut self, bytes: &[u8]) -> Report {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished_line.len() > LONGEST_LINE {
                lines.push(String::from_utf8_lossy(&self.unfinished_line).into_owned());
                self.unfinished_line.clear();
            }
        }
        Report::Printed {
            lines,
            is_in_a_line: !self.unfinished_line.is_empty(),
        }
    }
}
