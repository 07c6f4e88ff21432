//! The command runner: one process for each file or seed, judged by how it exits.

use std::path::PathBuf;

use anyhow::{Result, bail};
use shardwatch_reports::record::Phase;
use shardwatch_reports::text;

use super::{
    Absence, Decoder, Event, Events, Launch, Position, Report, Request, Runner, Seat, Status,
    as_argument, tracebacks,
};
use crate::config::Lane;
use crate::watchdog::{Capture, Channel, CommandLine, Exit};

pub(super) struct Command {
    words: Vec<String>,
    arguments: Vec<String>,
    root: PathBuf,
    has_files: bool,
}

impl Command {
    pub(super) fn new(lane: &Lane, arguments: &[String]) -> Self {
        Self {
            words: lane.command.clone(),
            arguments: arguments.to_vec(),
            root: lane.root.clone(),
            has_files: lane.seeds.is_none(),
        }
    }
}

impl Runner for Command {
    fn has_tests(&self, _unit: &str) -> bool {
        false
    }

    /// A tool that is given a missing file may well exit 0.
    fn absence(&self, unit: &str) -> Option<Absence> {
        if self.has_files {
            Absence::of_file(&self.root, unit)
        } else {
            None
        }
    }

    fn launch(&self, request: &Request<'_>, seat: &Seat<'_>) -> Result<Launch> {
        let Request::Run { unit, .. } = request else {
            bail!("a command can only be run")
        };
        let words = self
            .words
            .iter()
            .enumerate()
            .map(|(position, word)| match word.as_str() {
                // Without a slash, the program would be looked for on the PATH.
                "{file}" if position == 0 => format!("./{unit}"),
                "{file}" => as_argument(unit),
                _ if word.contains("{seed}") => {
                    word.replace("{seed}", unit.trim_start_matches("seed="))
                }
                _ => word.replace("{file}", unit),
            });
        let command = seat.command(words, &self.root).args(&self.arguments);
        Ok(opaque(
            command,
            unit,
            !self.words[0].contains("{file}"),
            seat,
        ))
    }
}

/// Follows a process that is one test and has no events. If its program is `shared` by all units,
/// failing to start it is no fault of this one.
pub(super) fn opaque(command: CommandLine, unit: &str, shared: bool, seat: &Seat<'_>) -> Launch {
    let decoder = Box::new(Opaque {
        unit: unit.into(),
        shared,
        output: seat.capture(),
    });
    Launch {
        command,
        channel: Channel::None,
        decoder,
        events: [Event::Started(0)].into(),
    }
}

struct Opaque {
    unit: String,
    shared: bool,
    output: Capture,
}

impl Decoder for Opaque {
    fn feed(
        &mut self,
        output: &[u8],
        _messages: &[u8],
        _events: &mut Events,
    ) -> Result<(), String> {
        self.output.push(output);
        Ok(())
    }

    fn exited(&mut self, exit: &Exit, events: &mut Events) {
        if let (Exit::NotStarted(error), true) = (exit, self.shared) {
            events.push_back(Event::Rejected(error.clone()));
        }
        let Some(code) = exit.code() else { return };
        let output = self.output.take();
        let report = if code == 0 {
            Report::with_status(Status::Passed, "")
        } else {
            let mut problem = tracebacks::failure(&output, &self.unit, || {
                text::last_lines(&output, 1).concat()
            });
            let separator = if problem.message.is_empty() { "" } else { ": " };
            problem.message = format!("{exit}{separator}{}", problem.message);
            problem.exit_code = Some(code);
            Report::failed(problem)
        };
        events.extend([
            Event::Ready,
            Event::Finished {
                test: Some(0),
                report,
                output,
            },
            Event::Done { last: true },
        ]);
    }

    fn position(&mut self) -> Position {
        Position::new(Phase::Call, self.output.take())
    }
}
