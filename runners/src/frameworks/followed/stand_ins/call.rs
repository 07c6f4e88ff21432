//! One call of ctest or nextest by a script, from the listing of its tests to its last round.

use std::fs;

use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_watchdog::stand_in::{Files, Order};
use shardwatch_watchdog::{ProcessId, RequestPipe, Spec};

use super::junit;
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
    /// The JUnit of each round before the latest, unless one of them has left none.
    earlier_junits: Option<Vec<String>>,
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
            earlier_junits: Some(Vec::new()),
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
        if self.starts > 0 {
            self.keep_junit();
        }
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

    fn junit(&self) -> Option<&Utf8Path> {
        match &self.stage {
            Stage::Steered(steering, _) => steering.junit(),
            _ => None,
        }
    }

    /// The harness has not got to its end, so what is in its JUnit file is not this round's.
    pub(super) fn distrust_junit(&mut self) {
        self.earlier_junits = None;
    }

    fn keep_junit(&mut self) {
        let latest = self.junit().and_then(|path| fs::read_to_string(path).ok());
        match (&mut self.earlier_junits, latest) {
            (Some(earlier), Some(latest)) => earlier.push(latest),
            _ => self.distrust_junit(),
        }
    }

    /// After the last round, has the harness's JUnit file cover them all. Returns it if it cannot.
    pub(super) fn complete_junit(&mut self) -> Option<Utf8PathBuf> {
        let path = self.junit().filter(|_| self.starts > 1)?.to_owned();
        self.keep_junit();
        let rounds = self.earlier_junits.as_ref();
        let joined = rounds.and_then(|rounds| junit::joined(rounds).ok());
        let is_written = joined.is_some_and(|text| fs::write(&path, text).is_ok());
        (!is_written).then_some(path)
    }

    pub(super) fn watcher(&mut self) -> Option<&mut dyn Watcher> {
        match &mut self.stage {
            Stage::Steered(_, Some(watcher)) => Some(&mut **watcher),
            _ => None,
        }
    }
}
