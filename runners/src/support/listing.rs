//! Lists a compiled unit's tests by having it print them.

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Channel, Spec, Termination};

use super::batch::{Decoder, Launch};
use crate::api::{Answer, Event, ListingEvent, Position, RequestEnd, RunEvent};
use crate::model::{Problem, Report, TestName};

const MAX_LISTING_BYTES: usize = 64 << 20;

/// Why the output of a listing holds no list.
pub(crate) enum Refusal {
    BadArguments(String),
    NotAListing,
    /// The unit is at fault, in this way.
    Faulty(String),
    /// It shows that the executable must be asked in another way, which the next listing will do.
    AskAgain,
}

/// Follows a process that prints a unit's tests. `parse` gets its standard output or, if it fails,
/// all that it printed.
pub(crate) fn launch(
    spec: Spec,
    parse: impl Fn(&str) -> Result<Vec<String>, Refusal> + 'static,
) -> Launch {
    launch_with_statuses(spec, |status, _| status == 0, parse)
}

/// As `launch`, for a framework with more statuses that mean success. `is_success` also gets the
/// standard output.
pub(crate) fn launch_with_statuses(
    spec: Spec,
    is_success: fn(i32, &str) -> bool,
    parse: impl Fn(&str) -> Result<Vec<String>, Refusal> + 'static,
) -> Launch {
    follow(spec, is_success, move |text| parse(text).map(Some))
}

/// As `launch`, for a unit that is one test, and of which `take_in` learns something.
pub(crate) fn look_up(
    spec: Spec,
    take_in: impl Fn(&str) -> Result<(), Refusal> + 'static,
) -> Launch {
    follow(
        spec,
        |status, _| status == 0,
        move |text| take_in(text).map(|()| None),
    )
}

fn follow(
    spec: Spec,
    is_success: fn(i32, &str) -> bool,
    parse: impl Fn(&str) -> Result<Option<Vec<String>>, Refusal> + 'static,
) -> Launch {
    let decoder = Listing {
        is_success,
        parse,
        stdout: Vec::new(),
        stderr: Capture::unwatched(),
    };
    Launch::new(spec.channel(Channel::Stdout), decoder)
}

struct Listing<Parse> {
    parse: Parse,
    is_success: fn(i32, &str) -> bool,
    stdout: Vec<u8>,
    stderr: Capture,
}

impl<Parse: Fn(&str) -> Result<Option<Vec<String>>, Refusal>> Decoder for Listing<Parse> {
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
        let Some(status) = termination.status() else {
            return false;
        };
        let mut text = String::from_utf8_lossy(&self.stdout).into_owned();
        let has_succeeded = (self.is_success)(status, &text);
        if !has_succeeded {
            self.stderr.push(&std::mem::take(&mut self.stdout));
            text = self.stderr.peek();
        }
        match (self.parse)(&text) {
            Ok(tests) if has_succeeded => {
                let listed = |tests| {
                    Event::Listing(ListingEvent::Listed {
                        tests: TestName::distinct(tests),
                        module: None,
                        traits: Default::default(),
                    })
                };
                events.push(Event::Run(RunEvent::Ready));
                events.extend(tests.map(listed));
                events.push(Event::Answer(Answer::Opened));
                return true;
            }
            Err(Refusal::BadArguments(message)) => {
                events.push(Event::Run(RunEvent::Rejected(message)))
            }
            Err(Refusal::Faulty(message)) if has_succeeded => {
                events.push(Event::finished(
                    None,
                    Report::failed(Problem::new(Phase::Collection, message)),
                    self.stderr.take(),
                ));
                return true;
            }
            Err(Refusal::AskAgain) => events.push(Event::Ended(RequestEnd::StartOver)),
            Ok(_) | Err(Refusal::NotAListing | Refusal::Faulty(_)) => {}
        }
        false
    }

    fn position(&mut self) -> Position {
        self.stderr.push(&std::mem::take(&mut self.stdout));
        Position::new(Phase::Collection, self.stderr.take())
    }
}
