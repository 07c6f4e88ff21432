//! Gathers all that reports show of each test.

use std::borrow::Cow;

use super::attempts::{Attempt, Place, TestState};
use super::entries::{About, Entry};
use super::run::ShardState;
use super::unit::UnitState;
use crate::stored::record::{StackFrame, test_id};
use crate::{Outcome, Run, Sample};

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
    /// See `Finished::at_shared_end`.
    pub(crate) at_shared_end: bool,
    /// Empty unless it has had a retry.
    pub(crate) attempts: &'a [Attempt],
    pub(crate) properties: &'a [(String, String)],
    /// The unit's position in the run. A row that stands for a shard has none.
    pub(crate) unit_position: Option<usize>,
    pub(crate) shard: usize,
    pub(crate) module: Option<&'a str>,
    pub(crate) place: Option<Place>,
    /// Where it was stuck or has crashed.
    pub(crate) site: Option<&'a StackFrame>,
    /// It has no result because the run ended while it was running.
    pub(crate) was_cut_short: bool,
}

impl Row<'_> {
    pub fn id(&self) -> String {
        test_id(&self.unit, self.name)
    }

    /// How many samples were red or needed a retry, if the test was repeated and only some were.
    pub fn flakes(&self) -> Option<usize> {
        let bad = self
            .samples
            .iter()
            .filter(|sample| sample.outcome.is_red() || sample.outcome == Outcome::Flaky);
        let mixed =
            self.samples.len() > 1 && self.samples.iter().any(|sample| sample.outcome.passed());
        Some(bad.count()).filter(|&count| mixed && count > 0)
    }
}

impl Run {
    /// Every test, with those of one unit together.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.entries().map(|entry| self.row(entry))
    }

    /// The tests that have this outcome.
    pub fn rows_with(&self, outcome: Outcome) -> impl Iterator<Item = Row<'_>> {
        let entries = self.entries().filter(move |entry| entry.outcome == outcome);
        entries.map(|entry| self.row(entry))
    }

    /// The red tests, gravest first.
    pub fn red_rows(&self) -> Vec<Row<'_>> {
        let red = self.entries().filter(|entry| entry.outcome.is_red());
        let mut red: Vec<_> = red.map(|entry| self.row(entry)).collect();
        red.sort_by_cached_key(|row| std::cmp::Reverse(row.outcome.gravity()));
        red
    }

    fn row<'a>(&'a self, entry: Entry<'a>) -> Row<'a> {
        let shard = &self.shards[entry.shard];
        match entry.about {
            About::Test {
                unit,
                part,
                name,
                test,
                ..
            } => {
                let evidence = test.evidence();
                let ending = evidence.and_then(|evidence| evidence.ending.as_deref());
                let samples = test.samples.all();
                let message = if test.samples.gravest() == Some(entry.outcome) {
                    evidence.map_or("", |evidence| &evidence.message).into()
                } else {
                    why_not_run(test, part, shard)
                };
                Row {
                    unit: self.unit_name(unit).into(),
                    name: name.map(|name| name.as_str()),
                    outcome: entry.outcome,
                    seconds: match samples {
                        [only] => only.seconds,
                        _ => median(samples.iter().map(|sample| sample.seconds)),
                    },
                    message,
                    detail: evidence.map_or("", |evidence| &evidence.detail),
                    line: evidence.and_then(|evidence| evidence.line),
                    device: Some(test.device.as_str()).filter(|device| !device.is_empty()),
                    samples,
                    at_shared_end: entry.outcome.is_red() && test.was_red_at_shared_end(),
                    attempts: test.attempts(),
                    properties: test.properties(),
                    unit_position: Some(unit),
                    shard: entry.shard,
                    module: part.module(),
                    place: test.place,
                    site: ending.and_then(|ending| ending.site.as_ref()),
                    was_cut_short: entry.outcome == Outcome::NotRun
                        && (test.running || ending.is_some()),
                }
            }
            About::Unaccounted { unit } => {
                let message = "its parts in the shards do not add up to its list of tests";
                Row {
                    unit_position: Some(unit),
                    ..not_run_row(self.unit_name(unit).into(), entry.shard, message)
                }
            }
            About::UnfinishedShard => {
                let otherwise = match shard.start.unplanned {
                    true => "the run ended before it had found its tests",
                    false => "the run ended before its workers did",
                };
                let name = format!("shard {}", shard.label());
                let message = shard.stopped.as_deref().unwrap_or(otherwise);
                not_run_row(name.into(), entry.shard, message)
            }
            About::LaterShards => {
                let name = format!("shard {}/{}", self.shards.len() + 1, shard.start.shards);
                let message = "the merged journal ends before this shard";
                not_run_row(name.into(), entry.shard, message)
            }
        }
    }
}

/// A row that stands for tests which cannot be named.
fn not_run_row<'a>(unit: Cow<'a, str>, shard: usize, message: &'a str) -> Row<'a> {
    Row {
        unit,
        name: None,
        outcome: Outcome::NotRun,
        seconds: 0.0,
        message: message.into(),
        detail: "",
        line: None,
        device: None,
        samples: &[],
        at_shared_end: false,
        attempts: &[],
        properties: &[],
        unit_position: None,
        shard,
        module: None,
        place: None,
        site: None,
        was_cut_short: false,
    }
}

fn why_not_run<'a>(
    test: &'a TestState,
    unit: &'a UnitState,
    shard: &'a ShardState,
) -> Cow<'a, str> {
    let known = test
        .why_withdrawn()
        .or(unit.why_given_up())
        .or(shard.stopped.as_deref());
    let reason = known.unwrap_or("the run ended before it finished");
    match test.samples.all().len() {
        _ if test.running && !shard.ended => format!("{reason}; it was running").into(),
        0 => reason.into(),
        ran => format!("{reason}; only {ran} of {} samples ran", shard.start.repeat).into(),
    }
}

/// The median, or 0 of nothing.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => 0.0,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}
