//! What the queue knows of one unit.
//!
//! A lane can have a million units that differ only in their names. They share their contents and
//! their passes, and each gets a copy of its own when it first changes them.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::rc::Rc;

use shardwatch_runners::{Subject, TestName, Ties, Traits, UnitId};

use super::assignment::Assignment;
use super::pass::Pass;
use crate::config::{Lane, TestRules};
use crate::plan::Part;
use crate::selection::Tests;

pub(super) struct QueuedUnit {
    pub id: UnitId,
    pub has_tests: bool,
    pub is_borrowed: bool,
    pub contents: Rc<Contents>,
    /// The first repeat that has not begun.
    pub next_sample: u32,
    /// The first is the current one. Only a finished unit has none.
    pub passes: Rc<VecDeque<Pass>>,
    /// How many slots are on it.
    pub holders: u32,
    /// Several slots have been on it at once.
    pub may_be_out_of_order: bool,
    /// It has been finished before, and was taken up again.
    pub is_reopened: bool,
    /// The suite has given one of its tests a limit that the default `file-timeout` would undercut.
    pub is_file_timeout_lifted: bool,
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    pub wanted: Tests,
    pub part: Option<Box<Part>>,
    /// The tests of its `part`, once it has been listed.
    own_tests: HashSet<TestName>,
    pub ties: Option<Rc<Ties>>,
    /// Every test in its first listing, wanted or not.
    pub listed: Option<Rc<[TestName]>>,
    pub traits: Traits,
    /// All that its tests have.
    pub markers: Vec<String>,
}

impl QueuedUnit {
    pub(super) fn lists(&self, test: &Subject) -> bool {
        let both = test.name().zip(self.contents.listed.as_ref());
        both.is_none_or(|(name, listed)| listed.contains(name))
    }

    /// It has no pass yet. `plain` is the default contents, for it to share.
    pub(super) fn new(
        assignment: Assignment,
        plain: &Rc<Contents>,
        no_passes: &Rc<VecDeque<Pass>>,
    ) -> Self {
        let Assignment {
            unit,
            wanted,
            part,
            has_tests,
            ties,
            is_borrowed,
        } = assignment;
        let contents = if wanted == Tests::All && part.is_none() && ties.is_none() {
            plain.clone()
        } else {
            Rc::new(Contents {
                markers: ties.iter().flat_map(|ties| ties.markers.clone()).collect(),
                wanted,
                part,
                ties,
                ..Contents::default()
            })
        };
        Self {
            id: unit,
            has_tests,
            is_borrowed,
            contents,
            next_sample: 0,
            passes: no_passes.clone(),
            holders: 0,
            may_be_out_of_order: false,
            is_reopened: false,
            is_file_timeout_lifted: false,
        }
    }

    pub(super) fn contents_mut(&mut self) -> &mut Contents {
        Rc::make_mut(&mut self.contents)
    }

    pub(super) fn passes_mut(&mut self) -> &mut VecDeque<Pass> {
        Rc::make_mut(&mut self.passes)
    }

    pub(super) fn ties(&self) -> Option<&Rc<Ties>> {
        self.contents.ties.as_ref()
    }

    /// Takes in what its first listing says.
    pub(super) fn learn(&mut self, listed: Rc<[TestName]>, traits: Traits) {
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
    pub(super) fn is_all_listed(&self, count: usize) -> bool {
        let listed = self.contents.listed.as_ref();
        listed.is_some_and(|listed| listed.len() == count)
    }

    /// Whether this run is to run one of its listed tests.
    pub(super) fn runs(&self, name: &TestName) -> bool {
        let contents = &self.contents;
        contents.wanted.includes(name)
            && (contents.part.is_none() || contents.own_tests.contains(name))
    }

    /// What applies to one of its tests or, with no `name`, to the unit itself.
    pub(super) fn rules<'a>(&self, lane: &'a Lane, name: Option<&TestName>) -> TestRules<'a> {
        let traits = name.and_then(|name| self.contents.traits.of_tests.get(name));
        let markers = match (traits, self.ties()) {
            (Some(traits), _) => &traits.markers[..],
            (None, Some(ties)) => &ties.markers,
            (None, None) => &[],
        };
        lane.rules.for_test(&self.id, name, markers)
    }

    pub(super) fn group_of(&self, test: &Subject) -> Option<&str> {
        let traits = self.contents.traits.of_tests.get(test.name()?)?;
        traits.group.as_deref()
    }

    /// `tests` in the order of the listing. Some frameworks run them in no other.
    pub(super) fn in_listed_order(&self, tests: HashSet<Subject>) -> VecDeque<Subject> {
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
