//! For a `main` that replaces the reporter, so that only its status tells of a test.

use std::cell::Cell;
use std::rc::Rc;

use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, Spec, Termination};

use crate::api::{Event, Position, RequestEnd};
use crate::model::{Report, Status};
use crate::support::batch::{Decoder, Launch};
use crate::support::single_process::{ExitJudge, ExitVerdict};

const ALL_SKIPPED: i32 = 4;
const NO_TEST: &str = "[no test has this tag]";

/// Asks for a test that does not exist. A `main` that succeeds at that, as one may that finds no
/// GPU, would have any test pass. Otherwise `has_telling_status` is set, and the request is made again.
pub(super) fn probe(spec: Spec, output: Capture, has_telling_status: Rc<Cell<bool>>) -> Launch {
    let probe = Probe {
        output,
        has_telling_status,
    };
    Launch::new(spec.args([NO_TEST]), probe)
}

struct Probe {
    output: Capture,
    has_telling_status: Rc<Cell<bool>>,
}

impl Decoder for Probe {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.output.push(bytes);
    }

    fn for_console(&mut self, _bytes: Vec<u8>) -> Vec<u8> {
        Vec::new()
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if *termination != Termination::SUCCESS {
            self.has_telling_status.set(true);
            events.push(Event::Ended(RequestEnd::StartOver));
        }
        false
    }

    fn position(&mut self) -> Position {
        Position::new(Phase::StartUp, self.output.take())
    }
}

/// Judges the one test of a process that writes no XML.
pub(super) struct StatusJudge {
    pub can_skip: bool,
}

impl ExitJudge for StatusJudge {
    fn judge(
        &mut self,
        termination: &Termination,
        output: &mut String,
        _events: &mut Vec<Event>,
    ) -> ExitVerdict {
        // Early releases also exit so for four failures.
        let has_skipped = self.can_skip
            && termination.code() == Some(ALL_SKIPPED)
            && output.contains("SKIPPED")
            && !output.contains("FAILED");
        if has_skipped {
            return Report::with_status(Status::Skipped, "skipped").into();
        }
        ExitVerdict::ByStatus
    }
}
