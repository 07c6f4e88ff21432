//! Narrows a lane to the files and tests that were asked for.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail};
use shardwatch_reports::Outcome;
use shardwatch_reports::results::Results;

use crate::config::{Lane, hint};
use crate::discovery;

/// A unit to run, and which of its tests.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pick {
    pub unit: String,
    pub tests: Tests,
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
        Self { unit, tests: Tests::All }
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

    /// What was asked for and is not among `found`.
    pub(crate) fn missing(&self, found: &[Rc<str>]) -> Vec<String> {
        match self {
            Self::All => Vec::new(),
            Self::Typed(typed) => {
                typed.iter().filter(|typed| !found.iter().any(|name| covers(typed, name))).cloned().collect()
            }
            Self::Exactly(names) => {
                let found: BTreeSet<_> = found.iter().map(|name| &**name).collect();
                names.iter().filter(|name| !found.contains(name.as_str())).cloned().collect()
            }
        }
    }
}

fn covers(typed: &str, name: &str) -> bool {
    name.strip_prefix(typed).is_some_and(|rest| rest.is_empty() || rest.starts_with("::") || rest.starts_with('['))
}

/// What the command line's units, folders and test ids pick, in the order given. Paths are relative to `folder`.
pub(crate) fn typed(lane: &Lane, units: &[String], folder: &Path, words: &[String]) -> Result<Vec<Pick>> {
    let known: BTreeSet<_> = units.iter().map(String::as_str).collect();
    let mut picks = Picks::default();
    for word in words {
        let (path, test) = word.split_once("::").map_or((word.as_str(), None), |(path, test)| (path, Some(test)));
        let unit = if lane.seeds.is_some() {
            path.into()
        } else {
            discovery::relative(&lane.root, &folder.join(path).to_string_lossy())
        };
        if known.contains(unit.as_str()) {
            match (picks.entry(&unit, Tests::Typed(Vec::new())), test) {
                (Tests::Typed(names), Some(test)) => names.push(test.into()),
                (tests, _) => *tests = Tests::All,
            }
            continue;
        }
        let inside: Vec<_> = units.iter().filter(|inner| unit == "." || Path::new(inner).starts_with(&unit)).collect();
        if inside.is_empty() || test.is_some() {
            let hint = match lane.root.join(&unit).exists() {
                true => "; see its `include` and `exclude`".into(),
                false => hint(&unit, &units.iter().take(20_000).map(String::as_str).collect::<Vec<_>>()),
            };
            bail!("`{word}` names no unit of lane {}{hint}", lane.name);
        }
        inside.into_iter().for_each(|unit| *picks.entry(unit, Tests::All) = Tests::All);
    }
    Ok(picks.list)
}

/// What was red or did not run in `earlier`.
pub(crate) fn unfinished(earlier: &Results) -> Vec<Pick> {
    let mut picks = Picks::default();
    for test in earlier.tests.iter().filter(|test| test.outcome >= Outcome::NotRun) {
        let name = test.id.strip_prefix(&*test.unit).and_then(|rest| rest.strip_prefix("::"));
        match (picks.entry(&test.unit, Tests::Exactly(BTreeSet::new())), name) {
            (Tests::Exactly(names), Some(name)) => drop(names.insert(name.into())),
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
    fn entry(&mut self, unit: &str, initial: Tests) -> &mut Tests {
        let position = *self.positions.entry(unit.into()).or_insert_with(|| {
            self.list.push(Pick { unit: unit.into(), tests: initial });
            self.list.len() - 1
        });
        &mut self.list[position].tests
    }
}
