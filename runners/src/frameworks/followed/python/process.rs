//! One Python process of a followed line: how it is answered, and what it has said so far.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8PathBuf;
use serde_json::{Value, json};
use shardwatch_reports::record::Phase;
use shardwatch_watchdog::{Capture, RequestPipe, Termination};

use super::messages::{Exit, Join};
use super::plan::Placed;
use crate::api::{HarnessEnding, JobId, Position};
use crate::frameworks::pytest::protocol::conversation::WrittenPosition;
use crate::frameworks::pytest::protocol::problems::Problems;
use crate::frameworks::pytest::protocol::run_gates::{self, NO_TESTS, TESTS_FAILED};
use crate::model::{Problem, Report};
use crate::output::faulthandler::{Dump, Greeting};

/// The files that pytest captures into; see `capture.py`.
const CAPTURE_FILES: [&str; 2] = ["stdout", "stderr"];

pub(super) struct Process {
    folder: Utf8PathBuf,
    notices: RequestPipe,
    mail: File,
    position_file: Rc<File>,
    pub dump: Dump,
    /// Its part in a harness, while it has one.
    pub membership: Option<Join>,
    /// The job that it runs for lit.
    pub job: Option<JobId>,
    pub doing: Doing,
    pub life: Life,
    /// Its tests, until it has been told which to run.
    pub collection: Vec<Placed>,
    pub output: Capture,
    pub problems: Problems,
    /// Those since it last asked about a failure.
    pub latest_problems: Vec<Problem>,
    /// The failures of the attempt before a rerun plugin's latest.
    pub retried: Vec<Problem>,
    pub unsettled_test: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Doing {
    Other,
    UnitsCode,
    Test {
        is_captured: bool,
    },
    /// It has said that it exits with this status.
    Exit(i32),
}

/// A death is told one look after it is seen, by when all that the process said has been read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Alive,
    SeenDead,
    Mourned,
}

impl Process {
    pub(super) fn new(folder: Utf8PathBuf, greeting: Greeting, output: Capture) -> Result<Self> {
        Ok(Self {
            notices: RequestPipe::join(&folder.join("requests"))?,
            mail: File::create(folder.join("mail"))?,
            position_file: Dump::open(&folder.join("position"))?,
            dump: Dump::new(greeting, Dump::open(&folder.join("stacks"))?),
            folder,
            membership: None,
            job: None,
            doing: Doing::Other,
            life: Life::Alive,
            collection: Vec::new(),
            output,
            problems: Problems::default(),
            latest_problems: Vec::new(),
            retried: Vec::new(),
            unsettled_test: None,
        })
    }

    /// An answer may be too long for a pipe, so the pipe only says that one is there.
    pub(super) fn answer(&mut self, answer: &Value) -> std::io::Result<()> {
        let text = answer.to_string();
        self.mail.rewind()?;
        self.mail.write_all(text.as_bytes())?;
        self.notices
            .send(&format!("{}\n", json!({"bytes": text.len()})))
    }

    /// What has been reported since the last result.
    pub(super) fn take_report(&mut self) -> Report {
        self.latest_problems.clear();
        Report {
            problems: self.problems.take(),
            retried: std::mem::take(&mut self.retried),
            unsettled_test: self.unsettled_test.clone(),
            ..Report::default()
        }
    }

    /// `output` is what the harness has printed outside its tests.
    pub(super) fn ending(&mut self, exit: Exit, output: &str) -> HarnessEnding {
        let problems = self.take_report().problems;
        let complaint = Problem::new(Phase::Exit, run_gates::complaint(exit.status, output));
        let report = Report::failed(complaint);
        match (exit.status, exit.idle_option) {
            _ if !problems.is_empty() => HarnessEnding::Trouble(Report { problems, ..report }),
            _ if exit.is_mistake => HarnessEnding::Mistake,
            (0 | NO_TESTS, Some(option)) => HarnessEnding::Idle(option),
            (0, None) => HarnessEnding::Success,
            (NO_TESTS, None) => HarnessEnding::Empty,
            (TESTS_FAILED, _) if exit.gate => HarnessEnding::Trouble(report),
            _ => HarnessEnding::Failure(report),
        }
    }

    /// How it died: as its stand-in has seen, or else as far as its own last words show.
    pub(super) fn death(&self, seen: Option<Termination>) -> Termination {
        match seen {
            Some(seen) => self.dump.abort_behind(&seen).unwrap_or(seen),
            None => self.dump.crash_since(0).unwrap_or(Termination::Lost),
        }
    }

    /// Where it stands. It may go on, so nothing is taken from it.
    pub(super) fn position(&self) -> Position {
        let mut output = self.output.clone();
        for name in CAPTURE_FILES {
            self.read_capture(name, &mut output);
        }
        let mut position = Position::new(Phase::StartUp, output.take());
        position.report.problems = self.problems.peek();
        position.report.unsettled_test = self.unsettled_test.clone();
        position.dump = Some(self.dump.clone());
        if let Some(written) = WrittenPosition::read(&self.position_file) {
            written.apply_to(&mut position);
        }
        position
    }

    fn read_capture(&self, name: &str, output: &mut Capture) -> Option<()> {
        let file = File::open(self.folder.join(name)).ok()?;
        // A test that still prints must not keep us reading.
        let mut file = (&file).take(file.metadata().ok()?.len());
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = file.read(&mut buffer) {
            output.push(&buffer[..count]);
        }
        Some(())
    }
}

/// A line may start thousands of processes, one after another.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
