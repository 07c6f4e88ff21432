//! What is left to run of each unit, and which unit is next.
//!
//! A unit runs as a series of passes: its tests, then each retry, then whatever must run alone.
//! Only one pass of a unit runs at a time, so a file's tests never meet each other unless
//! `split-files` shares a pass out.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexSet;
use shardwatch_runners::{Subject, TestName, Ties, Traits, UnitId};
use shardwatch_watchdog::clock::Instant;

use super::assignment::Assignment;
use super::order::Order;
use super::pass::{EnvIndex, Neighbours, Pass, Terms, UnitIndex};
use super::unit::{Contents, QueuedUnit};
use crate::config::{Lane, Variables};

pub(super) struct Queue<'a> {
    lane: &'a Lane,
    repeat: usize,
    units: Vec<QueuedUnit>,
    /// Filled only when a unit is looked for, which most runs never do.
    positions: HashMap<UnitId, UnitIndex>,
    /// Each set of variables that some pass has, once.
    envs: IndexSet<Rc<Variables>>,
    /// The units that no slot holds and whose current pass tolerates any neighbours.
    pub ready: VecDeque<UnitIndex>,
    /// The others that no slot holds.
    pub solitary: VecDeque<UnitIndex>,
    pub held: BTreeSet<UnitIndex>,
    /// Those that wait for others, and those that have yet to be lined up.
    order: Order,
    unplaced: Vec<UnitIndex>,
    /// What units share until they differ.
    plain_contents: Rc<Contents>,
    no_passes: Rc<VecDeque<Pass>>,
    last_first_pass: Rc<VecDeque<Pass>>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(lane: &'a Lane, assignments: Vec<Assignment>, repeat: usize) -> Self {
        let mut queue = Self {
            lane,
            repeat,
            units: Vec::with_capacity(assignments.len()),
            positions: HashMap::new(),
            envs: IndexSet::new(),
            ready: VecDeque::new(),
            solitary: VecDeque::new(),
            held: BTreeSet::new(),
            order: Order::default(),
            unplaced: Vec::new(),
            plain_contents: Rc::default(),
            no_passes: Rc::default(),
            last_first_pass: Rc::default(),
        };
        for assignment in assignments {
            queue.add(assignment);
        }
        queue.line_up();
        queue
    }

    /// `line_up` must follow.
    pub(super) fn add(&mut self, assignment: Assignment) {
        let index = UnitIndex(self.units.len());
        let unit = QueuedUnit::new(assignment, &self.plain_contents, &self.no_passes);
        self.units.push(unit);
        self.begin_sample(index, 0);
        self.unplaced.push(index);
    }

    /// Has the units that were added or reopened wait for a slot, or for each other. What they bring
    /// with them runs again too.
    pub(super) fn line_up(&mut self) {
        let mut position = 0;
        while let Some(&index) = self.unplaced.get(position) {
            position += 1;
            for brought in self.tied_to(index, |ties| &ties.brings) {
                if self.unit(brought).passes.is_empty() {
                    let terms = self.first_terms(brought, None, self.pass(index).terms.sample);
                    self.reopen(brought, Pass::new(terms, [Subject::WholeUnit]));
                }
            }
        }
        for index in std::mem::take(&mut self.unplaced) {
            for earlier in self.tied_to(index, |ties| &ties.after) {
                if !self.unit(earlier).passes.is_empty() {
                    self.order.put_after(index, earlier);
                }
            }
            if !self.order.holds_back(index) {
                self.line_for(index).push_back(index);
            }
        }
    }

    /// Those in one of the lists of the unit's ties that are in this run.
    fn tied_to(&mut self, index: UnitIndex, list: fn(&Ties) -> &Vec<UnitId>) -> Vec<UnitIndex> {
        let ties = self.unit(index).ties().cloned();
        ties.iter()
            .flat_map(|ties| list(ties))
            .filter_map(|id| self.find(id))
            .collect()
    }

    pub(super) fn find(&mut self, id: &UnitId) -> Option<UnitIndex> {
        for (position, unit) in self.units.iter().enumerate().skip(self.positions.len()) {
            self.positions.insert(unit.id.clone(), UnitIndex(position));
        }
        self.positions.get(id).copied()
    }

    pub(super) fn unit(&self, index: UnitIndex) -> &QueuedUnit {
        &self.units[index.0]
    }

    pub(super) fn lift_file_timeout(&mut self, index: UnitIndex) {
        self.units[index.0].is_file_timeout_lifted = true;
    }

    /// Moves these units to the front of those that are ready.
    pub(super) fn put_first(&mut self, units: &[UnitId]) {
        if units.is_empty() {
            return;
        }
        let ranks: HashMap<_, _> = units.iter().zip(0..).collect();
        let rank = |index: &UnitIndex| {
            ranks
                .get(&self.units[index.0].id)
                .copied()
                .unwrap_or(usize::MAX)
        };
        self.ready.make_contiguous().sort_by_key(rank);
    }

    /// The current pass of a unit that is not finished.
    pub(super) fn pass(&self, index: UnitIndex) -> &Pass {
        &self.units[index.0].passes[0]
    }

    pub(super) fn pass_mut(&mut self, index: UnitIndex) -> &mut Pass {
        &mut self.units[index.0].passes_mut()[0]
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
            Neighbours::NoneOnItsDevices(_) | Neighbours::None(_) => &mut self.solitary,
        }
    }

    pub(super) fn env(&self, index: EnvIndex) -> Rc<Variables> {
        self.envs[index.0].clone()
    }

    /// The terms of the first attempt at a test or, with no `name`, at the unit itself.
    fn first_terms(&mut self, index: UnitIndex, name: Option<&TestName>, sample: usize) -> Terms {
        let rules = self.unit(index).rules(self.lane, name);
        let has_devices = self.lane.devices.is_some();
        let is_serial = self
            .unit(index)
            .ties()
            .is_some_and(|ties| ties.is_serial || (has_devices && ties.claims_a_pool_twice()));
        let neighbours = if rules.alone || is_serial {
            Neighbours::None(rules.devices.unwrap_or(1))
        } else {
            rules
                .devices
                .map_or(Neighbours::Any, Neighbours::NoneOnItsDevices)
        };
        let known = self.envs.get_index_of(&rules.env);
        let env = known.unwrap_or_else(|| self.envs.insert_full(rules.env.into()).0);
        Terms::first(sample, neighbours, EnvIndex(env))
    }

    fn begin_sample(&mut self, index: UnitIndex, sample: usize) {
        let mut pass = Pass::new(self.first_terms(index, None, sample), []);
        let unit = &mut self.units[index.0];
        pass.is_unlisted = unit.has_tests;
        if !unit.has_tests {
            pass.tests = [Subject::WholeUnit].into();
        }
        if self.last_first_pass.front() != Some(&pass) {
            self.last_first_pass = Rc::new([pass].into());
        }
        unit.passes = self.last_first_pass.clone();
        unit.next_sample = sample as u32 + 1;
        self.fill_pass(index);
    }

    pub(super) fn take_listing(
        &mut self,
        index: UnitIndex,
        listed: Rc<[TestName]>,
        traits: Traits,
    ) {
        self.units[index.0].learn(listed, traits);
        self.fill_pass(index);
    }

    /// Replaces the unit's listing. Its new tests get passes of their own, in each sample so far.
    pub(super) fn correct_listing(
        &mut self,
        index: UnitIndex,
        listed: Rc<[TestName]>,
        traits: Traits,
    ) {
        let unit = &mut self.units[index.0];
        let earlier = unit.contents.listed.clone().unwrap_or_default();
        let earlier: HashSet<_> = earlier.iter().collect();
        let now: HashSet<_> = listed.iter().collect();
        unit.learn(listed.clone(), traits);
        for pass in unit.passes_mut() {
            pass.tests
                .retain(|test| test.name().is_none_or(|name| now.contains(name)));
        }
        let added = listed.iter().filter(|name| !earlier.contains(name));
        let was_reopened = unit.is_reopened || unit.passes.is_empty();
        for sample in 0..unit.next_sample as usize {
            for (terms, tests) in self.by_terms(index, added.clone(), sample, Neighbours::Any) {
                self.reopen(index, Pass::new(terms, tests));
            }
        }
        self.units[index.0].is_reopened = was_reopened;
        self.line_up();
    }

    /// Those of the unit's tests with these `names` that are to run, by the terms of their first
    /// attempts. None tolerates more than these `neighbours`.
    fn by_terms<'n>(
        &mut self,
        index: UnitIndex,
        names: impl Iterator<Item = &'n TestName>,
        sample: usize,
        neighbours: Neighbours,
    ) -> BTreeMap<Terms, VecDeque<Subject>> {
        let mut by_terms: BTreeMap<Terms, VecDeque<Subject>> = BTreeMap::new();
        for name in names {
            if self.unit(index).runs(name) {
                let mut terms = self.first_terms(index, Some(name), sample);
                terms.neighbours = terms.neighbours.max(neighbours);
                by_terms
                    .entry(terms)
                    .or_default()
                    .push_back(Subject::Test(name.clone()));
            }
        }
        by_terms
    }

    /// Once the unit is listed, fills the current pass with the tests to run, and sets aside those
    /// that must run alone or with other variables.
    fn fill_pass(&mut self, index: UnitIndex) {
        let Some(listed) = self.unit(index).contents.listed.clone() else {
            return;
        };
        let current = self.pass(index).terms;
        let mut by_terms = self.by_terms(index, listed.iter(), current.sample, current.neighbours);
        let passes = self.units[index.0].passes_mut();
        passes[0]
            .tests
            .extend(by_terms.remove(&current).unwrap_or_default());
        passes[0].is_unlisted = false;
        passes.extend(
            by_terms
                .into_iter()
                .map(|(terms, tests)| Pass::new(terms, tests)),
        );
    }

    /// Adds a pass for another attempt at a test of a held unit, before those that tolerate fewer
    /// neighbours.
    pub(super) fn retry(&mut self, index: UnitIndex, test: Subject, terms: Terms) {
        let passes = self.units[index.0].passes_mut();
        let last_before = passes
            .iter()
            .rposition(|pass| pass.terms.neighbours <= terms.neighbours);
        passes.insert(last_before.unwrap_or(0) + 1, Pass::new(terms, [test]));
    }

    /// Gives a unit that no slot holds another pass, also if it was finished. `line_up` must follow.
    pub(super) fn reopen(&mut self, index: UnitIndex, pass: Pass) {
        let unit = &mut self.units[index.0];
        unit.is_reopened = true;
        unit.passes_mut().push_back(pass);
        if unit.passes.len() == 1 {
            self.unplaced.push(index);
        }
    }

    /// Starts a finished unit afresh from `sample` on, if it seemed to have no tests.
    pub(super) fn list_again(&mut self, index: UnitIndex, sample: usize) {
        let unit = &mut self.units[index.0];
        let has_known_tests = unit
            .contents
            .listed
            .as_ref()
            .is_some_and(|listed| !listed.is_empty());
        if !unit.passes.is_empty() || has_known_tests {
            return;
        }
        unit.is_reopened = true;
        unit.contents_mut().listed = None;
        self.begin_sample(index, sample);
        self.line_for(index).push_back(index);
    }

    /// Of the held units that another slot could join and that it `suits`, the one with the most tests.
    pub(super) fn longest_shareable(&self, suits: impl Fn(UnitIndex) -> bool) -> Option<UnitIndex> {
        let is_shareable = |index: &UnitIndex| {
            let pass = self.pass(*index);
            pass.terms.neighbours == Neighbours::Any
                && !pass.is_closed_to_helpers
                && !self.unit(*index).contents.traits.is_indivisible
                && !self.unit(*index).contents.traits.needs_successor
                && !pass.tests.is_empty()
                && suits(*index)
        };
        self.held
            .iter()
            .copied()
            .filter(is_shareable)
            .max_by_key(|index| self.pass(*index).tests.len())
    }

    pub(super) fn hold(&mut self, index: UnitIndex) {
        let unit = &mut self.units[index.0];
        unit.holders += 1;
        unit.may_be_out_of_order |= unit.holders > 1;
        self.held.insert(index);
    }

    /// Leaves a holder's wait out of the time that the unit has used, unless another was at work on
    /// it.
    pub(super) fn put_off_deadline(&mut self, index: UnitIndex, waited: Duration) {
        if self.unit(index).holders == 1 {
            self.pass_mut(index).excuse(waited);
        }
    }

    /// Takes back tests that a slot has claimed and not finished.
    pub(super) fn hand_back(&mut self, index: UnitIndex, unfinished: Vec<Subject>) {
        let unit = &mut self.units[index.0];
        if unit.may_be_out_of_order && !unfinished.is_empty() {
            // Slots hand tests back in any order.
            let waiting = unit.passes_mut()[0].tests.drain(..);
            let waiting = waiting.chain(unfinished).collect();
            unit.passes_mut()[0].tests = unit.in_listed_order(waiting);
        } else {
            for test in unfinished.into_iter().rev() {
                unit.passes_mut()[0].tests.push_front(test);
            }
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
        self.hand_back(index, unfinished);
        let unit = &mut self.units[index.0];
        unit.holders -= 1;
        if unit.holders > 0 {
            return false;
        }
        unit.passes_mut()[0].stop_clock(now);
        self.held.remove(&index);
        // What was interrupted goes on at once, while a new sample waits for the other units' turn.
        if self.has_pass_left(index) {
            self.line_for(index).push_front(index);
            return false;
        }
        for sample in self.unit(index).next_sample as usize..self.repeat {
            self.begin_sample(index, sample);
            if self.has_pass_left(index) {
                self.line_for(index).push_back(index);
                return false;
            }
        }
        self.units[index.0].passes = self.no_passes.clone();
        for freed in self.order.finish(index).into_iter().rev() {
            self.line_for(freed).push_front(freed);
        }
        !self.unit(index).is_reopened
    }

    /// Drops the unit's passes that are spent, and says whether any is left.
    fn has_pass_left(&mut self, index: UnitIndex) -> bool {
        let passes = self.units[index.0].passes_mut();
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
        let assignment = Assignment::whole("a.rs".into());
        let mut queue = Queue::new(&lane, vec![assignment], 1);
        let unit = UnitIndex(0);
        let names = ["a", "b", "c"].map(TestName::from);
        queue.take_listing(unit, names.clone().into(), Traits::default());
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
