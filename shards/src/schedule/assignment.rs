//! The units that a run is given, and those that it has to borrow for them.

use std::collections::HashSet;
use std::rc::Rc;

use shardwatch_runners::{Ties, UnitId};

use crate::plan::Part;
use crate::selection::Tests;

pub(crate) struct Assignment {
    pub unit: UnitId,
    pub wanted: Tests,
    /// Present if other shards run some of the wanted tests.
    pub part: Option<Box<Part>>,
    /// Whether it has a list of tests. Otherwise it is one test itself.
    pub has_tests: bool,
    pub ties: Option<Rc<Ties>>,
    /// It runs only because another unit needs it. Another shard may have its result, so here it
    /// gets one only if it goes wrong.
    pub is_borrowed: bool,
}

impl Assignment {
    /// All the tests of a unit that has a list of them, and no ties.
    pub(crate) fn whole(unit: UnitId) -> Self {
        Self {
            unit,
            wanted: Tests::All,
            part: None,
            has_tests: true,
            ties: None,
            is_borrowed: false,
        }
    }
}

/// Adds all that the `assignments` bring with them.
pub(crate) fn borrow(
    assignments: &mut Vec<Assignment>,
    ties_of: impl Fn(&UnitId) -> Option<Rc<Ties>>,
) {
    let mut unfollowed: Vec<_> = assignments
        .iter()
        .filter_map(|assignment| assignment.ties.clone())
        .collect();
    if unfollowed.is_empty() {
        return;
    }
    let mut present: HashSet<_> = assignments
        .iter()
        .map(|assignment| assignment.unit.clone())
        .collect();
    while let Some(ties) = unfollowed.pop() {
        for unit in ties
            .brings
            .iter()
            .filter(|unit| present.insert((*unit).clone()))
        {
            let ties = ties_of(unit);
            unfollowed.extend(ties.clone());
            assignments.push(Assignment {
                has_tests: false,
                ties,
                is_borrowed: true,
                ..Assignment::whole(unit.clone())
            });
        }
    }
}
