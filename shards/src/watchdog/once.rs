//! Runs a helper, such as a build, a probe or a debugger, to its end or its deadline.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Capture, Channel, CommandLine, Exit, Keepers, Lines, Tree};
use crate::clock::{self, Instant};
use crate::stop::Stop;

const MAX_STDOUT: usize = 64 << 20;
/// How long to wait before trying again to start a process for which there was no room.
pub(crate) const ROOM_POLL: Duration = Duration::from_millis(100);

pub(crate) struct Ran {
    pub end: End,
    pub stdout: Vec<String>,
    /// Whether `stdout` lacks its end, because there was too much of it.
    is_cut: bool,
    pub stderr: String,
    /// Processes that outlived SIGKILL.
    pub survivors: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum End {
    Exited(Exit),
    TimedOut,
    Stopped,
}

impl Ran {
    pub(crate) fn succeeded(&self) -> bool {
        self.end == End::Exited(Exit::Code(0))
    }

    /// Standard output, for a caller that would draw wrong conclusions from only a part of it.
    pub(crate) fn whole_stdout(&self) -> Result<&[String]> {
        ensure!(
            !self.is_cut,
            "it printed more than the limit of {} MiB",
            MAX_STDOUT >> 20
        );
        Ok(&self.stdout)
    }

    /// How it ended and its last words, for an error message.
    pub(crate) fn complaint(&self) -> String {
        let said = if self.stderr.trim().is_empty() {
            self.stdout.join("\n")
        } else {
            self.stderr.clone()
        };
        let said = shardwatch_reports::text::last_lines(&said, 12).join("\n");
        let ended = match &self.end {
            End::Exited(exit) => exit.to_string(),
            End::TimedOut => "timed out".into(),
            End::Stopped => "cancelled".into(),
        };
        if said.is_empty() {
            ended
        } else {
            format!("{ended}: {said}")
        }
    }
}

pub(crate) async fn run_once(
    keepers: &Keepers,
    command: &CommandLine,
    limit: Duration,
    stop: &Stop,
) -> Result<Ran> {
    let mut tree = Tree::spawn(keepers, command, Channel::Stdout)?;
    let mut lines = Lines::default();
    let mut stdout = Vec::new();
    let mut size = 0;
    let mut stderr = Capture::unwatched();
    let mut keep = |bytes: &[u8]| {
        size += bytes.len();
        let complete = if size <= MAX_STDOUT {
            lines.push(bytes).unwrap_or_default()
        } else {
            Vec::new()
        };
        stdout.extend(
            complete
                .iter()
                .filter(|line| !line.is_empty())
                .map(|line| String::from_utf8_lossy(line).into_owned()),
        );
    };
    let exited = async {
        loop {
            let heard = tree.listen().await;
            keep(&heard.messages);
            stderr.push(&heard.output);
            if let Some(exit) = heard.exit {
                break exit;
            }
        }
    };
    let end = tokio::select! {
        biased;
        _ = stop.wait() => End::Stopped,
        () = clock::sleep(limit) => End::TimedOut,
        exit = exited => End::Exited(exit),
    };
    keep(b"\n");
    let survivors = tree.end(Duration::ZERO, stop).await.survivors;
    Ok(Ran {
        end,
        stdout,
        is_cut: size > MAX_STDOUT,
        stderr: stderr.take(),
        survivors,
    })
}

/// As `run_once`, but while the system has no room for the process, waits for up to `limit` before
/// it gives up.
pub(crate) async fn run_when_there_is_room(
    keepers: &Keepers,
    command: &CommandLine,
    limit: Duration,
    stop: &Stop,
) -> Result<Ran> {
    let deadline = Instant::now() + limit;
    loop {
        let ran = run_once(keepers, command, limit, stop).await;
        let had_no_room = match &ran {
            Ok(ran) => matches!(ran.end, End::Exited(Exit::NoRoom(_))),
            Err(error) => is_lack_of_room(error),
        };
        if !had_no_room || Instant::now() >= deadline || stop.get().is_some() {
            return ran;
        }
        clock::sleep(ROOM_POLL).await;
    }
}

/// Whether a tree could not be started only because the system has no room for its keeper just now.
pub(crate) fn is_lack_of_room(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(crate::os::is_lack_of_room)
}
