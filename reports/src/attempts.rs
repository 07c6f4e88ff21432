//! Folds the attempts at one test, its repeats and retries, into its samples and its evidence.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::record::{Ending, Finished};
use crate::{Outcome, text};

const MAX_DETAIL: usize = 96 << 10;

#[derive(Debug, Default)]
pub(crate) struct TestState {
    pub samples: Vec<Sample>,
    pub device: Option<Arc<str>>,
    pub evidence: Option<Box<Evidence>>,
    /// Those of its latest attempt that had any.
    pub properties: Option<Box<[(String, String)]>>,
    /// Of the attempt that decides its outcome.
    pub place: Option<Place>,
    pub running: bool,
    /// Why a result that it had no longer counts.
    pub withdrawn: Option<Box<str>>,
}

/// One of a test's repeats, after any retries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub outcome: Outcome,
    pub seconds: f64,
    /// Which of the repeats it is. One before it may have no result.
    #[serde(skip)]
    number: u32,
}

#[derive(Debug)]
pub(crate) struct Evidence {
    outcome: Outcome,
    pub message: String,
    pub detail: String,
    pub line: Option<u32>,
    /// How its process ended, if it did. The stack is left out.
    pub ending: Option<Box<Ending>>,
}

/// Where and when an attempt started.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub slot: u32,
    pub seconds: f32,
}

impl TestState {
    /// Takes back a result that was never red, which leaves that sample with no result.
    pub(crate) fn withdraw(&mut self, number: usize, reason: String) {
        self.withdrawn = Some(reason.into());
        let Ok(position) = self.position_of(number) else {
            return;
        };
        let outcome = self.samples[position].outcome;
        if outcome.is_red() || outcome == Outcome::Flaky {
            return;
        }
        self.samples.remove(position);
        if self.samples.iter().all(|sample| sample.outcome != outcome) {
            self.evidence
                .take_if(|evidence| evidence.outcome == outcome);
        }
    }

    /// Where a sample is or, if it has no result yet, where it belongs.
    fn position_of(&self, number: usize) -> Result<usize, usize> {
        self.samples
            .binary_search_by_key(&number, |sample| sample.number as usize)
    }

    pub(crate) fn record(&mut self, mut finished: Finished) {
        if !finished.properties.is_empty() {
            self.properties = Some(std::mem::take(&mut finished.properties).into());
        }
        let Finished {
            mut outcome,
            seconds,
            ..
        } = finished;
        let number = finished.sample as u32;
        self.running = false;
        let position = self.position_of(finished.sample);
        let is_retry = position.is_ok();
        match position {
            Err(position) => {
                self.samples.reserve_exact(1);
                self.samples.insert(
                    position,
                    Sample {
                        outcome,
                        seconds,
                        number,
                    },
                );
            }
            // Only a pass clears a red result.
            Ok(position) if self.samples[position].outcome.is_red() && outcome.passed() => {
                outcome = Outcome::Flaky;
                self.samples[position] = Sample {
                    outcome,
                    seconds,
                    number,
                };
            }
            Ok(position) if outcome.gravity() >= self.samples[position].outcome.gravity() => {
                self.samples[position] = Sample {
                    outcome,
                    seconds,
                    number,
                };
            }
            Ok(_) => {}
        }
        let decides = self
            .samples
            .iter()
            .all(|sample| sample.outcome.gravity() <= outcome.gravity());
        if decides {
            self.device = finished.device.as_deref().map(Arc::from);
            self.place = Some(Place {
                slot: finished.slot as u32,
                seconds: (finished.at - seconds).max(0.0) as f32,
            });
        }
        let Finished {
            message,
            detail,
            line,
            ending,
            ..
        } = finished;
        let new = Evidence {
            outcome,
            message,
            detail,
            line,
            ending: ending.map(|ending| {
                Box::new(Ending {
                    stack: Vec::new(),
                    ..ending
                })
            }),
        };
        match &mut self.evidence {
            None if outcome == Outcome::Pass && new.message.is_empty() => {}
            None => self.evidence = Some(Box::new(new)),
            Some(old) if outcome == Outcome::Flaky && is_retry && decides => {
                old.message = format!("passed on a retry after {}: {}", old.outcome, old.message);
                old.outcome = outcome;
            }
            Some(old) if decides && (is_retry || outcome.gravity() > old.outcome.gravity()) => {
                let earlier = std::mem::replace(&mut **old, new);
                old.append("earlier", &earlier);
            }
            Some(old) => old.append("later", &new),
        }
    }
}

impl Evidence {
    fn append(&mut self, when: &str, other: &Self) {
        if other.outcome.is_red() {
            let both = format!(
                "{}\n\n--- {when}, {}: {} ---\n{}",
                self.detail, other.outcome, other.message, other.detail
            );
            self.detail = text::clip(&both, MAX_DETAIL).into_owned();
        }
    }
}
