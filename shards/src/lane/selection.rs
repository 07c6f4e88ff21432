//! Narrows a lane to the files and tests that were asked for.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use camino::Utf8Path;
use shardwatch_reports::record::is_session;
use shardwatch_reports::results::Results;
use shardwatch_runners::{TestName, UnitId, Wanted, files};

use super::config::{Lane, hint};
use crate::plan::Part;

/// The most units among which the nearest to a misspelt name is looked for.
const MOST_COMPARED: usize = 20_000;

/// A unit to run, and which of its tests.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pick {
    pub unit: UnitId,
    pub tests: Tests,
    /// It was asked for by its own name, and not as part of a folder or of the lane.
    pub is_named: bool,
    /// Present if other shards run the rest of those tests.
    pub part: Option<Box<Part>>,
}

/// Which of a unit's tests are wanted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Tests {
    #[default]
    All,
    /// As a person names them: a class or function stands for all that it holds.
    Typed(Vec<String>),
    /// As an earlier run named them.
    Exactly(BTreeSet<TestName>),
}

impl Pick {
    pub(crate) fn whole(unit: impl Into<UnitId>) -> Self {
        Self {
            unit: unit.into(),
            tests: Tests::All,
            is_named: false,
            part: None,
        }
    }

    /// What a framework is told of it.
    pub(crate) fn wanted(&self) -> Wanted {
        Wanted {
            unit: self.unit.clone(),
            is_named: self.is_named,
            is_narrowed: self.tests != Tests::All || self.part.is_some(),
            names: match &self.tests {
                Tests::All => Vec::new(),
                Tests::Typed(names) => names.clone(),
                Tests::Exactly(names) => names.iter().map(ToString::to_string).collect(),
            },
        }
    }
}

impl Tests {
    pub(crate) fn includes(&self, name: &TestName) -> bool {
        match self {
            Self::All => true,
            Self::Typed(typed) => typed.iter().any(|typed| name.is_covered_by(typed)),
            Self::Exactly(names) => names.contains(name),
        }
    }

    /// Keeps only what `other` includes too, and says whether anything is left.
    pub(crate) fn narrow_to(&mut self, other: &Self) -> bool {
        let Self::Exactly(names) = self else {
            *self = other.clone();
            return true;
        };
        names.retain(|name| other.includes(name));
        !names.is_empty()
    }

    /// What was asked for and is not among `listed`.
    pub(crate) fn missing(&self, listed: &[TestName]) -> Vec<TestName> {
        match self {
            Self::All => Vec::new(),
            Self::Typed(typed) => {
                let is_missing =
                    |typed: &&String| !listed.iter().any(|name| name.is_covered_by(typed));
                typed
                    .iter()
                    .filter(is_missing)
                    .map(|typed| typed.as_str().into())
                    .collect()
            }
            Self::Exactly(names) => {
                let listed: BTreeSet<_> = listed.iter().collect();
                names
                    .iter()
                    .filter(|name| !listed.contains(name))
                    .cloned()
                    .collect()
            }
        }
    }
}

/// What the command line's units, folders and test ids pick, in the order given. Paths are relative
/// to `folder`.
pub(crate) fn typed(
    lane: &Lane,
    units: &[UnitId],
    folder: &Utf8Path,
    words: &[String],
) -> Result<Vec<Pick>> {
    // A source file stands for each unit that is built from it.
    let mut by_name: HashMap<&str, Vec<&UnitId>> = HashMap::new();
    for unit in units {
        by_name.entry(unit).or_default().push(unit);
        if unit.has_variant() {
            by_name.entry(unit.path().as_str()).or_default().push(unit);
        }
    }
    let mut picks = Picks::default();
    for word in words {
        let (path, test) = split(lane, folder, word);
        let path = unit_of(lane, folder, path);
        // A line's hooks may find tests in a file that could not be foreseen.
        let stray = UnitId::from(path.as_str());
        let on_disk = files::on_disk(lane.root(), stray.path().as_str());
        let may_be_stray = match lane.is_followed_line() {
            true => on_disk.exists() || !lane.is_a_path(folder, word),
            false => lane.line.is_some() && lane.framework.has_warm_workers() && on_disk.is_file(),
        };
        let named = by_name
            .get(path.as_str())
            .cloned()
            .or(may_be_stray.then(|| vec![&stray]));
        if let Some(named) = named {
            for unit in named {
                let pick = picks.entry(unit, Tests::Typed(Vec::new()));
                pick.is_named = true;
                match (&mut pick.tests, test) {
                    (Tests::Typed(names), Some(test)) => names.push(test.into()),
                    (tests, _) => *tests = Tests::All,
                }
            }
            continue;
        }
        let inside: Vec<_> = units
            .iter()
            .filter(|unit| path == "." || unit.path().starts_with(&path))
            .collect();
        if inside.is_empty() || test.is_some() {
            bail!(
                "`{word}` names no unit of lane {}{}",
                lane.name,
                advice(lane, units, &path)
            );
        }
        for unit in inside {
            picks.entry(unit, Tests::All).tests = Tests::All;
        }
    }
    Ok(picks.list)
}

/// A typed word's unit or folder, and the test after it.
pub(crate) fn split<'a>(
    lane: &Lane,
    folder: &Utf8Path,
    word: &'a str,
) -> (&'a str, Option<&'a str>) {
    let is_a_ctest_test = lane.has_files() && !lane.is_a_path(folder, word);
    match word.split_once("::") {
        Some((path, test)) if lane.has_named_tests() && !is_a_ctest_test => (path, Some(test)),
        _ => (word, None),
    }
}

/// What to tell a user whose `path` is no unit.
fn advice(lane: &Lane, units: &[UnitId], path: &str) -> String {
    if lane.root().join(path).exists() {
        return match lane.line {
            Some(_) => "; the test line selects no test there".into(),
            None => "; see its `include` and `exclude`".into(),
        };
    }
    if lane.is_followed_line() {
        return "; there is no such file".into();
    }
    hint(path, &units[..units.len().min(MOST_COMPARED)])
}

/// A path or a seed as it was typed in `folder`, in the form that units have.
pub(crate) fn unit_of(lane: &Lane, folder: &Utf8Path, typed: &str) -> String {
    if !lane.is_a_path(folder, typed) {
        // Only so can a name that begins with a dash be told from an option.
        let dashed = typed
            .strip_prefix("./")
            .filter(|name| name.starts_with('-'));
        return dashed.unwrap_or(typed).into();
    }
    let path = files::relative(lane.root(), folder.join(typed).as_str());
    files::without_program_suffix(lane.root(), path)
}

/// What was red or did not run in `earlier`. With `everything`, each of its units as a whole.
pub(crate) fn unfinished(earlier: &Results, everything: bool) -> Vec<Pick> {
    let mut picks = Picks::default();
    for test in earlier
        .tests
        .iter()
        .filter(|test| !test.stands_for_a_shard() && !is_session(&test.unit))
    {
        if test.outcome.allows_green() && !everything {
            continue;
        }
        let name = test
            .id
            .strip_prefix(&*test.unit)
            .and_then(|rest| rest.strip_prefix("::"));
        let pick = picks.entry(&UnitId::from(&*test.unit), Tests::Exactly(BTreeSet::new()));
        // A file that gave results is a test file, whatever it is called.
        pick.is_named |= name.is_some() || test.outcome.is_red();
        match (&mut pick.tests, name) {
            (Tests::Exactly(names), Some(name)) if !everything => {
                names.insert(name.into());
            }
            (tests, _) => *tests = Tests::All,
        }
    }
    picks.list
}

/// Picks in the order in which their units were first named.
#[derive(Default)]
struct Picks {
    list: Vec<Pick>,
    positions: HashMap<UnitId, usize>,
}

impl Picks {
    /// The unit's pick. A new one starts with the tests `initial`.
    fn entry(&mut self, unit: &UnitId, initial: Tests) -> &mut Pick {
        let position = *self.positions.entry(unit.clone()).or_insert_with(|| {
            self.list.push(Pick {
                tests: initial,
                ..Pick::whole(unit.clone())
            });
            self.list.len() - 1
        });
        &mut self.list[position]
    }
}
