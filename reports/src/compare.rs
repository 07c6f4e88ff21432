//! Says what a change broke, fixed and slowed, from the results of two runs.

use std::collections::HashMap;

use serde::Serialize;

use crate::Outcome;
use crate::model::rows::median;
use crate::render::results::{Results, TestResult};

const LEAST_RATIO: f64 = 1.2;
const LEAST_SECONDS: f64 = 0.1;
/// With this many samples on each side, a quick test counts once it has doubled and moved by
/// `LEAST_SAMPLED_SECONDS`.
const ENOUGH_SAMPLES: usize = 3;
const LEAST_SAMPLED_SECONDS: f64 = 0.005;
/// A median must move by this many standard errors.
const STANDARD_ERRORS: f64 = 3.0;

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    /// Red now, and not before. A new test that is red is here as well as in `added`.
    pub broke: Vec<Change>,
    /// Red before, and passing now.
    pub fixed: Vec<Change>,
    pub still_red: Vec<Change>,
    pub added: Vec<Change>,
    pub removed: Vec<Change>,
    pub slower: Vec<Change>,
    /// Ran before, and was skipped, refused or not run now. That is no fix.
    pub not_run: Vec<Change>,
    /// Red in some samples of either run, or passed only on a retry.
    pub flaky: Vec<Change>,
    /// Whether each run has samples enough to tell a slowdown from noise.
    pub noise_known: bool,
    /// Whether the head ran all that it should have. If not, more may have broken.
    pub head_complete: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub id: String,
    pub base: Option<Side>,
    pub head: Option<Side>,
}

/// A test in one of the two runs.
#[derive(Clone, Debug, Serialize)]
pub struct Side {
    pub outcome: Outcome,
    pub seconds: f64,
    pub message: String,
    pub samples: usize,
    /// The share of samples that were red or needed a retry.
    pub flake_rate: f64,
}

pub fn compare(base: &Results, head: &Results) -> Comparison {
    let repeated = |results: &Results| results.tests.iter().any(|test| test.samples.len() > 1);
    let mut comparison = Comparison {
        noise_known: repeated(base) && repeated(head),
        head_complete: head.is_complete(),
        ..Comparison::default()
    };
    let before = Index::new(base);
    let after = Index::new(head);
    for now in &head.tests {
        let then = before.find(now);
        let change = || Change {
            id: now.id.clone(),
            base: then.map(side),
            head: Some(side(now)),
        };
        let was = then.map(|then| then.outcome);
        let was_red = was.is_some_and(Outcome::is_red);
        let lists = [
            (&mut comparison.broke, now.outcome.is_red() && !was_red),
            (&mut comparison.still_red, now.outcome.is_red() && was_red),
            (&mut comparison.fixed, was_red && now.outcome.passed()),
            (
                &mut comparison.added,
                then.is_none() && !before.has_tests_of(now),
            ),
            (
                &mut comparison.not_run,
                was.is_some_and(Outcome::ran) && !now.outcome.ran(),
            ),
            (
                &mut comparison.slower,
                then.is_some_and(|then| has_slowed(then, now)),
            ),
            (
                &mut comparison.flaky,
                is_flaky(now) || then.is_some_and(is_flaky),
            ),
        ];
        for (list, belongs) in lists {
            if belongs {
                list.push(change());
            }
        }
    }
    for then in base
        .tests
        .iter()
        .filter(|then| !after.tests.contains_key(then.id.as_str()))
    {
        let stand_in = after.find(then);
        let change = Change {
            id: then.id.clone(),
            base: Some(side(then)),
            head: stand_in.map(side),
        };
        match stand_in {
            Some(_) => comparison.not_run.push(change),
            None if !after.has_tests_of(then) => comparison.removed.push(change),
            // Trouble beside the unit's tests has gone. Where it stood for them, they are listed
            // themselves.
            None if then.outcome.is_red()
                && before.has_tests_of(then)
                && after.units[&*then.unit] =>
            {
                comparison.fixed.push(change)
            }
            None => {}
        }
    }
    comparison
}

struct Index<'a> {
    tests: HashMap<&'a str, &'a TestResult<'a>>,
    /// Units with named tests, and whether any of those passed.
    units: HashMap<&'a str, bool>,
}

impl<'a> Index<'a> {
    fn new(results: &'a Results) -> Self {
        let mut units = HashMap::new();
        for test in results.tests.iter().filter(|test| test.id != test.unit) {
            *units.entry(&*test.unit).or_default() |= test.outcome.passed();
        }
        Self {
            tests: results
                .tests
                .iter()
                .map(|test| (test.id.as_str(), test))
                .collect(),
            units,
        }
    }

    /// This run's result for a test of the other run. A unit that was never collected answers for
    /// all its tests.
    fn find(&self, other: &TestResult<'_>) -> Option<&'a TestResult<'a>> {
        let whole_unit = || {
            self.tests
                .get(&*other.unit)
                .filter(|_| !self.units.contains_key(&*other.unit))
        };
        self.tests
            .get(other.id.as_str())
            .or_else(whole_unit)
            .copied()
    }

    /// Whether `other` is the bare result of a unit that has named tests in this run.
    fn has_tests_of(&self, other: &TestResult<'_>) -> bool {
        other.id == other.unit && self.units.contains_key(&*other.unit)
    }
}

fn side(test: &TestResult<'_>) -> Side {
    let outcomes: Vec<_> = match &*test.samples {
        [] => vec![test.outcome],
        samples => samples.iter().map(|sample| sample.outcome).collect(),
    };
    let bad = outcomes
        .iter()
        .filter(|outcome| outcome.is_red() || **outcome == Outcome::Flaky)
        .count();
    Side {
        outcome: test.outcome,
        seconds: test.seconds,
        message: test.message.to_string(),
        samples: outcomes.len(),
        flake_rate: bad as f64 / outcomes.len() as f64,
    }
}

fn is_flaky(test: &TestResult<'_>) -> bool {
    test.outcome == Outcome::Flaky
        || (test.outcome.is_red() && test.samples.iter().any(|sample| sample.outcome.passed()))
}

fn has_slowed(then: &TestResult<'_>, now: &TestResult<'_>) -> bool {
    let times = |test: &TestResult<'_>| match &*test.samples {
        [] => vec![test.seconds],
        samples => samples.iter().map(|sample| sample.seconds).collect(),
    };
    then.outcome.passed() && now.outcome.passed() && is_slower(&times(then), &times(now))
}

/// Whether the second samples, in seconds, are slower than the first by more than noise.
pub fn is_slower(then: &[f64], now: &[f64]) -> bool {
    let before = median(then.iter().copied());
    let after = median(now.iter().copied());
    let least_seconds = if then.len().min(now.len()) >= ENOUGH_SAMPLES {
        before.clamp(LEAST_SAMPLED_SECONDS, LEAST_SECONDS)
    } else {
        LEAST_SECONDS
    };
    let moved = after - before;
    let noise = standard_error(then, 1.0).hypot(standard_error(now, -1.0));
    after >= before * LEAST_RATIO && moved >= least_seconds && moved > STANDARD_ERRORS * noise
}

/// Of the median, from the samples on the side that faces the other run: above it if `towards` is
/// 1, and below it if -1. A spike that points away from the other run is no reason to doubt the
/// gap. With one sample it is 0.
fn standard_error(samples: &[f64], towards: f64) -> f64 {
    let middle = median(samples.iter().copied());
    let count = samples.len().max(1) as f64;
    let facing = samples
        .iter()
        .map(|seconds| ((seconds - middle) * towards).max(0.0));
    let distance = facing.sum::<f64>() * 2.0 / count;
    // For normal noise, sigma is 1.25 mean distances, and a median's error is 1.25 sigma over the
    // root of the count.
    std::f64::consts::FRAC_PI_2 * distance / count.sqrt()
}
