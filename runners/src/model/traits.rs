//! What a listing says of tests, apart from their names.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::ids::TestName;

/// What the schedule must know of a unit's tests, apart from their names.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    /// Only those that have any.
    pub of_tests: BTreeMap<TestName, TestTraits>,
    /// In the order of the listing: a digest of each test's parameters, or 0. A name may stand for
    /// other values in another process. Empty where that cannot be told.
    pub values: Rc<[u32]>,
    /// Its tests build on each other, so processes must not share them out.
    pub is_indivisible: bool,
    /// Each of its tests is told which test follows it in its process, so that must be known.
    pub needs_successor: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TestTraits {
    /// Those among the suite's `markers`.
    pub markers: Vec<String>,
    /// All the tests of a group run in one slot.
    pub group: Option<String>,
}
