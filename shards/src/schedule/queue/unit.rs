//! What the queue knows of one unit.
//!
//! A lane can have a million units that differ only in their names. They share their contents and
//! their batches, and each gets a copy of its own when it first changes them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::rc::Rc;

use shardwatch_runners::{Dependencies, Subject, TestName, Traits, UnitId};

use super::assignment::Assignment;
use super::batch::Batch;
use crate::lane::config::{Lane, TestRules};
use crate::lane::selection::Tests;
use crate::plan::Part;

pub(crate) struct QueuedUnit {
    pub id: UnitId,
    pub has_tests: bool,
    pub is_borrowed: bool,
    pub contents: Rc<Contents>,
    /// The first repeat that has not begun.
    pub next_sample: u32,
    /// The first is the current one. Only a finished unit has none.
    pub batches: Rc<VecDeque<Batch>>,
    /// How many slots are on it.
    pub leases: u32,
    /// Several slots have been on it at once.
    pub may_be_out_of_order: bool,
    /// It has been finished before, and was taken up again.
    pub is_reopened: bool,
    /// The suite has given one of its tests a limit that the default `file-timeout` would undercut.
    pub is_file_timeout_lifted: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Contents {
    pub wanted: Tests,
    pub part: Option<Box<Part>>,
    /// The tests of its `part`, once it has been listed.
    own_tests: HashSet<TestName>,
    pub dependencies: Option<Rc<Dependencies>>,
    /// Every test in its first listing, wanted or not.
    pub listed: Option<Rc<[TestName]>>,
    pub traits: Traits,
    /// All that its tests have.
    pub markers: Vec<String>,
}

impl QueuedUnit {
    pub(crate) fn lists(&self, test: &Subject) -> bool {
        let both = test.name().zip(self.contents.listed.as_ref());
        both.is_none_or(|(name, listed)| listed.contains(name))
    }

    /// It has no batch yet. `plain` is the default contents, for it to share.
    pub(crate) fn new(
        assignment: Assignment,
        plain: &Rc<Contents>,
        no_batches: &Rc<VecDeque<Batch>>,
    ) -> Self {
        let Assignment {
            unit,
            wanted,
            part,
            has_tests,
            dependencies,
            is_borrowed,
        } = assignment;
        let contents = if wanted == Tests::All && part.is_none() && dependencies.is_none() {
            plain.clone()
        } else {
            Rc::new(Contents {
                markers: dependencies
                    .iter()
                    .flat_map(|dependencies| dependencies.markers.clone())
                    .collect(),
                wanted,
                part,
                dependencies,
                ..Contents::default()
            })
        };
        Self {
            id: unit,
            has_tests,
            is_borrowed,
            contents,
            next_sample: 0,
            batches: no_batches.clone(),
            leases: 0,
            may_be_out_of_order: false,
            is_reopened: false,
            is_file_timeout_lifted: false,
        }
    }

    pub(crate) fn contents_mut(&mut self) -> &mut Contents {
        Rc::make_mut(&mut self.contents)
    }

    pub(crate) fn batches_mut(&mut self) -> &mut VecDeque<Batch> {
        Rc::make_mut(&mut self.batches)
    }

    pub(crate) fn dependencies(&self) -> Option<&Rc<Dependencies>> {
        self.contents.dependencies.as_ref()
    }

    /// Takes in what its first listing says.
    pub(crate) fn learn(&mut self, listed: Rc<[TestName]>, traits: Traits) {
        let contents = self.contents_mut();
        let tests = traits.of_tests.values();
        let markers: BTreeSet<_> = tests.flat_map(|test| &test.markers).collect();
        contents.markers = markers.into_iter().cloned().collect();
        if let Some(part) = &contents.part {
            contents.own_tests = part.tests(&listed, &traits);
        }
        contents.traits = traits;
        contents.listed = Some(listed);
    }

    /// Whether so many of its tests are all that it has listed.
    pub(crate) fn is_all_listed(&self, count: usize) -> bool {
        let listed = self.contents.listed.as_ref();
        listed.is_some_and(|listed| listed.len() == count)
    }

    /// Whether this run is to run one of its listed tests.
    pub(crate) fn runs(&self, name: &TestName) -> bool {
        let contents = &self.contents;
        contents.wanted.includes(name)
            && (contents.part.is_none() || contents.own_tests.contains(name))
    }

    /// What applies to one of its tests or, with no `name`, to the unit itself.
    pub(crate) fn rules<'a>(&self, lane: &'a Lane, name: Option<&TestName>) -> TestRules<'a> {
        let traits = name.and_then(|name| self.contents.traits.of_tests.get(name));
        let markers = match (traits, self.dependencies()) {
            (Some(traits), _) => &traits.markers[..],
            (None, Some(dependencies)) => &dependencies.markers,
            (None, None) => &[],
        };
        lane.rules.for_test(&self.id, name, markers)
    }

    pub(crate) fn group_of(&self, test: &Subject) -> Option<&str> {
        let traits = self.contents.traits.of_tests.get(test.name()?)?;
        traits.group.as_deref()
    }

    /// `tests` in the order of the listing. Some frameworks run them in no other.
    pub(crate) fn in_listed_order(&self, tests: HashSet<Subject>) -> VecDeque<Subject> {
        match &self.contents.listed {
            Some(listed) => listed
                .iter()
                .cloned()
                .map(Subject::Test)
                .filter(|test| tests.contains(test))
                .collect(),
            None => tests.into_iter().collect(),
        }
    }
}
