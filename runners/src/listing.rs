//! Lists a compiled unit's tests by having it print them.

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Channel, Spec, Termination};

use crate::batch::{Decoder, Launch};
use crate::ids::TestName;
use crate::session::{Event, Position};

const MAX_LISTING_BYTES: usize = 64 << 20;

/// Why the output of a listing holds no list.
pub(crate) enum Refusal {
    BadArguments(String),
    NotAListing,
}

/// Follows a process that prints a unit's tests. `parse` gets its standard output or, if it fails,
/// all that it printed.
pub(crate) fn launch(
    spec: Spec,
    parse: impl Fn(&str) -> Result<Vec<String>, Refusal> + 'static,
) -> Launch {
    let decoder = Box::new(Listing {
        parse,
        stdout: Vec::new(),
        stderr: Capture::unwatched(),
    });
    Launch {
        spec: spec.channel(Channel::Stdout),
        decoder,
        events: Vec::new(),
    }
}

struct Listing<Parse> {
    parse: Parse,
    stdout: Vec<u8>,
    stderr: Capture,
}

impl<Parse: Fn(&str) -> Result<Vec<String>, Refusal>> Decoder for Listing<Parse> {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.stderr.push(bytes);
    }

    fn message(&mut self, bytes: &[u8], _events: &mut Vec<Event>) -> Result<(), String> {
        self.stdout.extend_from_slice(bytes);
        if self.stdout.len() > MAX_LISTING_BYTES {
            return Err(format!(
                "printed a list of tests larger than the limit of {} MiB",
                MAX_LISTING_BYTES >> 20
            ));
        }
        Ok(())
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        let Some(code) = termination.code() else {
            return false;
        };
        let text = if code == 0 {
            String::from_utf8_lossy(&self.stdout).into_owned()
        } else {
            self.stderr.push(&std::mem::take(&mut self.stdout));
            self.stderr.peek()
        };
        match (self.parse)(&text) {
            Ok(tests) if code == 0 => {
                let listed = Event::Listed {
                    tests: TestName::distinct(tests),
                    module: None,
                    traits: Default::default(),
                };
                events.extend([Event::Ready, listed, Event::Opened]);
                return true;
            }
            Err(Refusal::BadArguments(message)) => events.push(Event::Rejected(message)),
            Ok(_) | Err(Refusal::NotAListing) => {}
        }
        false
    }

    fn position(&mut self) -> Position {
        self.stderr.push(&std::mem::take(&mut self.stdout));
        Position::new(Phase::Collection, self.stderr.take())
    }
}
