//! What is wrong at the newest commit, and whether another commit has it too.

use shardwatch_reports::compare::is_slower;
use shardwatch_reports::record::Finished;
use shardwatch_reports::{median, text};

use super::measure::Measurement;
use crate::bisect::report::noun;

pub(super) const NO_SUCH_TEST: &str = "it has no such test";

pub(super) enum Symptom {
    Red(Finished),
    /// A test, and its median seconds at the good commit and at the bad one.
    Slower {
        test: Finished,
        good: f64,
        bad: f64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    Good,
    Bad,
    /// The commit does not tell.
    Skip,
}

impl Mark {
    /// What `git bisect` calls it.
    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Bad => "bad",
            Self::Skip => "skip",
        }
    }
}

/// What a commit has shown.
pub(super) struct Finding {
    pub mark: Mark,
    pub why: String,
    /// The test's times, if it passed in every sample.
    pub seconds: Vec<f64>,
}

impl Finding {
    pub(super) fn new(mark: Mark, why: impl Into<String>) -> Self {
        Self {
            mark,
            why: why.into(),
            seconds: Vec::new(),
        }
    }
}

fn times(samples: &[Finished]) -> Option<Vec<f64>> {
    samples
        .iter()
        .map(|sample| sample.outcome.passed().then_some(sample.seconds))
        .collect()
}

fn milliseconds(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.0}ms", seconds * 1000.0)
    } else {
        text::seconds(seconds)
    }
}

impl Symptom {
    /// The first red result of a test that was not red in that way at the good commit.
    pub(super) fn red(good: &Measurement, bad: &Measurement) -> Option<Self> {
        let red = bad
            .samples
            .values()
            .flatten()
            .filter(|result| result.outcome.is_red());
        let is_new = |symptom: &Self| symptom.at(good).mark != Mark::Bad;
        red.cloned().map(Self::Red).find(is_new)
    }

    /// The test that has slowed by the most seconds.
    pub(super) fn slowdown(good: &Measurement, bad: &Measurement) -> Option<Self> {
        let slowed = bad.samples.iter().filter_map(|(id, samples)| {
            let before = times(good.samples.get(id)?)?;
            let after = times(samples)?;
            is_slower(&before, &after).then(|| {
                (
                    &samples[0],
                    median(before.into_iter()),
                    median(after.into_iter()),
                )
            })
        });
        let (test, good, bad) = slowed.max_by(|a, b| (a.2 - a.1).total_cmp(&(b.2 - b.1)))?;
        Some(Self::Slower {
            test: test.clone(),
            good,
            bad,
        })
    }

    pub(super) fn test(&self) -> &Finished {
        let (Self::Red(test) | Self::Slower { test, .. }) = self;
        test
    }

    /// Whether this one result makes a commit bad.
    pub(super) fn is_shown_by(&self, result: &Finished) -> bool {
        matches!(self, Self::Red(red) if red.outcome == result.outcome && red.id() == result.id())
    }

    pub(super) fn at(&self, commit: &Measurement) -> Finding {
        let test = self.test();
        let Some(samples) = commit.samples.get(&test.id()) else {
            // Trouble outside a unit's tests has no result unless it is there.
            let is_of_unit = test.name.is_none()
                && commit
                    .samples
                    .values()
                    .any(|samples| samples[0].unit == test.unit);
            return match self {
                Self::Red(_) if is_of_unit => Finding::new(Mark::Good, "no such trouble"),
                Self::Red(_) if commit.lacks(test) => Finding::new(Mark::Good, NO_SUCH_TEST),
                _ => Finding::new(Mark::Skip, "the test did not run"),
            };
        };
        if samples.iter().any(|sample| self.is_shown_by(sample)) {
            return Finding::new(Mark::Bad, test.outcome.name());
        }
        if let Some(other) = samples.iter().find(|sample| !sample.outcome.passed()) {
            // A test that was expected to go wrong, and did, was no trouble.
            let is_fine =
                matches!(self, Self::Red(_)) && other.outcome.ran() && !other.outcome.is_red();
            let mark = if is_fine { Mark::Good } else { Mark::Skip };
            return Finding::new(mark, format!("{}: {}", other.outcome, other.message));
        }
        let Self::Slower { good, bad, .. } = self else {
            return Finding::new(Mark::Good, "pass");
        };
        let seconds = times(samples).unwrap_or_default();
        let middle = median(seconds.iter().copied());
        let mark = if middle > good.midpoint(*bad) {
            Mark::Bad
        } else {
            Mark::Good
        };
        Finding {
            seconds,
            ..Finding::new(mark, milliseconds(middle))
        }
    }

    /// As in "the hang in t/a.sh".
    pub(super) fn describe(&self) -> String {
        match self {
            Self::Red(red) => format!("the {} in {}", noun(red.outcome), red.id()),
            Self::Slower { test, good, bad } => format!(
                "the slowdown of {}, from {} to {}",
                test.id(),
                milliseconds(*good),
                milliseconds(*bad)
            ),
        }
    }
}
