//! A test's samples: its outcome and its time in each of its repeats.

use serde::{Deserialize, Serialize};

use crate::Outcome;

/// One of a test's repeats, after any retries.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub outcome: Outcome,
    pub seconds: f64,
    /// Which of the repeats it is. One before it may have no result.
    #[serde(skip)]
    pub(crate) number: u32,
}

/// In the order of their numbers. Most tests have only one, which needs no allocation.
#[derive(Debug, Default)]
pub(crate) enum Samples {
    #[default]
    None,
    One(Sample),
    Several(Box<Several>),
}

#[derive(Debug, Default)]
pub(crate) struct Several {
    list: Vec<Sample>,
    /// How many have each outcome, so that no question about outcomes has to read them all.
    counts: Vec<(Outcome, usize)>,
}

impl Samples {
    pub(crate) fn all(&self) -> &[Sample] {
        match self {
            Self::None => &[],
            Self::One(sample) => std::slice::from_ref(sample),
            Self::Several(several) => &several.list,
        }
    }

    pub(crate) fn outcome_of(&self, number: u32) -> Option<Outcome> {
        let position = position_of(self.all(), number).ok()?;
        Some(self.all()[position].outcome)
    }

    /// Each outcome that some sample has, once.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        let (only, counts) = match self {
            Self::None => (None, &[][..]),
            Self::One(sample) => (Some(sample.outcome), &[][..]),
            Self::Several(several) => (None, &several.counts[..]),
        };
        let counted = counts.iter().filter(|(_, count)| *count > 0);
        only.into_iter().chain(counted.map(|(outcome, _)| *outcome))
    }

    pub(crate) fn gravest(&self) -> Option<Outcome> {
        self.outcomes().max_by_key(|outcome| outcome.gravity())
    }

    /// Adds a sample, in the place of any that has its number.
    pub(crate) fn put(&mut self, sample: Sample) {
        match self {
            Self::Several(several) => several.put(sample),
            Self::One(first) if first.number != sample.number => {
                let mut several = Several::default();
                several.put(*first);
                several.put(sample);
                *self = Self::Several(Box::new(several));
            }
            Self::None | Self::One(_) => *self = Self::One(sample),
        }
    }

    pub(crate) fn remove(&mut self, number: u32) {
        match self {
            Self::One(only) if only.number == number => *self = Self::None,
            Self::None | Self::One(_) => {}
            Self::Several(several) => {
                if let Ok(position) = position_of(&several.list, number) {
                    let removed = several.list.remove(position);
                    *several.count_of(removed.outcome) -= 1;
                }
            }
        }
    }
}

impl Several {
    fn put(&mut self, sample: Sample) {
        *self.count_of(sample.outcome) += 1;
        match position_of(&self.list, sample.number) {
            Ok(position) => {
                let replaced = std::mem::replace(&mut self.list[position], sample);
                *self.count_of(replaced.outcome) -= 1;
            }
            Err(position) => self.list.insert(position, sample),
        }
    }

    fn count_of(&mut self, outcome: Outcome) -> &mut usize {
        let known = self.counts.iter().position(|(known, _)| *known == outcome);
        let position = known.unwrap_or_else(|| {
            self.counts.push((outcome, 0));
            self.counts.len() - 1
        });
        &mut self.counts[position].1
    }
}

/// Where a sample is or, if it has no result yet, where it belongs.
fn position_of(samples: &[Sample], number: u32) -> Result<usize, usize> {
    samples.binary_search_by_key(&number, |sample| sample.number)
}
