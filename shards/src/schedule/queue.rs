//! What is left to run of each unit, and which unit is next.
//!
//! A unit runs as a series of passes: its tests, then each retry, then whatever must run alone.
//! Only one pass of a unit runs at a time, so a file's tests never meet each other unless
//! `split-files` shares a pass out.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use shardwatch_runners::{Subject, TestName, UnitId};
use shardwatch_watchdog::clock::Instant;

use super::pass::{Neighbours, Pass, Terms, UnitIndex};
use crate::config::Lane;
use crate::selection::Tests;

/// A unit that a run is given.
pub(crate) struct Assignment {
    pub unit: UnitId,
    pub wanted: Tests,
    /// Whether it has a list of tests. Otherwise it is one test itself.
    pub has_tests: bool,
}

pub(super) struct QueuedUnit {
    pub id: UnitId,
    pub wanted: Tests,
    has_tests: bool,
    /// Every test in its first listing, wanted or not.
    pub listed: Option<Rc<[TestName]>>,
    /// The repeats that have not begun.
    samples_left: Range<usize>,
    /// The first is the current one. Only a finished unit has none.
    passes: VecDeque<Pass>,
    /// How many slots are on it.
    pub holders: usize,
    /// It has been finished before, and was taken up again.
    is_reopened: bool,
}

impl QueuedUnit {
    /// `tests` in the order of the listing. Some frameworks run them in no other.
    pub(super) fn in_listed_order(&self, tests: HashSet<Subject>) -> VecDeque<Subject> {
        match &self.listed {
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

pub(super) struct Queue<'a> {
    lane: &'a Lane,
    repeat: usize,
    units: Vec<QueuedUnit>,
    /// The units that no slot holds and whose current pass tolerates any neighbours.
    pub ready: VecDeque<UnitIndex>,
    /// The others that no slot holds.
    pub solitary: VecDeque<UnitIndex>,
    pub held: BTreeSet<UnitIndex>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(lane: &'a Lane, assignments: Vec<Assignment>, repeat: usize) -> Self {
        let queued = |assignment: Assignment| QueuedUnit {
            id: assignment.unit,
            wanted: assignment.wanted,
            has_tests: assignment.has_tests,
            listed: None,
            samples_left: 1..repeat,
            passes: VecDeque::new(),
            holders: 0,
            is_reopened: false,
        };
        let units = assignments.into_iter().map(queued).collect();
        let mut queue = Self {
            lane,
            repeat,
            units,
            ready: VecDeque::new(),
            solitary: VecDeque::new(),
            held: BTreeSet::new(),
        };
        for index in (0..queue.units.len()).map(UnitIndex) {
            queue.begin_sample(index, 0);
            queue.line_for(index).push_back(index);
        }
        queue
    }

    pub(super) fn unit(&self, index: UnitIndex) -> &QueuedUnit {
        &self.units[index.0]
    }

    /// The current pass of a unit that is not finished.
    pub(super) fn pass(&self, index: UnitIndex) -> &Pass {
        &self.units[index.0].passes[0]
    }

    pub(super) fn pass_mut(&mut self, index: UnitIndex) -> &mut Pass {
        &mut self.units[index.0].passes[0]
    }

    pub(super) fn is_finished(&self) -> bool {
        self.ready.is_empty() && self.solitary.is_empty() && self.held.is_empty()
    }

    /// Whether every test has been handed out or has a result.
    pub(super) fn is_nearly_finished(&self) -> bool {
        let is_spent = |index: &UnitIndex| self.unit(*index).passes.iter().all(Pass::is_spent);
        self.ready.is_empty() && self.solitary.is_empty() && self.held.iter().all(is_spent)
    }

    /// Where the unit waits for a slot.
    fn line_for(&mut self, index: UnitIndex) -> &mut VecDeque<UnitIndex> {
        match self.pass(index).terms.neighbours {
            Neighbours::Any => &mut self.ready,
            Neighbours::NoneOnItsDevice | Neighbours::None => &mut self.solitary,
        }
    }

    fn begin_sample(&mut self, index: UnitIndex, sample: usize) {
        let unit = &mut self.units[index.0];
        let runs_alone = self.lane.rules.for_test(&unit.id, None).alone;
        let neighbours = if runs_alone {
            Neighbours::None
        } else {
            Neighbours::Any
        };
        let mut pass = Pass::new(Terms::first(sample, neighbours), []);
        pass.is_unlisted = unit.has_tests;
        if !unit.has_tests {
            pass.tests = [Subject::WholeUnit].into();
        }
        unit.passes = [pass].into();
        if let Some(listed) = unit.listed.clone() {
            self.take_listing(index, listed);
        }
    }

    /// Fills the current pass with the wanted tests, and sets aside those that must run alone.
    pub(super) fn take_listing(&mut self, index: UnitIndex, listed: Rc<[TestName]>) {
        let unit = &mut self.units[index.0];
        let pass = &mut unit.passes[0];
        let mut alone = Pass::new(Terms::first(pass.terms.sample, Neighbours::None), []);
        for name in listed.iter().filter(|name| unit.wanted.includes(name)) {
            let is_set_aside = pass.terms.neighbours != Neighbours::None
                && self.lane.rules.for_test(&unit.id, Some(name)).alone;
            let tests = if is_set_aside {
                &mut alone.tests
            } else {
                &mut pass.tests
            };
            tests.push_back(Subject::Test(name.clone()));
        }
        pass.is_unlisted = false;
        unit.passes.push_back(alone);
        unit.listed = Some(listed);
    }

    /// Adds a pass for another attempt at a test of a held unit, before those that tolerate fewer
    /// neighbours.
    pub(super) fn retry(&mut self, index: UnitIndex, test: Subject, terms: Terms) {
        let passes = &mut self.units[index.0].passes;
        let last_before = passes
            .iter()
            .rposition(|pass| pass.terms.neighbours <= terms.neighbours);
        passes.insert(last_before.unwrap_or(0) + 1, Pass::new(terms, [test]));
    }

    /// Gives a unit that no slot holds another pass, also if it was finished.
    pub(super) fn reopen(&mut self, index: UnitIndex, pass: Pass) {
        let unit = &mut self.units[index.0];
        unit.is_reopened = true;
        unit.passes.push_back(pass);
        if unit.passes.len() == 1 {
            self.line_for(index).push_back(index);
        }
    }

    /// Starts a finished unit afresh from `sample` on, if it seemed to have no tests.
    pub(super) fn list_again(&mut self, index: UnitIndex, sample: usize) {
        let unit = &mut self.units[index.0];
        let has_known_tests = unit
            .listed
            .as_ref()
            .is_some_and(|listed| !listed.is_empty());
        if !unit.passes.is_empty() || has_known_tests {
            return;
        }
        unit.is_reopened = true;
        unit.listed = None;
        unit.samples_left = sample + 1..self.repeat;
        self.begin_sample(index, sample);
        self.line_for(index).push_back(index);
    }

    /// The held unit with the most tests that another slot could take.
    pub(super) fn longest_shareable(&self) -> Option<UnitIndex> {
        let is_shareable = |index: &UnitIndex| {
            let pass = self.pass(*index);
            pass.terms.neighbours == Neighbours::Any
                && !pass.is_closed_to_helpers
                && !pass.tests.is_empty()
        };
        self.held
            .iter()
            .copied()
            .filter(is_shareable)
            .max_by_key(|index| self.pass(*index).tests.len())
    }

    pub(super) fn hold(&mut self, index: UnitIndex) {
        self.units[index.0].holders += 1;
        self.held.insert(index);
    }

    /// Leaves a holder's wait out of the time that the unit has used, unless another was at work on
    /// it.
    pub(super) fn put_off_deadline(&mut self, index: UnitIndex, waited: Duration) {
        if self.unit(index).holders == 1 {
            self.pass_mut(index).excuse(waited);
        }
    }

    /// Takes back the tests that a slot did not finish, and says whether the unit is now done for
    /// the first time.
    pub(super) fn release(
        &mut self,
        index: UnitIndex,
        unfinished: Vec<Subject>,
        now: Instant,
    ) -> bool {
        let unit = &mut self.units[index.0];
        if self.lane.workers.split_files && !unfinished.is_empty() {
            // Slots hand tests back in any order.
            let waiting = unit.passes[0].tests.drain(..).chain(unfinished).collect();
            unit.passes[0].tests = unit.in_listed_order(waiting);
        } else {
            for test in unfinished.into_iter().rev() {
                unit.passes[0].tests.push_front(test);
            }
        }
        unit.holders -= 1;
        if unit.holders > 0 {
            return false;
        }
        unit.passes[0].stop_clock(now);
        self.held.remove(&index);
        // What was interrupted goes on at once, while a new sample waits for the other units' turn.
        if self.has_pass_left(index) {
            self.line_for(index).push_front(index);
            return false;
        }
        while let Some(sample) = self.units[index.0].samples_left.next() {
            self.begin_sample(index, sample);
            if self.has_pass_left(index) {
                self.line_for(index).push_back(index);
                return false;
            }
        }
        self.units[index.0].passes.shrink_to_fit();
        !self.unit(index).is_reopened
    }

    /// Drops the unit's passes that are spent, and says whether any is left.
    fn has_pass_left(&mut self, index: UnitIndex) -> bool {
        let passes = &mut self.units[index.0].passes;
        while passes.pop_front_if(|pass| pass.is_spent()).is_some() {}
        !passes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;

    #[test]
    fn tests_that_two_slots_hand_back_keep_the_order_of_the_listing() {
        let mut lane = config::default_lane(".".as_ref());
        lane.workers.split_files = true;
        let assignment = Assignment {
            unit: "a.rs".into(),
            wanted: Tests::All,
            has_tests: true,
        };
        let mut queue = Queue::new(&lane, vec![assignment], 1);
        let unit = UnitIndex(0);
        let names = ["a", "b", "c"].map(TestName::from);
        queue.take_listing(unit, names.clone().into());
        let claims = [(); 2].map(|()| {
            queue.hold(unit);
            Vec::from_iter(queue.pass_mut(unit).tests.pop_front())
        });
        for claimed in claims {
            assert!(!queue.release(unit, claimed, Instant::default()));
        }
        assert_eq!(queue.pass(unit).tests, names.map(Subject::Test));
    }
}
