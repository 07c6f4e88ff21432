//! What is left to run of each unit, and which unit is next.
//!
//! A unit runs as a series of batches: its tests, then each retry, then whatever must run alone.
//! Only one batch of a unit runs at a time, so a file's tests never meet each other unless
//! `split-files` shares a batch out.

mod assignment;
mod batch;
mod order;
mod unit;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexSet;
use shardwatch_runners::{Dependencies, Subject, TestName, Traits, UnitId};
use shardwatch_watchdog::clock::Instant;

pub(crate) use self::assignment::{Assignment, borrow};
use self::batch::EnvIndex;
pub(super) use self::batch::{Batch, BatchId, BatchOptions, Neighbours, Purpose, UnitIndex};
use self::order::Order;
use self::unit::Contents;
pub(super) use self::unit::QueuedUnit;
use crate::lane::config::{Lane, Limit, Variables};

pub(crate) struct Queue<'a> {
    lane: &'a Lane,
    repeat: usize,
    units: Vec<QueuedUnit>,
    /// Filled only when a unit is looked for, which most runs never do.
    positions: HashMap<UnitId, UnitIndex>,
    /// Each set of variables that some batch has, once.
    envs: IndexSet<Rc<Variables>>,
    /// The units that wait for a slot, and whose current batch tolerates any neighbours.
    ready: VecDeque<UnitIndex>,
    /// The others that wait for a slot.
    solitary: VecDeque<UnitIndex>,
    in_progress: BTreeSet<UnitIndex>,
    /// Those that wait for others, and those that have yet to be lined up.
    order: Order,
    unplaced: Vec<UnitIndex>,
    /// What units share until they differ.
    plain_contents: Rc<Contents>,
    no_batches: Rc<VecDeque<Batch>>,
    last_first_batch: Rc<VecDeque<Batch>>,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(lane: &'a Lane, assignments: Vec<Assignment>, repeat: usize) -> Self {
        let mut queue = Self {
            lane,
            repeat,
            units: Vec::with_capacity(assignments.len()),
            positions: HashMap::new(),
            envs: IndexSet::new(),
            ready: VecDeque::new(),
            solitary: VecDeque::new(),
            in_progress: BTreeSet::new(),
            order: Order::default(),
            unplaced: Vec::new(),
            plain_contents: Rc::default(),
            no_batches: Rc::default(),
            last_first_batch: Rc::default(),
        };
        for assignment in assignments {
            queue.add(assignment);
        }
        queue.line_up();
        queue
    }

    /// `line_up` must follow.
    pub(crate) fn add(&mut self, assignment: Assignment) {
        let index = UnitIndex(self.units.len());
        let unit = QueuedUnit::new(assignment, &self.plain_contents, &self.no_batches);
        self.units.push(unit);
        self.begin_sample(index, 0);
        self.unplaced.push(index);
    }

    /// Has the units that were added or reopened wait for a slot, or for each other. What they bring
    /// with them runs again too.
    pub(crate) fn line_up(&mut self) {
        let mut position = 0;
        while let Some(&index) = self.unplaced.get(position) {
            position += 1;
            for brought in self.tied_to(index, |dependencies| &dependencies.brings) {
                if self.unit(brought).batches.is_empty() {
                    let options =
                        self.first_options(brought, None, self.batch(index).options.sample);
                    self.reopen(brought, Batch::new(options, [Subject::WholeUnit]));
                }
            }
        }
        for index in std::mem::take(&mut self.unplaced) {
            for earlier in self.tied_to(index, |dependencies| &dependencies.after) {
                if !self.unit(earlier).batches.is_empty() {
                    self.order.put_after(index, earlier);
                }
            }
            if !self.order.holds_back(index) {
                self.line_for(index).push_back(index);
            }
        }
    }

    /// Those in one of the lists of the unit's dependencies that are in this run.
    fn tied_to(
        &mut self,
        index: UnitIndex,
        list: fn(&Dependencies) -> &Vec<UnitId>,
    ) -> Vec<UnitIndex> {
        let dependencies = self.unit(index).dependencies().cloned();
        dependencies
            .iter()
            .flat_map(|dependencies| list(dependencies))
            .filter_map(|id| self.find(id))
            .collect()
    }

    pub(crate) fn find(&mut self, id: &UnitId) -> Option<UnitIndex> {
        for (position, unit) in self.units.iter().enumerate().skip(self.positions.len()) {
            self.positions.insert(unit.id.clone(), UnitIndex(position));
        }
        self.positions.get(id).copied()
    }

    pub(crate) fn unit(&self, index: UnitIndex) -> &QueuedUnit {
        &self.units[index.0]
    }

    pub(crate) fn ready(&self) -> impl Iterator<Item = UnitIndex> {
        self.ready.iter().copied()
    }

    pub(crate) fn in_progress(&self) -> impl Iterator<Item = UnitIndex> {
        self.in_progress.iter().copied()
    }

    /// Equal ones keep their order.
    pub(crate) fn sort_ready<Key: Ord>(&mut self, key: impl Fn(UnitIndex, &Self) -> Key) {
        let mut ready = std::mem::take(&mut self.ready);
        let units = ready.make_contiguous();
        units.sort_by_cached_key(|unit| key(*unit, self));
        self.ready = ready;
    }

    pub(crate) fn take_ready(&mut self, unit: UnitIndex) -> Option<UnitIndex> {
        let position = self.ready.iter().position(|ready| *ready == unit)?;
        self.ready.remove(position)
    }

    pub(crate) fn first_solitary(&self) -> Option<UnitIndex> {
        self.solitary.front().copied()
    }

    pub(crate) fn take_first_solitary(&mut self) -> Option<UnitIndex> {
        self.solitary.pop_front()
    }

    pub(crate) fn file_timeout_of(&self, index: UnitIndex) -> Option<Limit> {
        let unit = self.unit(index);
        let limit = self.lane.file_timeout_of(&unit.id, &unit.contents.markers);
        limit.filter(|_| !unit.is_file_timeout_lifted)
    }

    pub(crate) fn lift_file_timeout(&mut self, index: UnitIndex) {
        self.units[index.0].is_file_timeout_lifted = true;
    }

    /// The current batch of a unit that is not finished.
    pub(crate) fn batch(&self, index: UnitIndex) -> &Batch {
        &self.units[index.0].batches[0]
    }

    pub(crate) fn batch_mut(&mut self, index: UnitIndex) -> &mut Batch {
        &mut self.units[index.0].batches_mut()[0]
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.ready.is_empty() && self.solitary.is_empty() && self.in_progress.is_empty()
    }

    /// Whether every test has been handed out or has a result.
    pub(crate) fn is_nearly_finished(&self) -> bool {
        let is_spent = |index: &UnitIndex| self.unit(*index).batches.iter().all(Batch::is_spent);
        self.ready.is_empty() && self.solitary.is_empty() && self.in_progress.iter().all(is_spent)
    }

    /// Where the unit waits for a slot.
    fn line_for(&mut self, index: UnitIndex) -> &mut VecDeque<UnitIndex> {
        match self.batch(index).options.neighbours {
            Neighbours::Any => &mut self.ready,
            Neighbours::NoneOnItsDevices(_) | Neighbours::None(_) => &mut self.solitary,
        }
    }

    pub(crate) fn env(&self, index: EnvIndex) -> Rc<Variables> {
        self.envs[index.0].clone()
    }

    /// The options of the first attempt at a test or, with no `name`, at the unit itself.
    fn first_options(
        &mut self,
        index: UnitIndex,
        name: Option<&TestName>,
        sample: usize,
    ) -> BatchOptions {
        let rules = self.unit(index).rules(self.lane, name);
        let has_devices = self.lane.devices.is_some();
        let is_serial = self.unit(index).dependencies().is_some_and(|dependencies| {
            dependencies.is_serial || (has_devices && dependencies.claims_a_pool_twice())
        });
        let neighbours = if rules.alone || is_serial {
            Neighbours::None(rules.devices.unwrap_or(1))
        } else {
            rules
                .devices
                .map_or(Neighbours::Any, Neighbours::NoneOnItsDevices)
        };
        let known = self.envs.get_index_of(&rules.env);
        let env = known.unwrap_or_else(|| self.envs.insert_full(rules.env.into()).0);
        BatchOptions::first(sample, neighbours, EnvIndex(env))
    }

    fn begin_sample(&mut self, index: UnitIndex, sample: usize) {
        let mut batch = Batch::new(self.first_options(index, None, sample), []);
        let unit = &mut self.units[index.0];
        batch.is_unlisted = unit.has_tests;
        if !unit.has_tests {
            batch.tests = [Subject::WholeUnit].into();
        }
        if self.last_first_batch.front() != Some(&batch) {
            self.last_first_batch = Rc::new([batch].into());
        }
        unit.batches = self.last_first_batch.clone();
        unit.next_sample = sample as u32 + 1;
        self.fill_batch(index);
    }

    pub(crate) fn take_listing(
        &mut self,
        index: UnitIndex,
        listed: Rc<[TestName]>,
        traits: Traits,
    ) {
        self.units[index.0].learn(listed, traits);
        self.fill_batch(index);
    }

    /// Replaces the unit's listing. Its new tests get batches of their own, in each sample so far.
    pub(crate) fn correct_listing(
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
        for batch in unit.batches_mut() {
            batch
                .tests
                .retain(|test| test.name().is_none_or(|name| now.contains(name)));
        }
        let added = listed.iter().filter(|name| !earlier.contains(name));
        let was_reopened = unit.is_reopened || unit.batches.is_empty();
        for sample in 0..unit.next_sample as usize {
            for (options, tests) in self.by_options(index, added.clone(), sample, Neighbours::Any) {
                self.reopen(index, Batch::new(options, tests));
            }
        }
        self.units[index.0].is_reopened = was_reopened;
        self.line_up();
    }

    /// Those of the unit's tests with these `names` that are to run, by the options of their first
    /// attempts. None tolerates more than these `neighbours`.
    fn by_options<'n>(
        &mut self,
        index: UnitIndex,
        names: impl Iterator<Item = &'n TestName>,
        sample: usize,
        neighbours: Neighbours,
    ) -> BTreeMap<BatchOptions, VecDeque<Subject>> {
        let mut by_options: BTreeMap<BatchOptions, VecDeque<Subject>> = BTreeMap::new();
        for name in names {
            if self.unit(index).runs(name) {
                let mut options = self.first_options(index, Some(name), sample);
                options.neighbours = options.neighbours.max(neighbours);
                by_options
                    .entry(options)
                    .or_default()
                    .push_back(Subject::Test(name.clone()));
            }
        }
        by_options
    }

    /// Once the unit is listed, fills the current batch with the tests to run, and sets aside those
    /// that must run alone or with other variables.
    fn fill_batch(&mut self, index: UnitIndex) {
        let Some(listed) = self.unit(index).contents.listed.clone() else {
            return;
        };
        let current = self.batch(index).options;
        let mut by_options =
            self.by_options(index, listed.iter(), current.sample, current.neighbours);
        let batches = self.units[index.0].batches_mut();
        batches[0]
            .tests
            .extend(by_options.remove(&current).unwrap_or_default());
        batches[0].is_unlisted = false;
        batches.extend(
            by_options
                .into_iter()
                .map(|(options, tests)| Batch::new(options, tests)),
        );
    }

    /// Adds a batch for another attempt at a test of a leased unit, before those that tolerate fewer
    /// neighbours.
    pub(crate) fn retry(&mut self, index: UnitIndex, test: Subject, options: BatchOptions) {
        let batches = self.units[index.0].batches_mut();
        let last_before = batches
            .iter()
            .rposition(|batch| batch.options.neighbours <= options.neighbours);
        batches.insert(last_before.unwrap_or(0) + 1, Batch::new(options, [test]));
    }

    /// Gives a unit that no slot has leased another batch, also if it was finished. `line_up` must follow.
    pub(crate) fn reopen(&mut self, index: UnitIndex, batch: Batch) {
        let unit = &mut self.units[index.0];
        unit.is_reopened = true;
        unit.batches_mut().push_back(batch);
        if unit.batches.len() == 1 {
            self.unplaced.push(index);
        }
    }

    /// Starts a finished unit afresh, if it seemed to have no tests. The `options` say from which
    /// sample on, and beside whom.
    pub(crate) fn list_again(&mut self, index: UnitIndex, options: BatchOptions) {
        let unit = &mut self.units[index.0];
        let has_known_tests = unit
            .contents
            .listed
            .as_ref()
            .is_some_and(|listed| !listed.is_empty());
        if !unit.batches.is_empty() || has_known_tests {
            return;
        }
        unit.is_reopened = true;
        unit.contents_mut().listed = None;
        self.begin_sample(index, options.sample);
        self.tolerate_only(index, options.neighbours);
        self.line_for(index).push_back(index);
    }

    /// For the current batch of a unit that is in no line.
    pub(crate) fn tolerate_only(&mut self, index: UnitIndex, neighbours: Neighbours) {
        let options = &mut self.batch_mut(index).options;
        options.neighbours = options.neighbours.max(neighbours);
    }

    /// Of the leased units that another slot could join and that it `suits`, the one with the most tests.
    pub(crate) fn longest_shareable(&self, suits: impl Fn(UnitIndex) -> bool) -> Option<UnitIndex> {
        let is_shareable = |index: &UnitIndex| {
            let batch = self.batch(*index);
            batch.options.neighbours == Neighbours::Any
                && !batch.is_closed_to_helpers
                && !self.unit(*index).contents.traits.is_indivisible
                && !self.unit(*index).contents.traits.needs_successor
                && !batch.tests.is_empty()
                && suits(*index)
        };
        self.in_progress
            .iter()
            .copied()
            .filter(is_shareable)
            .max_by_key(|index| self.batch(*index).tests.len())
    }

    pub(crate) fn lease(&mut self, index: UnitIndex) {
        let unit = &mut self.units[index.0];
        unit.leases += 1;
        unit.may_be_out_of_order |= unit.leases > 1;
        self.in_progress.insert(index);
    }

    /// Leaves a slot's wait out of the time that the unit has used, unless another was at work on
    /// it.
    pub(crate) fn put_off_deadline(&mut self, index: UnitIndex, waited: Duration) {
        if self.unit(index).leases == 1 {
            self.batch_mut(index).put_off_deadline(waited);
        }
    }

    /// Takes back tests that a slot has claimed and not finished.
    pub(crate) fn hand_back(&mut self, index: UnitIndex, unfinished: Vec<Subject>) {
        let unit = &mut self.units[index.0];
        if unit.may_be_out_of_order && !unfinished.is_empty() {
            // Slots hand tests back in any order.
            let waiting = unit.batches_mut()[0].tests.drain(..);
            let waiting = waiting.chain(unfinished).collect();
            unit.batches_mut()[0].tests = unit.in_listed_order(waiting);
        } else {
            for test in unfinished.into_iter().rev() {
                unit.batches_mut()[0].tests.push_front(test);
            }
        }
    }

    /// Takes back the tests that a slot did not finish, and says whether the unit is now done for
    /// the first time.
    pub(crate) fn release(
        &mut self,
        index: UnitIndex,
        unfinished: Vec<Subject>,
        now: Instant,
    ) -> bool {
        self.hand_back(index, unfinished);
        let unit = &mut self.units[index.0];
        unit.leases -= 1;
        if unit.leases > 0 {
            return false;
        }
        unit.batches_mut()[0].stop_clock(now);
        self.in_progress.remove(&index);
        // What was interrupted goes on at once, while a new sample waits for the other units' turn.
        if self.has_batch_left(index) {
            self.line_for(index).push_front(index);
            return false;
        }
        for sample in self.unit(index).next_sample as usize..self.repeat {
            self.begin_sample(index, sample);
            if self.has_batch_left(index) {
                self.line_for(index).push_back(index);
                return false;
            }
        }
        self.units[index.0].batches = self.no_batches.clone();
        for freed in self.order.finish(index).into_iter().rev() {
            self.line_for(freed).push_front(freed);
        }
        !self.unit(index).is_reopened
    }

    /// Drops the unit's batches that are spent, and says whether any is left.
    fn has_batch_left(&mut self, index: UnitIndex) -> bool {
        let batches = self.units[index.0].batches_mut();
        while batches.pop_front_if(|batch| batch.is_spent()).is_some() {}
        !batches.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lane::config;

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
            queue.lease(unit);
            Vec::from_iter(queue.batch_mut(unit).tests.pop_front())
        });
        for claimed in claims {
            assert!(!queue.release(unit, claimed, Instant::default()));
        }
        assert_eq!(queue.batch(unit).tests, names.map(Subject::Test));
    }
}
