//! Gives each test of a run exactly one outcome. Whatever has no result is `not-run`.

use std::borrow::Cow;

use crate::attempts::{Place, TestState};
use crate::record::{StackFrame, is_session, test_id};
use crate::run::{ShardState, UnitState};
use crate::{Counts, Outcome, Run, Sample};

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
    pub(crate) properties: &'a [(String, String)],
    /// Otherwise it is about what lies outside a unit's tests, or about a shard.
    pub(crate) is_test: bool,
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
        self.test_rows().chain(self.shard_rows())
    }

    fn test_rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.units
            .iter()
            .flat_map(|(name, unit)| unit_rows(name, unit, &self.shards[unit.shard]))
    }

    /// A `not-run` for each shard that did not reach its end and has no test to show it. Nobody saw
    /// its workers exit.
    fn shard_rows(&self) -> Vec<Row<'_>> {
        let mut needs_row: Vec<_> = self
            .shards
            .iter()
            .map(|shard| !shard.reached_its_end())
            .collect();
        if needs_row.contains(&true) {
            for row in self.test_rows() {
                let stopped_for_it = row.outcome.is_red() && self.shards[row.shard].ended;
                if row.outcome == Outcome::NotRun || stopped_for_it {
                    needs_row[row.shard] = false;
                }
            }
        }
        let mut rows = Vec::new();
        for (index, shard) in self
            .shards
            .iter()
            .enumerate()
            .filter(|(index, _)| needs_row[*index])
        {
            let otherwise = match shard.start.unplanned {
                true => "the run ended before it had found its tests",
                false => "the run ended before its workers did",
            };
            rows.push(shard_row(
                &shard.label(),
                index,
                shard.stopped.as_deref().unwrap_or(otherwise),
            ));
        }
        if let Some(last) = self
            .shards
            .last()
            .map(|shard| &shard.start)
            .filter(|start| start.merged)
            && self.shards.len() < last.shards
        {
            let label = format!("{}/{}", self.shards.len() + 1, last.shards);
            rows.push(shard_row(
                &label,
                self.shards.len() - 1,
                "the merged journal ends before this shard",
            ));
        }
        rows
    }

    /// The red tests, gravest first.
    pub fn red_rows(&self) -> Vec<Row<'_>> {
        let mut red: Vec<_> = self.rows().filter(|row| row.outcome.is_red()).collect();
        red.sort_by_key(|row| std::cmp::Reverse(row.outcome.gravity()));
        red
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for row in self.rows() {
            counts.add(row.outcome);
        }
        counts
    }
}

fn shard_row<'a>(label: &str, shard: usize, message: &'a str) -> Row<'a> {
    Row {
        unit: format!("shard {label}").into(),
        name: None,
        outcome: Outcome::NotRun,
        seconds: 0.0,
        message: message.into(),
        detail: "",
        line: None,
        device: None,
        samples: &[],
        properties: &[],
        is_test: false,
        shard,
        module: None,
        place: None,
        site: None,
        was_cut_short: false,
    }
}

fn unit_rows<'a>(
    unit_name: &'a str,
    unit: &'a UnitState,
    shard: &'a ShardState,
) -> impl Iterator<Item = Row<'a>> {
    let tests = unit.tests.iter().map(|(name, test)| (Some(&**name), test));
    let is_one_test = !(unit.collected || is_session(unit_name));
    let bare = (is_one_test || !unit.bare.samples.is_empty()).then_some((None, &unit.bare));
    tests.chain(bare).map(move |(name, test)| {
        let evidence = test.evidence.as_deref();
        let ending = evidence.and_then(|evidence| evidence.ending.as_deref());
        let gravest = test
            .samples
            .iter()
            .map(|sample| sample.outcome)
            .max_by_key(|outcome| outcome.gravity());
        let is_test = name.is_some() || is_one_test;
        let wanted = if is_test {
            shard.start.repeat.max(1)
        } else {
            1
        };
        let (outcome, message) = match gravest {
            Some(outcome) if !outcome.allows_green() || test.samples.len() >= wanted => (
                outcome,
                evidence.map_or("", |evidence| &evidence.message).into(),
            ),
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
            properties: test.properties.as_deref().unwrap_or_default(),
            is_test,
            shard: unit.shard,
            module: unit.module.as_deref(),
            place: test.place,
            site: ending.and_then(|ending| ending.site.as_ref()),
            was_cut_short: outcome == Outcome::NotRun && (test.running || ending.is_some()),
        }
    })
}

fn why_not_run<'a>(
    test: &'a TestState,
    unit: &'a UnitState,
    shard: &'a ShardState,
) -> Cow<'a, str> {
    let known = test
        .withdrawn
        .as_deref()
        .or(unit.gave_up.as_deref())
        .or(shard.stopped.as_deref());
    let reason = known.unwrap_or("the run ended before it finished");
    match test.samples.len() {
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
