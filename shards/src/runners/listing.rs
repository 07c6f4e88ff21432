//! Collects a compiled unit by having it print its tests.

use shardwatch_reports::record::Phase;

use super::{Decoder, Event, Events, Launch, Position};
use crate::watchdog::{Capture, Channel, CommandLine, Exit};

/// Follows a process that prints a unit's tests to its standard output.
pub(super) fn launch(
    command: CommandLine,
    parse: impl Fn(&str) -> Result<Vec<String>, Refusal> + 'static,
) -> Launch {
    let decoder = Box::new(Listing {
        parse,
        stdout: Vec::new(),
        stderr: Capture::unwatched(),
    });
    Launch {
        command,
        channel: Channel::Stdout,
        decoder,
        events: Events::new(),
    }
}

/// Why the output of a listing holds no list.
pub(super) enum Refusal {
    BadArguments(String),
    NotAListing,
}

const MAX_LISTING: usize = 64 << 20;

struct Listing<Parse> {
    /// Reads standard output or, if the process failed, standard error.
    parse: Parse,
    stdout: Vec<u8>,
    stderr: Capture,
}

impl<Parse: Fn(&str) -> Result<Vec<String>, Refusal>> Decoder for Listing<Parse> {
    fn feed(&mut self, output: &[u8], messages: &[u8], _events: &mut Events) -> Result<(), String> {
        self.stderr.push(output);
        self.stdout.extend_from_slice(messages);
        match self.stdout.len() > MAX_LISTING {
            true => Err(format!(
                "printed a list of tests larger than the limit of {} MiB",
                MAX_LISTING >> 20
            )),
            false => Ok(()),
        }
    }

    fn exited(&mut self, exit: &Exit, events: &mut Events) {
        let Some(code) = exit.code() else { return };
        let text = if code == 0 {
            String::from_utf8_lossy(&self.stdout).into_owned()
        } else {
            self.position().output
        };
        match (self.parse)(&text) {
            Ok(tests) if code == 0 => {
                events.extend([
                    Event::Ready,
                    Event::Collected {
                        tests,
                        module: None,
                    },
                    Event::Done { last: true },
                ]);
                return;
            }
            Err(Refusal::BadArguments(message)) => events.push_back(Event::Rejected(message)),
            _ => {}
        }
        if code != 0 {
            self.stderr.push(text.as_bytes());
        }
    }

    fn position(&mut self) -> Position {
        self.stderr.push(&std::mem::take(&mut self.stdout));
        Position::new(Phase::Collection, self.stderr.take())
    }
}
