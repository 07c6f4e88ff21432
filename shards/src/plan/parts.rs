//! Says which of a divided unit's tests each of its shards runs.
//!
//! No machine hears from another, and each may list the tests in an order of its own. So the answer
//! depends on nothing but the set of names, the shares and the `--timings` file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};
use std::sync::Arc;

use shardwatch_reports::record::Record;
use shardwatch_reports::timings::TestTimes;
use shardwatch_reports::{Name, Parameters, Tally};
use shardwatch_runners::{TestName, Traits};

use super::shares::Share;

/// How one unit is divided.
#[derive(Debug, PartialEq)]
pub(crate) struct Division {
    pub(super) shares: Vec<Share>,
    pub(super) times: Option<TestTimes>,
}

/// One shard's part of a divided unit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub(super) division: Arc<Division>,
    /// Which of the shares is its own.
    pub(super) position: usize,
}

/// Tests that stay together: a group's, or those of one name, which machines may number otherwise.
#[derive(Default)]
struct Bundle<'a> {
    tests: Vec<&'a TestName>,
    /// What those that have a timing take together.
    milliseconds: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum BundleName<'a> {
    Group(&'a str),
    Test(&'a str),
}

impl Part {
    /// The first part gets whatever cannot be divided.
    pub(crate) fn is_first(&self) -> bool {
        self.position == 0
    }

    /// Tells `merge` what all the parts of `unit` must add up to: the `wanted` among its `listed` tests.
    pub(crate) fn record<'a>(
        unit: &str,
        wanted: impl Iterator<Item = &'a TestName>,
        listed: &[TestName],
        traits: &Traits,
    ) -> Record {
        let mut parameters: BTreeMap<Name, Parameters> = BTreeMap::new();
        for (name, &values) in listed.iter().zip(traits.values.iter()) {
            if values != 0 {
                let of_function = parameters.entry(name.function().into()).or_default();
                of_function.add(name, values);
            }
        }
        Record::Divided {
            unit: unit.into(),
            listed: Some(Tally::of(wanted)),
            parameters: parameters.into_iter().collect(),
        }
    }

    /// Tells `merge` that `unit` has turned out to be one test, which another part runs.
    pub(crate) fn empty_record(unit: &str) -> Record {
        Record::Divided {
            unit: unit.into(),
            listed: None,
            parameters: Default::default(),
        }
    }

    /// Those of the unit's tests that are in this part.
    pub(crate) fn tests(&self, listed: &[TestName], traits: &Traits) -> HashSet<TestName> {
        if traits.is_indivisible {
            return listed.iter().filter(|_| self.is_first()).cloned().collect();
        }
        // A test with no timing may be new, or may always skip. Nothing says how it compares with
        // the others, so each part gets its share of both kinds.
        let mut timed = Vec::new();
        let mut untimed = Vec::new();
        for Bundle {
            tests,
            milliseconds,
        } in self.bundles(listed, traits)
        {
            match milliseconds {
                Some(milliseconds) => timed.push((milliseconds, tests)),
                None => untimed.push((tests.len() as u64, tests)),
            }
        }
        let mut own = self.own_share_of(timed);
        own.extend(self.own_share_of(untimed));
        own.into_iter().cloned().collect()
    }

    /// In the order of their names.
    fn bundles<'a>(&self, listed: &'a [TestName], traits: &'a Traits) -> Vec<Bundle<'a>> {
        let mut bundles: BTreeMap<BundleName<'_>, Bundle<'_>> = BTreeMap::new();
        for test in listed {
            let test_traits = traits.of_tests.get(test);
            let group = test_traits.and_then(|traits| traits.group.as_deref());
            let name = group.map_or(BundleName::Test(test.unnumbered()), BundleName::Group);
            let bundle = bundles.entry(name).or_default();
            bundle.tests.push(test);
            let times = self.division.times.as_ref();
            if let Some(seconds) = times.and_then(|times| times.of(Some(test))) {
                *bundle.milliseconds.get_or_insert(0) += to_milliseconds(seconds);
            }
        }
        bundles.into_values().collect()
    }

    /// Hands out the heaviest first, each to the part that is furthest below its share.
    fn own_share_of<'a>(&self, mut weighed: Vec<(u64, Vec<&'a TestName>)>) -> Vec<&'a TestName> {
        weighed.sort_by_key(|(weight, _)| Reverse(*weight));
        let total: i128 = weighed.iter().map(|(weight, _)| i128::from(*weight)).sum();
        let shares = &self.division.shares;
        let all_shares: i128 = shares.iter().map(|share| i128::from(share.weight)).sum();
        // Room is counted in weight times `all_shares`, so that nothing is rounded.
        let mut rooms: BinaryHeap<_> = shares
            .iter()
            .enumerate()
            .map(|(position, share)| (total * i128::from(share.weight), Reverse(position)))
            .collect();
        let mut own = Vec::new();
        for (weight, tests) in weighed {
            let mut roomiest = rooms.peek_mut().expect("a divided unit has shares");
            let (room, Reverse(position)) = &mut *roomiest;
            *room -= i128::from(weight) * all_shares;
            if *position == self.position {
                own.extend(tests);
            }
        }
        own
    }
}

/// Whole numbers, so that every machine computes the same.
pub(super) fn to_milliseconds(seconds: f64) -> u64 {
    ((seconds * 1e3).round() as u64).max(1)
}
