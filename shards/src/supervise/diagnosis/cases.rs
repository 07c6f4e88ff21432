//! Picks, from a run's results, those that are worth running again.

use indexmap::IndexMap;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Finished, NoteKind, Record, is_session};

use crate::supervise::update::{Clues, Update};

/// The first attempt at a test that crashed, faulted or hung.
pub(super) struct Case {
    pub finished: Finished,
    pub clues: Clues,
    /// A retry has passed since.
    pub is_cleared: bool,
}

#[derive(Default)]
pub(super) struct Cases {
    /// By the test's id.
    pub all: IndexMap<String, Case>,
    /// A test may be what has hurt the device, and must not hurt another.
    pub has_had_device_trouble: bool,
}

impl Cases {
    /// Hears one of the run's updates.
    pub(super) fn note(&mut self, update: &Update<'_>) {
        match update {
            Update::Record(Record::Note(note)) => {
                self.has_had_device_trouble |= note.kind == NoteKind::Device;
            }
            Update::Finished {
                finished, clues, ..
            } if !is_session(&finished.unit) => self.note_result(finished, clues),
            _ => {}
        }
    }

    fn note_result(&mut self, finished: &Finished, clues: &Clues) {
        match finished.outcome {
            Outcome::Flaky => {
                if let Some(case) = self.all.get_mut(&finished.id()) {
                    case.is_cleared |= case.finished.sample == finished.sample;
                }
            }
            Outcome::Crash | Outcome::DeviceFault | Outcome::Hang => {
                let case = || Case {
                    finished: Finished {
                        detail: String::new(),
                        ..finished.clone()
                    },
                    clues: clues.clone(),
                    is_cleared: false,
                };
                self.all.entry(finished.id()).or_insert_with(case);
            }
            _ => {}
        }
    }
}

impl Case {
    /// Whether an earlier test of its process may have caused what its retry has not met again. The
    /// user's own retries clear a crash, and ours must not clear more than the neighbours' doing.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.is_cleared
            && (self.is_on_gpu() || self.clues.is_put_down_to_neighbours)
            && !self.clues.earlier_tests.is_empty()
    }

    pub(super) fn lacks_its_kernel(&self) -> bool {
        self.is_on_gpu() && !self.is_cleared && self.clues.kernels.clauses.is_empty()
    }

    fn is_on_gpu(&self) -> bool {
        self.finished.outcome == Outcome::DeviceFault || self.clues.is_gpu_hang
    }
}
