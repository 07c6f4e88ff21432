//! Narrows a lane to the files and tests that were asked for.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};
use shardwatch_reports::Outcome;
use shardwatch_reports::record::unit_path;
use shardwatch_reports::results::Results;

use crate::config::{Lane, hint};
use crate::discovery;

/// A unit to run, and which of its tests.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pick {
    pub unit: String,
    pub tests: Tests,
    /// It was asked for by its own name, and not as part of a folder or of the lane.
    pub is_named: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tests {
    All,
    /// As a person names them: a class or function stands for all that it holds.
    Typed(Vec<String>),
    /// As an earlier run named them.
    Exactly(BTreeSet<String>),
}

impl Pick {
    pub(crate) fn whole(unit: String) -> Self {
        Self {
            unit,
            tests: Tests::All,
            is_named: false,
        }
    }
}

impl Tests {
    pub(crate) fn includes(&self, name: &str) -> bool {
        match self {
            Self::All => true,
            Self::Typed(typed) => typed.iter().any(|typed| covers(typed, name)),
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

    /// What was asked for and is not among `found`.
    pub(crate) fn missing(&self, found: &[Rc<str>]) -> Vec<String> {
        match self {
            Self::All => Vec::new(),
            Self::Typed(typed) => typed
                .iter()
                .filter(|typed| !found.iter().any(|name| covers(typed, name)))
                .cloned()
                .collect(),
            Self::Exactly(names) => {
                let found: BTreeSet<_> = found.iter().map(|name| &**name).collect();
                names
                    .iter()
                    .filter(|name| !found.contains(name.as_str()))
                    .cloned()
                    .collect()
            }
        }
    }
}

fn covers(typed: &str, name: &str) -> bool {
    name.strip_prefix(typed)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with("::") || rest.starts_with('['))
}

/// What the command line's units, folders and test ids pick, in the order given. Paths are relative
/// to `folder`.
pub(crate) fn typed(
    lane: &Lane,
    units: &[String],
    folder: &Path,
    words: &[String],
) -> Result<Vec<Pick>> {
    // A source file stands for each target that is built from it.
    let mut by_name: HashMap<&str, Vec<&str>> = HashMap::new();
    for unit in units {
        by_name.entry(unit).or_default().push(unit);
        if unit_path(unit) != unit {
            by_name.entry(unit_path(unit)).or_default().push(unit);
        }
    }
    let mut picks = Picks::default();
    for word in words {
        let (path, test) = word
            .split_once("::")
            .map_or((word.as_str(), None), |(path, test)| (path, Some(test)));
        let unit = unit_of(lane, folder, path);
        if let Some(named) = by_name.get(unit.as_str()) {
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
            .filter(|inner| unit == "." || Path::new(inner).starts_with(&unit))
            .collect();
        if inside.is_empty() || test.is_some() {
            let hint = match lane.root.join(&unit).exists() {
                true => "; see its `include` and `exclude`".into(),
                false => hint(
                    &unit,
                    &units
                        .iter()
                        .take(20_000)
                        .map(String::as_str)
                        .collect::<Vec<_>>(),
                ),
            };
            bail!("`{word}` names no unit of lane {}{hint}", lane.name);
        }
        for unit in inside {
            picks.entry(unit, Tests::All).tests = Tests::All;
        }
    }
    Ok(picks.list)
}

/// A path or a seed as it was typed in `folder`, in the form that units have.
pub(crate) fn unit_of(lane: &Lane, folder: &Path, typed: &str) -> String {
    if lane.seeds.is_some() {
        return typed.into();
    }
    discovery::relative(&lane.root, &folder.join(typed).to_string_lossy())
}

/// What was red or did not run in `earlier`. With `everything`, each of its units as a whole.
pub(crate) fn unfinished(earlier: &Results, everything: bool) -> Vec<Pick> {
    let mut picks = Picks::default();
    for test in earlier
        .tests
        .iter()
        .filter(|test| !test.stands_for_a_shard())
    {
        if test.outcome < Outcome::NotRun && !everything {
            continue;
        }
        let name = test
            .id
            .strip_prefix(&*test.unit)
            .and_then(|rest| rest.strip_prefix("::"));
        let pick = picks.entry(&test.unit, Tests::Exactly(BTreeSet::new()));
        // A file that gave results is a test file, whatever it is called.
        pick.is_named |= name.is_some() || test.outcome.is_red();
        match (&mut pick.tests, name) {
            (Tests::Exactly(names), Some(name)) if !everything => drop(names.insert(name.into())),
            (tests, _) => *tests = Tests::All,
        }
    }
    picks.list
}

#[derive(Default)]
struct Picks {
    list: Vec<Pick>,
    positions: HashMap<String, usize>,
}

impl Picks {
    fn entry(&mut self, unit: &str, initial: Tests) -> &mut Pick {
        let position = *self.positions.entry(unit.into()).or_insert_with(|| {
            self.list.push(Pick {
                unit: unit.into(),
                tests: initial,
                is_named: false,
            });
            self.list.len() - 1
        });
        &mut self.list[position]
    }
}
