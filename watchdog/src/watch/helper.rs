//! Runs a helper, such as a build, a probe or a debugger, to its end or its deadline.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::host::Host;
use crate::process::capture::Capture;
use crate::process::lines::Lines;
use crate::process::spec::{Channel, Spec};
use crate::process::termination::Termination;
use crate::process::tree_event::TreeEvent;
use crate::sys::is_lack_of_room;
use crate::time::clock::{self, Instant};
use crate::time::stop::Stop;

const MAX_STDOUT: usize = 64 << 20;
/// How long to wait before trying again to start a process for which there was no room.
pub const ROOM_POLL: Duration = Duration::from_millis(100);

/// How a helper ended, and what it printed.
pub struct Ran {
    pub end: End,
    pub stdout: Vec<String>,
    /// Whether `stdout` lacks its end, because there was too much of it.
    is_cut: bool,
    pub stderr: String,
    /// Processes that outlived SIGKILL.
    pub survivors: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Exited(Termination),
    TimedOut,
    Stopped,
}

impl Ran {
    pub fn succeeded(&self) -> bool {
        self.end == End::Exited(Termination::SUCCESS)
    }

    /// Standard output, for a caller that would draw wrong conclusions from only a part of it.
    pub fn whole_stdout(&self) -> Result<&[String]> {
        ensure!(
            !self.is_cut,
            "it printed more than the limit of {} MiB",
            MAX_STDOUT >> 20
        );
        Ok(&self.stdout)
    }

    /// How it ended and its last words, for an error message.
    pub fn complaint(&self) -> String {
        let said = if self.stderr.trim().is_empty() {
            self.stdout.join("\n")
        } else {
            self.stderr.clone()
        };
        let said = shardwatch_text::last_lines(&said, 12).join("\n");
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

/// Runs `command` until it exits, `limit` has passed or `stop` is set.
pub async fn run_once(host: &Host, command: &Spec, limit: Duration, stop: &Stop) -> Result<Ran> {
    let mut tree = host.spawn(&command.clone().channel(Channel::Stdout))?;
    let mut lines = Lines::default();
    let mut stdout = Vec::new();
    let mut size = 0;
    let mut stderr = Capture::unwatched();
    let mut keep = |bytes: &[u8]| {
        size += bytes.len();
        if size <= MAX_STDOUT {
            let complete = lines.push(bytes).unwrap_or_default();
            let with_text = complete.iter().filter(|line| !line.is_empty());
            stdout.extend(with_text.map(|line| String::from_utf8_lossy(line).into_owned()));
        }
    };
    let exited = async {
        loop {
            for event in tree.next().await {
                match event {
                    TreeEvent::Output(bytes) => stderr.push(&bytes),
                    TreeEvent::Message(bytes) => keep(&bytes),
                    TreeEvent::Exited(termination) => return termination,
                }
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
pub async fn run_when_there_is_room(
    host: &Host,
    command: &Spec,
    limit: Duration,
    stop: &Stop,
) -> Result<Ran> {
    let deadline = Instant::now() + limit;
    loop {
        let ran = run_once(host, command, limit, stop).await;
        let had_no_room = match &ran {
            Ok(ran) => matches!(ran.end, End::Exited(Termination::NoRoom(_))),
            Err(error) => is_lack_of_room(error),
        };
        if !had_no_room || Instant::now() >= deadline || stop.get().is_some() {
            return ran;
        }
        clock::sleep(ROOM_POLL).await;
    }
}
