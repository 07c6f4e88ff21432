//! What a run has found out about its harness, and all its processes go by.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use shardwatch_reports::Outcome;

use super::harness::Harness;
use crate::model::TestName;

pub(super) struct Known {
    pub harness: Harness,
    pub listed: RefCell<Listed>,
    /// Each was the first without a result when its process went wrong, and is to run alone.
    pub suspects: RefCell<HashSet<TestName>>,
    /// The most tests for the next process. After a suspect has been cleared this starts again
    /// from one, since the harness's output lags and the culprit is near.
    pub most_tests: Cell<usize>,
    /// How many processes have exited with no line that `end` matches. `None` once one has matched.
    pub mute_exits: Cell<Option<usize>>,
    pub unlisted: Cell<Unlisted>,
    pub has_seen_a_start: Cell<bool>,
    /// For each pattern of `must-run`: a test that it matches, and whether any such test has run.
    must_run: RefCell<Vec<Option<(TestName, bool)>>>,
}

/// How far the tests have got that a partial list lacks. They run only in a process that is asked
/// for no test.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unlisted {
    NotBegun,
    Begun,
    Done,
}

/// A harness's tests.
#[derive(Default)]
pub(super) struct Listed {
    pub names: HashSet<TestName>,
    /// How each test is asked for, where that is not by its name.
    pub arguments: HashMap<TestName, TestName>,
    /// For each further copy of a name, which has a number: the name as it is printed.
    pub originals: HashMap<TestName, TestName>,
    /// For a test that is asked for in the same words as earlier ones: how many those are. The
    /// harness runs them all, so their results come first.
    pub twins_before: HashMap<TestName, usize>,
    /// By a name that is listed several times: how often.
    pub copies: HashMap<TestName, usize>,
}

impl Listed {
    pub(super) fn printed<'a>(&'a self, name: &'a TestName) -> &'a TestName {
        self.originals.get(name).unwrap_or(name)
    }

    pub(super) fn argument_for<'a>(&'a self, name: &'a TestName) -> &'a str {
        self.arguments.get(name).unwrap_or(name)
    }
}

impl Known {
    pub(super) fn new(harness: Harness) -> Self {
        Self {
            listed: RefCell::default(),
            suspects: RefCell::default(),
            most_tests: Cell::new(usize::MAX),
            mute_exits: Cell::new(Some(0)),
            unlisted: Cell::new(Unlisted::NotBegun),
            has_seen_a_start: Cell::new(false),
            must_run: RefCell::new(vec![None; harness.must_run.len()]),
            harness,
        }
    }

    pub(super) fn take_result(&self, name: &TestName, outcome: Outcome) {
        let mut groups = self.must_run.borrow_mut();
        for (pattern, group) in self.harness.must_run.iter().zip(&mut *groups) {
            if pattern.is_match(name) {
                let (_, has_run) = group.get_or_insert_with(|| (name.clone(), false));
                *has_run |= outcome.ran();
            }
        }
    }

    pub(super) fn why_too_little_ran(&self) -> Option<String> {
        let has_listed = !self.listed.borrow().names.is_empty();
        let why = match self.unlisted.get() {
            Unlisted::NotBegun if self.harness.list_is_partial && has_listed => {
                "the lane's rules or its isolation keep those apart"
            }
            Unlisted::Begun => "that process was broken off",
            _ => return self.skipped_group(),
        };
        Some(format!(
            "the tests that the harness's list lacks run only with all the others, and {why}"
        ))
    }

    /// Says so if all the tests that a pattern of `must-run` matches have been skipped.
    fn skipped_group(&self) -> Option<String> {
        let groups = self.must_run.borrow();
        let mut both = self.harness.must_run.iter().zip(&*groups);
        both.find_map(|(pattern, group)| {
            let (name, _) = group.as_ref().filter(|(_, has_run)| !has_run)?;
            Some(format!(
                "every test that matches `{pattern}` was skipped, such as {name}, so what they need may have gone; see must-run"
            ))
        })
    }
}
