//! Follows a run's records up to the result that is sought, and says what had run before it and
//! beside it.

use std::collections::HashMap;

use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Ending, Finished, Phase, Record, is_session};

use crate::schedule::RecordedRun;

#[derive(Clone, Default)]
pub(super) struct Timeline {
    /// Each unit's latest span.
    spans: HashMap<String, RecordedRun>,
    /// By slot.
    open: HashMap<usize, Open>,
    /// By slot: the test that it is in, and since when.
    running: HashMap<usize, (Option<String>, f64)>,
    /// The tests that started, in order.
    pub tests: Vec<(String, String)>,
}

#[derive(Clone)]
struct Open {
    unit: String,
    recorded: RecordedRun,
    has_started: bool,
}

pub(super) fn is_ending(finished: &Finished) -> bool {
    matches!(finished.outcome, Outcome::Hang | Outcome::Crash)
        && finished.ending.is_some()
        && !is_session(&finished.unit)
}

/// Whether it is red in another way than by a hang or a crash.
pub(super) fn is_failure(finished: &Finished) -> bool {
    finished.outcome.is_red() && !is_ending(finished) && !is_session(&finished.unit)
}

/// Whether the ending belongs to a file. At start-up or exit, the unit that it is filed under is
/// only a stand-in.
pub(super) fn has_place(ending: &Finished) -> bool {
    !ending.unit.is_empty()
        && ending
            .ending
            .as_ref()
            .is_none_or(|ending| !matches!(ending.phase, Phase::StartUp | Phase::Exit))
}

impl Timeline {
    pub(super) fn apply(&mut self, record: &Record) {
        match record {
            Record::Start(_) => *self = Self::default(),
            Record::Began {
                at,
                slot,
                process,
                unit,
                ..
            } => {
                self.close(*slot, *at);
                let recorded = RecordedRun {
                    slot: *slot,
                    process: *process,
                    from: *at,
                    to: f64::INFINITY,
                };
                // A worker that joins a running unit does not take its place.
                if self
                    .recorded(unit)
                    .is_none_or(|earlier| earlier.to.is_finite())
                {
                    self.spans.insert(unit.clone(), recorded);
                }
                let open = Open {
                    unit: unit.clone(),
                    recorded,
                    has_started: false,
                };
                self.open.insert(*slot, open);
            }
            Record::Started { at, slot, name } => {
                let Some(Open {
                    unit,
                    recorded,
                    has_started,
                }) = self.open.get_mut(slot)
                else {
                    return;
                };
                // A replay starts cold, so the time of the first test is what should be kept in
                // step.
                if !std::mem::replace(has_started, true) {
                    recorded.from = *at;
                    if let Some(span) = self.spans.get_mut(unit)
                        && span.slot == *slot
                    {
                        *span = *recorded;
                    }
                }
                self.tests
                    .extend(name.clone().map(|name| (unit.clone(), name)));
                self.running.insert(*slot, (name.clone(), *at));
            }
            Record::Finished(finished) if finished.outcome != Outcome::NotRun => {
                self.running.remove(&finished.slot);
            }
            Record::Left { at, slot, .. } if !self.running.contains_key(slot) => {
                self.close(*slot, *at)
            }
            _ => {}
        }
    }

    fn close(&mut self, slot: usize, at: f64) {
        if let Some(span) = self
            .open
            .remove(&slot)
            .and_then(|open| self.spans.get_mut(&open.unit))
            .filter(|span| span.slot == slot)
        {
            span.to = at;
        }
        self.running.remove(&slot);
    }

    /// In a run that was cancelled or killed, the test that had been running longest, taken as a
    /// hang.
    pub(super) fn longest_running(&self) -> Option<Finished> {
        let (slot, (name, _)) = self.running.iter().min_by(|a, b| a.1.1.total_cmp(&b.1.1))?;
        let hang = Finished::of_unit(
            &self.open.get(slot)?.unit,
            Outcome::Hang,
            "it was still running when the run ended",
        );
        Some(Finished {
            slot: *slot,
            name: name.clone(),
            ending: Some(Ending {
                phase: Phase::Call,
                signal: None,
                stack: Vec::new(),
                site: None,
            }),
            ..hang
        })
    }

    /// A copy in which the ending's unit is where the ending came, whichever other workers shared
    /// it.
    pub(super) fn up_to(&self, ending: &Finished) -> Self {
        let mut copy = self.clone();
        let open = self.open.get(&ending.slot);
        if let Some(open) = open.filter(|open| open.unit == ending.unit) {
            copy.spans.insert(open.unit.clone(), open.recorded);
        }
        copy
    }

    pub(super) fn recorded(&self, unit: &str) -> Option<RecordedRun> {
        self.spans.get(unit).copied()
    }

    /// Every unit that had started, in order.
    pub(super) fn units(&self) -> Vec<String> {
        let mut units: Vec<_> = self.spans.iter().collect();
        units.sort_by(|a, b| a.1.from.total_cmp(&b.1.from).then(a.0.cmp(b.0)));
        units.into_iter().map(|(unit, _)| unit.clone()).collect()
    }

    /// How `unit` stands to the one in which the ending came.
    pub(super) fn relation(&self, unit: &str, ending: &Finished) -> Relation {
        match (self.recorded(unit), self.recorded(&ending.unit)) {
            (Some(own), Some(theirs)) if own.process == theirs.process => Relation::SameProcess,
            (Some(own), Some(_)) if own.to.is_infinite() => Relation::StillBeside,
            (Some(own), Some(theirs)) if own.to > theirs.from => Relation::Beside,
            _ => Relation::Apart,
        }
    }
}

/// Closest first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Relation {
    SameProcess,
    /// It was still running when the ending came, as the other half of a deadlock would be.
    StillBeside,
    Beside,
    Apart,
}

impl Relation {
    pub(super) fn is_beside(self) -> bool {
        matches!(self, Self::StillBeside | Self::Beside)
    }
}
