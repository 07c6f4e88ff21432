//! Runs the doctests of a `cargo test` command, all as one test. Only cargo can run them.

use shardwatch_watchdog::{Capture, Spec, Termination};

use crate::api::{Event, TestEvent};
use crate::model::UnitId;
use crate::support::batch::Launch;
use crate::support::listing;
use crate::support::single_process::{self, ExitJudge, ExitVerdict, Program};

/// The file that stands for their unit.
pub(crate) const MANIFEST: &str = "Cargo.toml";

/// `command` ends among the arguments for rustdoc's tests.
pub(crate) fn list(command: Spec) -> Launch {
    listing::launch(command.args(["--list"]), |printed| {
        let has_any = printed.lines().any(|line| line.ends_with(": test"));
        Ok(Vec::from_iter(has_any.then(|| "doctests".to_owned())))
    })
}

pub(crate) fn run(command: Spec, unit: &UnitId, output: Capture) -> Launch {
    single_process::launch_with(EachEndIsProgress, command, unit, Program::OfTheUnit, output)
}

struct EachEndIsProgress;

impl ExitJudge for EachEndIsProgress {
    fn hear(&mut self, bytes: &[u8], events: &mut Vec<Event>) {
        // cargo shows only whole lines of these, and nothing that a doctest prints.
        if memchr::memmem::find(bytes, b"(line ").is_some() {
            events.push(Event::Test(TestEvent::Progress));
        }
    }

    fn judge(&mut self, _: &Termination, _: &mut String, _: &mut Vec<Event>) -> ExitVerdict {
        ExitVerdict::ByStatus
    }
}
