//! One call of ctest or nextest by a script, from the listing of its tests to its last round.

use std::fs;

use anyhow::{Context, Result};
use camino::Utf8Path;
use shardwatch_watchdog::stand_in::{Files, Order};
use shardwatch_watchdog::{ProcessId, RequestPipe, Spec};

use crate::api::{HarnessId, Treatment, WorkerSetting};
use crate::support::watching::{FOLLOW, Steering, Unlisted, Watcher};

pub(super) struct Call {
    files: Files,
    notices: RequestPipe,
    /// What the script has asked for.
    typed: Spec,
    pub harness: HarnessId,
    pub stage: Stage,
    pub starts: usize,
    /// The latest status of a round that has failed.
    pub failing_status: Option<i32>,
    pub has_printed_since_look: bool,
    /// A death is told one look after it is seen, by when all that the process said has been read.
    pub was_seen_dead: bool,
}

pub(super) enum Stage {
    Called,
    Listing(Box<dyn Unlisted>),
    /// It has a watcher during a round.
    Steered(Box<dyn Steering>, Option<Box<dyn Watcher>>),
}

impl Call {
    pub(super) fn new(
        line_folder: &Utf8Path,
        stand_in: ProcessId,
        typed: Spec,
        harness: HarnessId,
    ) -> Result<Self> {
        let files = Files::of(line_folder, stand_in);
        Ok(Self {
            notices: RequestPipe::join(&files.notices())?,
            files,
            typed,
            harness,
            stage: Stage::Called,
            starts: 0,
            failing_status: None,
            has_printed_since_look: false,
            was_seen_dead: false,
        })
    }

    pub(super) fn order(&self, order: &Order) -> Result<()> {
        let written = fs::write(self.files.order(), serde_json::to_vec(order)?);
        written
            .and_then(|()| self.notices.send("\n"))
            .context("cannot answer a process of the line")
    }

    /// The harness can then only be watched, by what reaches the line's output.
    pub(super) fn leave_as_typed(&self) -> Result<()> {
        self.order(&Order::Become(self.typed.clone()))
    }

    pub(super) fn ask(&mut self, unlisted: Box<dyn Unlisted>) -> Result<()> {
        let mut questions = unlisted.questions();
        for question in &mut questions {
            question.spec.unset.push(FOLLOW.into());
        }
        self.stage = Stage::Listing(unlisted);
        self.order(&Order::Ask(questions))
    }

    /// Whether the script has seen why the question at this position has failed.
    pub(super) fn has_shown(&self, position: usize) -> bool {
        let Stage::Listing(unlisted) = &self.stage else {
            return false;
        };
        let questions = unlisted.questions();
        questions.get(position).is_some_and(|own| own.is_shown)
    }

    pub(super) fn read_answers(&mut self) -> Result<Box<dyn Steering>> {
        let Stage::Listing(unlisted) = std::mem::replace(&mut self.stage, Stage::Called) else {
            anyhow::bail!("it was asked nothing");
        };
        let mut answers = Vec::new();
        for position in 0..unlisted.questions().len() {
            let answer = fs::read(self.files.answer(position))?;
            answers.push(String::from_utf8_lossy(&answer).into_owned());
        }
        unlisted.with_answers(&answers)
    }

    /// A Python that the harness starts is a part of a test, and so must not reach us.
    pub(super) fn start(&mut self, treatments: &[Treatment], line: &WorkerSetting) -> Result<()> {
        let Stage::Steered(steering, watcher) = &mut self.stage else {
            anyhow::bail!("a harness has not listed its tests");
        };
        let setting = WorkerSetting {
            scratch: self.files.folder.clone(),
            env: self.typed.env.clone(),
            own_env: Vec::new(),
            ..line.clone()
        };
        let mut spec = steering.spec(treatments, &setting)?;
        spec.unset.push(FOLLOW.into());
        *watcher = Some(steering.watcher(self.harness.clone(), &setting));
        self.starts += 1;
        self.order(&Order::Run(spec))
    }

    pub(super) fn watcher(&mut self) -> Option<&mut dyn Watcher> {
        match &mut self.stage {
            Stage::Steered(_, Some(watcher)) => Some(&mut **watcher),
            _ => None,
        }
    }
}
