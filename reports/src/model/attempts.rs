//! Folds the attempts at one test, its repeats and retries, into its samples and its evidence.

use super::samples::{Sample, Samples};
use crate::stored::record::{Diagnosis, Ending, Finished};
use crate::{Name, Outcome, text};

const MAX_DETAIL: usize = 96 << 10;

#[derive(Debug, Default)]
pub(crate) struct TestState {
    pub samples: Samples,
    /// Of the attempt that decides its outcome. The device is empty if it had none.
    pub device: Name,
    pub place: Option<Place>,
    pub running: bool,
    extras: Option<Box<Extras>>,
}

/// What a plain pass does not have, kept apart so that a million of those stay small.
#[derive(Debug, Default)]
struct Extras {
    evidence: Option<Evidence>,
    /// Those of its latest attempt that had any.
    properties: Box<[(String, String)]>,
    /// Why a result that it had no longer counts.
    withdrawn: Option<Box<str>>,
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
    pub(crate) fn evidence(&self) -> Option<&Evidence> {
        self.extras.as_ref()?.evidence.as_ref()
    }

    pub(crate) fn properties(&self) -> &[(String, String)] {
        self.extras
            .as_ref()
            .map_or(&[], |extras| &extras.properties)
    }

    pub(crate) fn why_withdrawn(&self) -> Option<&str> {
        self.extras.as_ref()?.withdrawn.as_deref()
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.running || self.extras.is_some() || !self.samples.all().is_empty()
    }

    /// Whether so many samples have a result.
    pub(crate) fn is_finished(&self, repeat: usize) -> bool {
        let samples = self.samples.all().iter();
        let results = samples.filter(|sample| sample.outcome != Outcome::NotRun);
        results.count() >= repeat
    }

    /// Takes back a start, or a result that was never red. That leaves the sample with no result.
    pub(crate) fn withdraw(&mut self, number: usize, reason: String) {
        self.running = false;
        let extras = self.extras.get_or_insert_default();
        extras.withdrawn = Some(reason.into());
        let Some(outcome) = self.samples.outcome_of(number as u32) else {
            return;
        };
        if outcome.is_red() || outcome == Outcome::Flaky {
            return;
        }
        self.samples.remove(number as u32);
        if self.samples.outcomes().all(|other| other != outcome) {
            extras
                .evidence
                .take_if(|evidence| evidence.outcome == outcome);
        }
    }

    /// Adds to the evidence on its trouble. What is new goes first, since it tells most.
    pub(crate) fn diagnose(&mut self, diagnosis: Diagnosis) {
        let extras = self.extras.as_mut();
        let Some(evidence) = extras.and_then(|extras| extras.evidence.as_mut()) else {
            return;
        };
        let summary = diagnosis.summary();
        let detail = if diagnosis.came_again {
            format!(
                "{summary}:\n{}\n\n--- the test's own attempt ---\n{}",
                diagnosis.detail, evidence.detail
            )
        } else {
            format!("{summary}\n\n{}", evidence.detail)
        };
        evidence.detail = text::clip(detail.trim_end(), MAX_DETAIL).into_owned();
        for clause in &diagnosis.clauses {
            evidence.message += &format!("; {clause}");
        }
        evidence.line = diagnosis.line.or(evidence.line);
        if let Some(ending) = &mut evidence.ending {
            ending.site = diagnosis.site.or(ending.site.take());
        }
    }

    pub(crate) fn record(&mut self, mut finished: Finished) {
        if !finished.properties.is_empty() {
            let properties = std::mem::take(&mut finished.properties);
            self.extras.get_or_insert_default().properties = properties.into();
        }
        let Finished {
            mut outcome,
            seconds,
            ..
        } = finished;
        let number = finished.sample as u32;
        self.running = false;
        let earlier = self.samples.outcome_of(number);
        let is_retry = earlier.is_some();
        // Only a pass clears a red result.
        let clears_red = earlier.is_some_and(Outcome::is_red) && outcome.passed();
        if clears_red {
            outcome = Outcome::Flaky;
        }
        if clears_red || earlier.is_none_or(|earlier| outcome.gravity() >= earlier.gravity()) {
            self.samples.put(Sample {
                outcome,
                seconds,
                number,
            });
        }
        let decides = self
            .samples
            .outcomes()
            .all(|other| other.gravity() <= outcome.gravity());
        if decides {
            self.device = finished.device.as_deref().unwrap_or_default().into();
            self.place = Some(Place {
                slot: finished.slot as u32,
                seconds: (finished.at - seconds).max(0.0) as f32,
            });
        }
        if outcome == Outcome::Pass && finished.message.is_empty() && self.evidence().is_none() {
            return;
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
        let evidence = &mut self.extras.get_or_insert_default().evidence;
        match evidence {
            None => *evidence = Some(new),
            Some(old) if outcome == Outcome::Flaky && is_retry && decides => {
                old.message = format!("passed on a retry after {}: {}", old.outcome, old.message);
                old.outcome = outcome;
            }
            Some(old) if decides && (is_retry || outcome.gravity() > old.outcome.gravity()) => {
                let earlier = std::mem::replace(old, new);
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
