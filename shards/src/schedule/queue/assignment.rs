//! The units that a run is given, and those that it has to borrow for them.

use std::collections::HashSet;
use std::rc::Rc;

use shardwatch_runners::{Dependencies, UnitId};

use crate::lane::selection::Tests;
use crate::plan::Part;

pub(crate) struct Assignment {
    pub unit: UnitId,
    pub wanted: Tests,
    /// Present if other shards run some of the wanted tests.
    pub part: Option<Box<Part>>,
    /// Whether it has a list of tests. Otherwise it is one test itself.
    pub has_tests: bool,
    pub dependencies: Option<Rc<Dependencies>>,
    /// It runs only because another unit needs it. Another shard may have its result, so here it
    /// gets one only if it goes wrong.
    pub is_borrowed: bool,
}

impl Assignment {
    /// All the tests of a unit that has a list of them, and no dependencies.
    pub(crate) fn whole(unit: UnitId) -> Self {
        Self {
            unit,
            wanted: Tests::All,
            part: None,
            has_tests: true,
            dependencies: None,
            is_borrowed: false,
        }
    }
}

/// Adds all that the `assignments` bring with them.
pub(crate) fn borrow(
    assignments: &mut Vec<Assignment>,
    dependencies_of: impl Fn(&UnitId) -> Option<Rc<Dependencies>>,
) {
    let mut unfollowed: Vec<_> = assignments
        .iter()
        .filter_map(|assignment| assignment.dependencies.clone())
        .collect();
    if unfollowed.is_empty() {
        return;
    }
    let mut present: HashSet<_> = assignments
        .iter()
        .map(|assignment| assignment.unit.clone())
        .collect();
    while let Some(dependencies) = unfollowed.pop() {
        for unit in dependencies
            .brings
            .iter()
            .filter(|unit| present.insert((*unit).clone()))
        {
            let dependencies = dependencies_of(unit);
            unfollowed.extend(dependencies.clone());
            assignments.push(Assignment {
                has_tests: false,
                dependencies,
                is_borrowed: true,
                ..Assignment::whole(unit.clone())
            });
        }
    }
}
