//! Gives each test of a run exactly one outcome. Whatever has no result is `not-run`.

use std::borrow::Cow;

use crate::attempts::{Place, TestState};
use crate::record::{StackFrame, is_session, test_id};
use crate::run::ShardState;
use crate::unit::UnitState;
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
        self.units.iter().flat_map(move |(unit_name, unit)| {
            let tests = unit.parts().flat_map(move |part| {
                let shard = &self.shards[part.shard()];
                part.tests()
                    .map(move |(name, test)| row(unit_name, part, shard, Some(name), test))
            });
            tests.chain(self.bare_row(unit_name, unit))
        })
    }

    /// The result of the unit itself, if it has one. Of its parts' results, the gravest counts.
    fn bare_row<'a>(&'a self, name: &'a str, unit: &'a UnitState) -> Option<Row<'a>> {
        let gravest = unit
            .parts()
            .filter(|part| is_one_test(name, part) || !part.bare.samples.all().is_empty())
            .map(|part| row(name, part, &self.shards[part.shard()], None, &part.bare))
            .max_by_key(|row| row.outcome.gravity());
        let is_explained = gravest
            .as_ref()
            .is_some_and(|row| !row.outcome.allows_green());
        if is_explained || unit.is_whole() || !self.is_whole_lane() {
            return gravest;
        }
        let message = "its parts in the shards do not add up to its list of tests";
        Some(not_run_row(name.into(), unit.shard(), message))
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
    not_run_row(format!("shard {label}").into(), shard, message)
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
        properties: &[],
        is_test: false,
        shard,
        module: None,
        place: None,
        site: None,
        was_cut_short: false,
    }
}

fn is_one_test(name: &str, unit: &UnitState) -> bool {
    !(unit.collected || is_session(name))
}

fn row<'a>(
    unit_name: &'a str,
    unit: &'a UnitState,
    shard: &'a ShardState,
    name: Option<&'a str>,
    test: &'a TestState,
) -> Row<'a> {
    let evidence = test.evidence();
    let ending = evidence.and_then(|evidence| evidence.ending.as_deref());
    let samples = test.samples.all();
    let is_test = name.is_some() || is_one_test(unit_name, unit);
    let wanted = if is_test {
        shard.start.repeat.max(1)
    } else {
        1
    };
    let (outcome, message) = match test.samples.gravest() {
        Some(outcome) if !outcome.allows_green() || samples.len() >= wanted => (
            outcome,
            evidence.map_or("", |evidence| &evidence.message).into(),
        ),
        _ => (Outcome::NotRun, why_not_run(test, unit, shard)),
    };
    Row {
        unit: unit_name.into(),
        name,
        outcome,
        seconds: match samples {
            [only] => only.seconds,
            _ => median(samples.iter().map(|sample| sample.seconds)),
        },
        message,
        detail: evidence.map_or("", |evidence| &evidence.detail),
        line: evidence.and_then(|evidence| evidence.line),
        device: Some(test.device.as_str()).filter(|device| !device.is_empty()),
        samples,
        properties: test.properties(),
        is_test,
        shard: unit.shard(),
        module: unit.module(),
        place: test.place,
        site: ending.and_then(|ending| ending.site.as_ref()),
        was_cut_short: outcome == Outcome::NotRun && (test.running || ending.is_some()),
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
