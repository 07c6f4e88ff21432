//! Gives a lane the tests that pytest finds, at the speed of importing only the files that run.
//!
//! One worker collects the whole lane, and its list is the census. The others import file by file,
//! and do not wait for it. Each of their listings is compared with the census, before or after
//! the tests have run. From the first difference on, every new worker collects the whole lane.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use super::matching::Collection;
use crate::api::{Event, ListingEvent};
use crate::model::{TestName, Traits, UnitId};

/// How one process collects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CollectMode {
    Whole,
    /// The whole lane, for the census.
    Census,
    ByFile,
    /// As `ByFile`, and the census may correct it.
    Tentative,
}

impl CollectMode {
    pub(crate) fn collects_lane(self) -> bool {
        matches!(self, Self::Whole | Self::Census)
    }
}

/// What a whole collection has made of one file.
pub(crate) struct Entry {
    pub tests: Vec<TestName>,
    pub module: String,
    pub traits: Traits,
    pub has_failed: bool,
}

#[derive(Default)]
pub(crate) struct Census {
    state: State,
    /// Files that one process cannot import beside the others, since they share a module's name.
    pub namesakes: BTreeSet<UnitId>,
    needs_whole_collections: bool,
    /// Only the files that are to run are collected, as when they are named to pytest. That ends if
    /// a test that was asked for is not among theirs.
    pub is_of_planned_files: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Unwanted,
    Awaited {
        has_a_process: bool,
        /// The listings that have been made by file meanwhile.
        unchecked: Vec<(UnitId, Rc<[TestName]>)>,
    },
    Taken(HashMap<UnitId, Entry>),
    /// It hung or crashed in this need, which is none of the lane's files.
    Failed(String),
}

impl Census {
    pub(crate) fn wanted(namesakes: BTreeSet<UnitId>) -> Self {
        Self {
            state: State::Awaited {
                has_a_process: false,
                unchecked: Vec::new(),
            },
            namesakes,
            needs_whole_collections: false,
            is_of_planned_files: false,
        }
    }

    /// How a new process for `unit` is to collect. `None` if the lane has no census.
    pub(crate) fn mode_for(&mut self, unit: &UnitId) -> Option<CollectMode> {
        Some(match &mut self.state {
            State::Unwanted => return None,
            State::Failed(_) => CollectMode::ByFile,
            _ if self.namesakes.contains(unit) => CollectMode::Tentative,
            State::Awaited { has_a_process, .. } if !*has_a_process => {
                *has_a_process = true;
                CollectMode::Census
            }
            _ if self.needs_whole_collections => CollectMode::Whole,
            _ => CollectMode::Tentative,
        })
    }

    /// Whether a process that collects in this `mode` may go on to `unit`.
    pub(crate) fn lets_serve(&self, mode: CollectMode, unit: &UnitId) -> bool {
        let is_namesake = self.namesakes.contains(unit);
        let lacks_a_process = matches!(
            self.state,
            State::Awaited {
                has_a_process: false,
                ..
            }
        );
        match mode {
            CollectMode::Whole | CollectMode::Census => !is_namesake,
            CollectMode::ByFile => true,
            CollectMode::Tentative => {
                is_namesake || !(self.needs_whole_collections || lacks_a_process)
            }
        }
    }

    /// The process that was to take it has gone.
    pub(crate) fn lose_process(&mut self) {
        if let State::Awaited { has_a_process, .. } = &mut self.state {
            *has_a_process = false;
        }
    }

    pub(crate) fn give_up(&mut self, step: String) {
        self.state = State::Failed(step);
    }

    pub(crate) fn failure(&self) -> Option<&str> {
        match &self.state {
            State::Failed(step) => Some(step),
            _ => None,
        }
    }

    pub(crate) fn use_whole_collections(&mut self) {
        self.needs_whole_collections = true;
    }

    /// Whether a file that has failed by itself also does so in a whole collection.
    pub(crate) fn confirms_failure(&self, unit: &UnitId) -> bool {
        self.namesakes.contains(unit)
            || match &self.state {
                State::Taken(entries) => entries.get(unit).is_none_or(|entry| entry.has_failed),
                State::Awaited { .. } => false,
                State::Unwanted | State::Failed(_) => true,
            }
    }

    /// Whether the file's own `tests` may be run. Before there is a census, they may.
    pub(crate) fn admits(&mut self, unit: &UnitId, tests: &[TestName]) -> bool {
        match &mut self.state {
            State::Awaited { unchecked, .. } => {
                unchecked.push((unit.clone(), tests.into()));
                true
            }
            State::Taken(entries) => entries
                .get(unit)
                .is_none_or(|entry| !entry.has_failed && entry.correction(tests).is_none()),
            State::Unwanted | State::Failed(_) => true,
        }
    }

    /// Returns the corrections to the listings that were made without it.
    pub(crate) fn take(&mut self, entries: HashMap<UnitId, Entry>) -> Vec<Event> {
        let State::Awaited { unchecked, .. } = &mut self.state else {
            return Vec::new();
        };
        let mut corrected = BTreeSet::new();
        let mut events = Vec::new();
        for (unit, tests) in std::mem::take(unchecked) {
            // What a file has run by itself stands, since a failed import tells of no other test.
            let Some(entry) = entries.get(&unit).filter(|entry| !entry.has_failed) else {
                continue;
            };
            if let Some(tests) = entry.correction(&tests)
                && corrected.insert(unit.clone())
            {
                events.push(Event::Listing(ListingEvent::Corrected {
                    unit,
                    tests,
                    module: Some(entry.module.clone()),
                    traits: entry.traits.clone(),
                }));
            }
        }
        self.needs_whole_collections |= !events.is_empty();
        self.state = State::Taken(entries);
        events
    }
}

impl Entry {
    /// Its tests, unless they are those that were `listed`. One whose id differs between processes
    /// keeps the id that it was listed with.
    fn correction(&self, listed: &[TestName]) -> Option<Vec<TestName>> {
        let collection = Collection::new(&self.tests, listed);
        let as_listed = |test| collection.find(test).map(|(_, name)| name);
        let has_all = self.tests.iter().all(|test| as_listed(test).is_some());
        if has_all && self.tests.len() == listed.len() {
            return None;
        }
        let names = self.tests.iter();
        Some(Vec::from_iter(
            names.map(|test| as_listed(test).unwrap_or(test).clone()),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<TestName> {
        text.split_whitespace().map(Into::into).collect()
    }

    #[test]
    fn a_listing_is_corrected_only_if_it_has_other_tests() {
        for (whole, by_file, corrected) in [
            ("a b", "b a", None),
            ("p[0x1] p[0x2]", "p[0x7] p[0x8]", None),
            ("p[add] p[mul]", "p[add]", Some("p[add] p[mul]")),
            ("a p[0x1]", "a b p[0x7]", Some("a p[0x7]")),
            ("a", "", Some("a")),
        ] {
            let entry = Entry {
                tests: names(whole),
                module: String::new(),
                traits: Traits::default(),
                has_failed: false,
            };
            assert_eq!(entry.correction(&names(by_file)), corrected.map(names));
        }
    }
}
