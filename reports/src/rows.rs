//! Gives each test of a run exactly one outcome. Whatever has no result is `not-run`.

use std::borrow::Cow;

use crate::record::test_id;
use crate::run::{Shard, Test, Unit};
use crate::{Counts, Outcome, Run, Sample, Verdict};

/// A test as every report shows it.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub unit: Cow<'a, str>,
    pub name: Option<&'a str>,
    pub outcome: Outcome,
    /// The median over its samples.
    pub seconds: f64,
    pub message: Cow<'a, str>,
    pub detail: &'a str,
    pub line: Option<u32>,
    pub device: Option<&'a str>,
    pub samples: &'a [Sample],
    pub(crate) shard: usize,
    pub(crate) module: Option<&'a str>,
    /// The slot, and when the attempt that the evidence is about ended.
    pub(crate) place: Option<(usize, f64)>,
}

impl Row<'_> {
    pub fn id(&self) -> String {
        test_id(&self.unit, self.name)
    }

    /// How many samples were red or needed a retry, if the test was repeated and only some were.
    pub fn flakes(&self) -> Option<usize> {
        let bad = self.samples.iter().filter(|sample| sample.outcome.is_red() || sample.outcome == Outcome::Flaky);
        let mixed = self.samples.len() > 1 && self.samples.iter().any(|sample| sample.outcome.passed());
        Some(bad.count()).filter(|&count| mixed && count > 0)
    }
}

impl Run {
    /// Every test, with those of one unit together.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let tests = || self.units.iter().flat_map(|(name, unit)| unit_rows(name, unit, &self.shards[unit.shard]));
        // A shard that was killed after its last test must not look green: its workers were never seen to exit.
        let mut unexplained: Vec<_> = self.shards.iter().map(|shard| !shard.ended).collect();
        if unexplained.contains(&true) {
            tests().filter(|row| row.outcome == Outcome::NotRun).for_each(|row| unexplained[row.shard] = false);
        }
        let cut_short = self.shards.iter().enumerate().filter(move |(index, _)| unexplained[*index]);
        tests().chain(cut_short.map(|(index, shard)| Row {
            unit: format!("shard {}", shard.label()).into(),
            name: None,
            outcome: Outcome::NotRun,
            seconds: 0.0,
            message: shard.stopped.as_deref().unwrap_or("the run ended before its workers did").into(),
            detail: "",
            line: None,
            device: None,
            samples: &[],
            shard: index,
            module: None,
            place: None,
        }))
    }

    /// The red tests, gravest first.
    pub fn red_rows(&self) -> Vec<Row<'_>> {
        let mut red: Vec<_> = self.rows().filter(|row| row.outcome.is_red()).collect();
        red.sort_by_key(|row| std::cmp::Reverse(row.outcome));
        red
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.rows().for_each(|row| counts.add(row.outcome));
        counts
    }

    pub fn verdict(&self) -> Verdict {
        self.counts().verdict(self.is_whole_lane())
    }
}

fn unit_rows<'a>(unit_name: &'a str, unit: &'a Unit, shard: &'a Shard) -> impl Iterator<Item = Row<'a>> {
    let tests = unit.tests.iter().map(|(name, test)| (Some(&**name), test));
    let bare = (!unit.collected || !unit.bare.samples.is_empty()).then_some((None, &unit.bare));
    tests.chain(bare).map(move |(name, test)| {
        let evidence = test.evidence.as_deref();
        let gravest = test.samples.iter().map(|sample| sample.outcome).max();
        let wanted = if name.is_none() && unit.collected { 1 } else { shard.start.repeat.max(1) };
        let (outcome, message) = match gravest {
            Some(outcome) if outcome >= Outcome::NotRun || test.samples.len() >= wanted => {
                (outcome, evidence.map_or("", |evidence| &evidence.message).into())
            }
            _ => (Outcome::NotRun, why_not_run(test, unit, shard)),
        };
        Row {
            unit: unit_name.into(),
            name,
            outcome,
            seconds: median(test.samples.iter().map(|sample| sample.seconds)),
            message,
            detail: evidence.map_or("", |evidence| &evidence.detail),
            line: evidence.and_then(|evidence| evidence.line),
            device: test.device.as_deref(),
            samples: &test.samples,
            shard: unit.shard,
            module: unit.module.as_deref(),
            place: evidence.map(|evidence| evidence.place),
        }
    })
}

fn why_not_run<'a>(test: &Test, unit: &'a Unit, shard: &'a Shard) -> Cow<'a, str> {
    let reason = unit.gave_up.as_deref().or(shard.stopped.as_deref()).unwrap_or("the run ended before it finished");
    match test.samples.len() {
        _ if test.running && !shard.ended => format!("{reason}; it was running").into(),
        0 => reason.into(),
        ran => format!("{reason}; only {ran} of {} samples ran", shard.start.repeat).into(),
    }
}

/// The median, or 0 of nothing.
pub(crate) fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => 0.0,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}
