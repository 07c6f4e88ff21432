//! Runs a helper, such as a build, a probe or a debugger, to its end or its deadline.

use std::time::Duration;

use anyhow::Result;

use super::{Capture, Channel, CommandLine, Exit, Keepers, Lines, Tree};
use crate::host::Stop;

const MAX_STDOUT: usize = 64 << 20;

pub(crate) struct Ran {
    pub end: End,
    pub stdout: Vec<String>,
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

    /// How it ended and its last words, for an error message.
    pub(crate) fn complaint(&self) -> String {
        let said = if self.stderr.trim().is_empty() { self.stdout.join("\n") } else { self.stderr.clone() };
        let said = shardwatch_reports::text::last_lines(&said, 12).join("\n");
        let ended = match &self.end {
            End::Exited(exit) => exit.to_string(),
            End::TimedOut => "timed out".into(),
            End::Stopped => "cancelled".into(),
        };
        if said.is_empty() { ended } else { format!("{ended}: {said}") }
    }
}

pub(crate) async fn run_once(keepers: &Keepers, command: &CommandLine, limit: Duration, stop: &Stop) -> Result<Ran> {
    let mut tree = Tree::spawn(keepers, command, Channel::Stdout)?;
    let (mut lines, mut stdout, mut size, mut stderr) = (Lines::default(), Vec::new(), 0, Capture::unwatched());
    let mut keep = |bytes: &[u8]| {
        size += bytes.len();
        let complete = if size <= MAX_STDOUT { lines.push(bytes).unwrap_or_default() } else { Vec::new() };
        stdout.extend(
            complete.iter().filter(|line| !line.is_empty()).map(|line| String::from_utf8_lossy(line).into_owned()),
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
        () = tokio::time::sleep(limit) => End::TimedOut,
        exit = exited => End::Exited(exit),
    };
    keep(b"\n");
    let survivors = tree.end(Duration::ZERO, stop).await.survivors;
    Ok(Ran { end, stdout, stderr: stderr.take(), survivors })
}
