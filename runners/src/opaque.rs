//! Follows a process that is one test and has no events. It is judged by how it exits.

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Spec, Termination};

use crate::batch::{Decoder, Launch};
use crate::ids::UnitId;
use crate::report::{Report, Status};
use crate::session::{Event, Position};
use crate::tracebacks;

/// Whose program a command starts.
#[derive(PartialEq)]
pub(crate) enum Program {
    /// The same for all units, so failing to start it is no fault of this one.
    Shared,
    OfTheUnit,
}

pub(crate) fn launch(spec: Spec, unit: &UnitId, program: Program, output: Capture) -> Launch {
    let decoder = Box::new(Opaque {
        unit: unit.clone(),
        program,
        output,
    });
    Launch {
        spec,
        decoder,
        events: vec![Event::Started(0)],
    }
}

struct Opaque {
    unit: UnitId,
    program: Program,
    output: Capture,
}

impl Decoder for Opaque {
    fn output(&mut self, bytes: &[u8], _events: &mut Vec<Event>) {
        self.output.push(bytes);
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if let (Termination::NotStarted(error), Program::Shared) = (termination, &self.program) {
            events.push(Event::Rejected(error.clone()));
        }
        let Some(code) = termination.code() else {
            return false;
        };
        let output = self.output.take();
        let report = if code == 0 {
            Report::with_status(Status::Passed, "")
        } else {
            let mut problem = tracebacks::failure(&output, &self.unit, || {
                text::last_lines(&output, 1).concat()
            });
            let separator = if problem.message.is_empty() { "" } else { ": " };
            problem.message = format!("{termination}{separator}{}", problem.message);
            problem.exit_code = Some(code);
            Report::failed(problem)
        };
        events.push(Event::Ready);
        events.push(Event::Finished {
            test: Some(0),
            report,
            output,
        });
        true
    }

    fn position(&mut self) -> Position {
        Position::new(Phase::Call, self.output.take())
    }
}
