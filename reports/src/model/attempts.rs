//! Folds the attempts at one test, its repeats and retries, into its samples and its evidence.

use super::samples::{Sample, Samples};
use crate::stored::record::{Diagnosis, Ending, Finished};
use crate::{Name, Outcome, text};

const MAX_DETAIL: usize = 96 << 10;
/// Of each attempt's evidence in the list of attempts. The test's own evidence has all of it.
const MAX_ATTEMPT_DETAIL: usize = 2 << 10;

#[derive(Debug, Default)]
pub(crate) struct TestState {
    pub samples: Samples,
    /// Of the attempt that decides its outcome. The device is empty if it had none.
    pub device: Name,
    pub place: Option<Place>,
    pub running: bool,
    /// All that it has is from before a rerun, which has not taken it up yet.
    is_carried_over: bool,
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
    /// See `Finished::at_shared_end`.
    was_red_at_shared_end: bool,
    /// That of the attempt that is running, if it is not the first.
    later_place: Option<Place>,
    /// All of them, if there has been a retry.
    attempts: Vec<Attempt>,
}

/// One of the attempts at a test that has had a retry.
#[derive(Debug)]
pub(crate) struct Attempt {
    pub outcome: Outcome,
    pub seconds: f64,
    pub place: Option<Place>,
    pub device: Name,
    pub message: String,
    pub detail: String,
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
    pub(crate) fn was_red_at_shared_end(&self) -> bool {
        self.extras
            .as_ref()
            .is_some_and(|extras| extras.was_red_at_shared_end)
    }

    pub(crate) fn attempts(&self) -> &[Attempt] {
        self.extras.as_ref().map_or(&[], |extras| &extras.attempts)
    }

    pub(crate) fn start(&mut self, place: Place) {
        self.running = true;
        if self.samples.all().is_empty() {
            self.place = Some(place);
        } else if let Some(extras) = &mut self.extras {
            extras.later_place = Some(place);
        }
    }

    /// A result comes only after its evidence has been taken, so its start is the better guide.
    fn place_of(&mut self, finished: &Finished) -> Place {
        let later = self
            .extras
            .as_mut()
            .and_then(|extras| extras.later_place.take());
        let first = self.place.filter(|_| self.samples.all().is_empty());
        let started = later.or(first).filter(|_| self.running);
        started.unwrap_or(Place {
            slot: finished.slot as u32,
            seconds: (finished.at - finished.seconds).max(0.0) as f32,
        })
    }

    pub(crate) fn carry_over(&mut self) {
        self.running = false;
        self.is_carried_over = true;
    }

    /// A rerun takes it up. Only a red or flaky result outlasts that.
    pub(crate) fn plan_again(&mut self) {
        if std::mem::take(&mut self.is_carried_over) {
            self.keep_only_trouble();
        }
    }

    pub(crate) fn keep_only_trouble(&mut self) {
        let samples = self.samples.all().iter();
        for number in Vec::from_iter(samples.map(|sample| sample.number)) {
            self.remove_unless_troubled(number);
        }
    }

    /// Makes each red result from before a rerun `flaky`.
    pub(crate) fn clear_what_has_not_come_again(&mut self) {
        if !self.is_carried_over {
            return;
        }
        let samples = self.samples.all().to_vec();
        if samples.iter().all(|sample| sample.outcome.allows_green()) {
            return;
        }
        self.plan_again();
        for red in samples.iter().filter(|sample| sample.outcome.is_red()) {
            self.record(Finished {
                sample: red.number as usize,
                ..Finished::of_unit("", Outcome::Pass, "")
            });
        }
    }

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
        self.extras.get_or_insert_default().withdrawn = Some(reason.into());
        self.remove_unless_troubled(number as u32);
    }

    fn remove_unless_troubled(&mut self, number: u32) {
        let Some(outcome) = self.samples.outcome_of(number) else {
            return;
        };
        if outcome.is_red() || outcome == Outcome::Flaky {
            return;
        }
        self.samples.remove(number);
        if self.samples.outcomes().all(|other| other != outcome)
            && let Some(extras) = &mut self.extras
        {
            extras
                .evidence
                .take_if(|evidence| evidence.outcome == outcome);
        }
    }

    /// Adds a retry to the list of attempts. The first retry also adds the attempt before it.
    fn list_retry(&mut self, retry: &Finished, place: Place) {
        let number = retry.sample as u32;
        let earlier = self
            .samples
            .all()
            .iter()
            .find(|sample| sample.number == number);
        let extras = self.extras.get_or_insert_default();
        let clipped = |detail: &str| text::clip(detail, MAX_ATTEMPT_DETAIL).into_owned();
        if extras.attempts.is_empty()
            && let Some((sample, evidence)) = earlier.zip(extras.evidence.as_ref())
        {
            extras.attempts.push(Attempt {
                outcome: sample.outcome,
                seconds: sample.seconds,
                place: self.place,
                device: self.device.clone(),
                message: evidence.message.clone(),
                detail: clipped(&evidence.detail),
            });
        }
        extras.attempts.push(Attempt {
            outcome: retry.outcome,
            seconds: retry.seconds,
            place: Some(place),
            device: retry.device.as_deref().unwrap_or_default().into(),
            message: retry.message.clone(),
            detail: clipped(&retry.detail),
        });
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
        self.plan_again();
        let place = self.place_of(&finished);
        if finished.at_shared_end {
            self.extras.get_or_insert_default().was_red_at_shared_end = true;
        }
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
        if earlier.is_some_and(Outcome::is_red) {
            self.list_retry(&finished, place);
        }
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
            self.place = Some(place);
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
