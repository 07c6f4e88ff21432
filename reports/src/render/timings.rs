//! Writes and reads `timings.json`.

use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, Serializer};

use crate::model::attempts::TestState;
use crate::model::unit::UnitState;
use crate::stored::record::{FORMAT, Start, is_session, test_id};
pub use crate::stored::test_times::TestTimes;
use crate::stored::versioned;
use crate::{Name, Outcome, Run, Table};

pub const FILE: &str = "timings.json";
const MAX_BYTES: u64 = 256 << 20;
const MAX_SECONDS: f64 = 1e9;
/// Stands among a unit's tests for the slowest that did not pass, if that took at least so long.
const WITHOUT_PASS: &str = "(did not pass)";
const LEAST_SHARED_WORK: f64 = 0.5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timings {
    /// Seconds for one pass over each unit.
    #[serde(rename = "seconds")]
    pub units: Table<f64>,
    /// By unit.
    #[serde(default)]
    pub tests: Table<TestTimes>,
    /// The most device memory that each unit needs.
    #[serde(default)]
    pub device_bytes: Table<u64>,
}

impl Timings {
    /// Those that a shard had before it ran.
    pub fn before(start: &Start) -> Self {
        Self {
            units: start.timings.clone(),
            tests: start.test_timings.clone(),
            device_bytes: start.device_bytes.clone(),
        }
    }

    /// Adds what `newer` knows, which outranks what is known of the same units.
    pub fn updated_by(self, newer: &Self) -> Self {
        Self {
            units: Table::union([&self.units, &newer.units]),
            tests: Table::union([&self.tests, &newer.tests]),
            device_bytes: Table::union([&self.device_bytes, &newer.device_bytes]),
        }
    }

    /// What is about one of `units`.
    pub fn of_units(&self, units: impl Iterator<Item: AsRef<str>> + Clone) -> Self {
        Self {
            units: self.units.only(units.clone()),
            tests: self.tests.only(units.clone()),
            device_bytes: self.device_bytes.only(units),
        }
    }

    fn check(&self) -> Result<()> {
        let check = |unit: &str, name: Option<&str>, seconds: f64| {
            ensure!(
                (0.0..=MAX_SECONDS).contains(&seconds),
                "{} cannot have taken {seconds} seconds",
                test_id(unit, name)
            );
            Ok(())
        };
        for (unit, seconds) in self.units.iter() {
            check(unit, None, *seconds)?;
        }
        for (unit, times) in self.tests.iter() {
            check(unit, None, times.of(None).unwrap_or_default())?;
            for (name, seconds) in times.named() {
                check(unit, Some(name), seconds)?;
            }
        }
        Ok(())
    }
}

fn file_at(path: &Path) -> PathBuf {
    match path.is_dir() {
        true => path.join(FILE),
        false => path.to_owned(),
    }
}

/// As `load`, with `None` if there is no such file.
pub fn load_if_there(path: &Path) -> Result<Option<Timings>> {
    match file_at(path).try_exists() {
        Ok(false) => Ok(None),
        _ => load(path).map(Some),
    }
}

/// Reads a timings file, or the one in a report folder.
pub fn load(path: &Path) -> Result<Timings> {
    let path = file_at(path);
    let read = || {
        let timings: Timings = versioned::load(&path, MAX_BYTES)?;
        timings.check()?;
        anyhow::Ok(Timings {
            units: without_leading_dots(timings.units),
            tests: without_leading_dots(timings.tests),
            device_bytes: without_leading_dots(timings.device_bytes),
        })
    };
    read().with_context(|| format!("cannot read timings from {}", path.display()))
}

/// People write `./tests/a.py` for the unit `tests/a.py`.
fn without_leading_dots<T: Clone>(by_unit: Table<T>) -> Table<T> {
    if by_unit.iter().all(|(unit, _)| !unit.starts_with("./")) {
        return by_unit;
    }
    by_unit
        .iter()
        .map(|(unit, value)| (unit.trim_start_matches("./").into(), value.clone()))
        .collect()
}

/// What the run measured, and the earlier timing of whatever it did not.
pub(crate) fn write(run: &Run, out: &mut dyn Write) -> Result<()> {
    #[derive(Serialize)]
    struct File<'a> {
        format: u32,
        #[serde(serialize_with = "Update::write_units")]
        seconds: &'a Update<'a>,
        #[serde(serialize_with = "Update::write_tests")]
        tests: &'a Update<'a>,
        #[serde(skip_serializing_if = "Table::is_empty")]
        device_bytes: Table<u64>,
    }
    let update = Update::of(run);
    let file = File {
        format: FORMAT,
        seconds: &update,
        tests: &update,
        device_bytes: update.device_bytes(),
    };
    serde_json::to_writer_pretty(&mut *out, &file).map_err(std::io::Error::from)?;
    Ok(writeln!(out)?)
}

/// A run beside the timings from before it.
struct Update<'a> {
    run: &'a Run,
    earlier: Timings,
    narrowed: HashSet<&'a str>,
    /// The run had a filter such as `-k`.
    has_filter: bool,
    /// The units that either of them knows, sorted by name.
    units: Vec<(&'a str, Option<&'a UnitState>)>,
}

impl<'a> Update<'a> {
    fn of(run: &'a Run) -> Self {
        let starts = || run.shards.iter().map(|shard| &shard.start);
        let timed = starts().flat_map(|start| {
            let with_tests = start.test_timings.iter().map(|(name, _)| name);
            start.timings.iter().map(|(name, _)| name).chain(with_tests)
        });
        let only_timed = timed.filter(|name| !run.units.contains_key(*name));
        let in_run = run.units.iter().filter(|(name, _)| !is_session(name));
        let mut units: Vec<_> = only_timed
            .map(|name| (name.as_str(), None))
            .chain(in_run.map(|(name, unit)| (name.as_str(), Some(unit))))
            .collect();
        units.sort_unstable_by_key(|(name, _)| *name);
        units.dedup_by_key(|(name, _)| *name);
        Self {
            run,
            earlier: Timings {
                units: Table::union(starts().map(|start| &start.timings)),
                tests: Table::union(starts().map(|start| &start.test_timings)),
                device_bytes: Table::union(starts().map(|start| &start.device_bytes)),
            },
            narrowed: starts()
                .flat_map(|start| &start.narrowed)
                .map(Name::as_str)
                .collect(),
            has_filter: starts()
                .flat_map(|start| &start.identity)
                .any(|identity| !identity.selection.is_empty()),
            units,
        }
    }

    fn write_units<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entry = |&(name, unit)| Some((name, self.unit_seconds(name, unit)?));
        serializer.collect_map(self.units.iter().filter_map(entry))
    }

    fn write_tests<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let entry = |&(name, unit)| Some((name, self.test_times(name, unit)?));
        serializer.collect_map(self.units.iter().filter_map(entry))
    }

    fn unit_seconds(&self, name: &str, unit: Option<&UnitState>) -> Option<f64> {
        let earlier = self.earlier.units.get(name).copied();
        let measured = unit.and_then(|unit| self.run.seconds_of(unit)).map(rounded);
        if self.narrowed.contains(name) || unit.is_some_and(was_disturbed) {
            earlier.or(measured)
        } else {
            measured.or(earlier)
        }
    }

    /// A unit of which only a part has run may need more than it was seen to.
    fn device_bytes(&self) -> Table<u64> {
        let measured = self.units.iter().filter_map(|&(name, unit)| {
            let unit = unit?;
            let bytes = unit.device_bytes()?;
            let has_run_whole = !self.narrowed.contains(name)
                && !was_disturbed(unit)
                && !has_met(unit, Outcome::ends_process)
                && self.run.seconds_of(unit).is_some();
            let earlier = self.earlier.device_bytes.get(name);
            let least = earlier.filter(|_| !has_run_whole).copied();
            Some((name.into(), bytes.max(least.unwrap_or(0))))
        });
        Table::union([&self.earlier.device_bytes, &measured.collect()])
    }

    fn test_times(&self, name: &str, unit: Option<&UnitState>) -> Option<TestTimes> {
        let earlier = self.earlier.tests.get(name);
        let Some(unit) = unit else {
            return earlier.cloned();
        };
        if unit.parts().flat_map(UnitState::tests).next().is_none() {
            let own = seconds_to_pass(&unit.bare).filter(|_| !unit.collected);
            return own.map(TestTimes::Own).or_else(|| earlier.cloned());
        }
        let present = unit.parts().flat_map(UnitState::tests);
        let present = present.filter_map(|(test_name, test)| {
            let seconds = seconds_to_pass(test).or_else(|| earlier?.of(Some(test_name)))?;
            Some((test_name.clone(), seconds))
        });
        let present: Table<f64> = present.chain(slowest_without_pass(unit)).collect();
        let mut unseen: Vec<_> = earlier
            .into_iter()
            .flat_map(TestTimes::named)
            .filter(|(test_name, _)| present.get(test_name).is_none())
            .map(|(test_name, seconds)| (test_name.clone(), seconds))
            .collect();
        if !self.narrowed.contains(name) && unit.is_whole() && !unit.has_own_trouble() {
            // They have vanished, unless a filter has left them out. Even then each new name takes
            // an old one's place, or names that change in every run would pile up.
            let is_new = |test_name| {
                earlier
                    .and_then(|times| times.of(Some(test_name)))
                    .is_none()
            };
            let new = present.iter().filter(|(test_name, _)| is_new(test_name));
            let kept = unseen.len().saturating_sub(new.count());
            unseen.truncate(if self.has_filter { kept } else { 0 });
        }
        let tests = Table::union([&unseen.into_iter().collect(), &present]);
        (!tests.is_empty()).then_some(TestTimes::ByName(tests))
    }
}

/// Whether its time was spent on a hang, or cut short by trouble such as a failed import.
fn was_disturbed(unit: &UnitState) -> bool {
    let has_own_trouble = |part: &UnitState| part.collected && part.has_own_trouble();
    unit.parts().any(has_own_trouble) || has_met(unit, |outcome| outcome == Outcome::Hang)
}

fn has_met(unit: &UnitState, is_meant: fn(Outcome) -> bool) -> bool {
    unit.parts().any(|part| {
        let mut tests = part.tests().map(|(_, test)| test).chain([&part.bare]);
        tests.any(|test| test.samples.outcomes().any(is_meant))
    })
}

/// A test that skips or fails may still have paid for work that others share, such as a fixture.
fn slowest_without_pass(unit: &UnitState) -> Option<(Name, f64)> {
    let tests = unit
        .parts()
        .flat_map(UnitState::tests)
        .map(|(_, test)| test);
    let ended_by_itself = |test: &&TestState| {
        test.evidence()
            .is_none_or(|evidence| evidence.ending.is_none())
    };
    let samples = tests
        .filter(ended_by_itself)
        .flat_map(|test| test.samples.all());
    let others =
        samples.filter(|sample| !sample.outcome.passed() && !sample.outcome.ends_process());
    let slowest = others.map(|sample| sample.seconds).reduce(f64::max)?;
    (slowest >= LEAST_SHARED_WORK).then(|| (WITHOUT_PASS.into(), rounded(slowest)))
}

/// Its slowest pass. The time to fail, to hang or to skip says nothing of what a pass needs.
fn seconds_to_pass(test: &TestState) -> Option<f64> {
    let samples = test.samples.all().iter();
    let passes = samples.filter(|sample| sample.outcome.passed());
    let slowest = passes.map(|sample| sample.seconds).reduce(f64::max);
    slowest.map(rounded)
}

fn rounded(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}
