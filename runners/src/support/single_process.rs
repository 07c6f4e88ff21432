//! Follows a process that is one test and has no events. It is judged by how it exits.

use shardwatch_reports::record::Phase;
use shardwatch_reports::text;
use shardwatch_watchdog::{Capture, Spec, Termination};

use super::batch::{Decoder, Launch};
use crate::api::{Event, Position, RunEvent, TestEvent};
use crate::model::{Problem, Report, Status, UnitId};
use crate::output::tracebacks;

/// Whose program a command starts.
#[derive(PartialEq)]
pub(crate) enum Program {
    /// The same for all units, so failing to start it is no fault of this one.
    Shared,
    OfTheUnit,
}

/// What a framework can tell of such a process beyond its exit status.
pub(crate) trait ExitJudge {
    /// Sees all of the output, of which only a part is kept.
    fn hear(&mut self, _bytes: &[u8], _events: &mut Vec<Event>) {}

    /// If the test is a whole suite: the test within it at which this `output` breaks off.
    fn inner_test(&self, _output: &str) -> Option<String> {
        None
    }

    /// It may take the framework's own words out of the `output`.
    fn judge(
        &mut self,
        termination: &Termination,
        output: &mut String,
        events: &mut Vec<Event>,
    ) -> ExitVerdict;
}

pub(crate) enum ExitVerdict {
    /// Status 0 is a pass, and any other a failure.
    ByStatus,
    Report(Box<Report>),
    /// The test did not get to its end, whatever the status.
    Unfinished,
}

impl From<Report> for ExitVerdict {
    fn from(report: Report) -> Self {
        Self::Report(Box::new(report))
    }
}

pub(crate) struct ByStatusAlone;

impl ExitJudge for ByStatusAlone {
    fn judge(&mut self, _: &Termination, _: &mut String, _: &mut Vec<Event>) -> ExitVerdict {
        ExitVerdict::ByStatus
    }
}

pub(crate) fn launch(spec: Spec, unit: &UnitId, program: Program, output: Capture) -> Launch {
    launch_with(ByStatusAlone, spec, unit, program, output)
}

pub(crate) fn launch_with(
    exit_judge: impl ExitJudge + 'static,
    spec: Spec,
    unit: &UnitId,
    program: Program,
    output: Capture,
) -> Launch {
    let decoder = Box::new(SingleProcess {
        exit_judge,
        lost_output: None,
        unit: unit.clone(),
        program,
        output,
    });
    Launch {
        spec,
        decoder,
        events: vec![Event::Test(TestEvent::Started(0))],
        writes_lines_junit: false,
    }
}

/// The failure of a process that has exited with `code`.
pub(crate) fn failure(code: i32, output: &str, unit: &UnitId) -> Problem {
    let mut problem = tracebacks::failure(output, unit, || text::last_lines(output, 1).concat());
    let separator = if problem.message.is_empty() { "" } else { ": " };
    problem.message = format!(
        "{}{separator}{}",
        Termination::Exited(code),
        problem.message
    );
    problem.exit_code = Some(code);
    problem
}

struct SingleProcess<W> {
    exit_judge: W,
    unit: UnitId,
    program: Program,
    output: Capture,
    /// All the output of a process that has died.
    lost_output: Option<String>,
}

impl<W: ExitJudge> Decoder for SingleProcess<W> {
    fn output(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        self.exit_judge.hear(bytes, events);
        self.output.push(bytes);
    }

    fn exited(&mut self, termination: &Termination, events: &mut Vec<Event>) -> bool {
        if let (Termination::NotStarted(error), Program::Shared) = (termination, &self.program) {
            events.push(Event::Run(RunEvent::Rejected(error.clone())));
        }
        let mut output = self.output.take();
        let verdict = self.exit_judge.judge(termination, &mut output, events);
        let report = match (verdict, termination.code()) {
            (ExitVerdict::Report(report), _) => *report,
            (ExitVerdict::ByStatus, Some(0)) => Report::with_status(Status::Passed, ""),
            (ExitVerdict::ByStatus, Some(code)) => {
                Report::failed(failure(code, &output, &self.unit))
            }
            (ExitVerdict::ByStatus, None) | (ExitVerdict::Unfinished, _) => {
                self.lost_output = Some(output);
                return false;
            }
        };
        events.push(Event::Run(RunEvent::Ready));
        events.push(Event::finished(Some(0), report, output));
        true
    }

    fn position(&mut self) -> Position {
        let output = self
            .lost_output
            .take()
            .unwrap_or_else(|| self.output.take());
        let report = Report {
            inner_test: self.exit_judge.inner_test(&output),
            ..Report::default()
        };
        Position {
            report,
            ..Position::new(Phase::Call, output)
        }
    }
}
