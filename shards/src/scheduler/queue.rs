//! What is left to run of each unit, and which unit is next.
//!
//! A unit runs as a series of passes: its tests, then each retry, then whatever needs solitude.
//! Only one pass of a unit runs at a time, so a file's tests never meet each other unless
//! `split-files` shares a pass out.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use crate::clock::Instant;
use crate::config::Lane;
use crate::runners::Name;
use crate::selection::{Pick, Tests};

/// Who may run at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Neighbours {
    #[default]
    Any,
    DeviceToItself,
    Alone,
}

#[derive(Default)]
pub(super) struct Pass {
    /// Those that no slot has claimed.
    pub tests: VecDeque<Name>,
    /// The unit's tests are not known yet.
    pub uncollected: bool,
    /// Which of the repeats it belongs to.
    pub sample: usize,
    pub company: Neighbours,
    /// 0 if its results count. Otherwise it is that audit of its tests: the first, the second and
    /// so on.
    pub audit: usize,
    /// A second process could not run its tests, so no further one is to join in.
    pub unshared: bool,
    /// A retry gets a process of its own.
    pub retry: Option<Retry>,
    /// Wall time so far, and since when it has been running.
    pub spent: Duration,
    pub since: Option<Instant>,
}

impl Pass {
    pub(super) fn new(
        sample: usize,
        company: Neighbours,
        tests: impl Into<VecDeque<Name>>,
    ) -> Self {
        Self {
            sample,
            company,
            tests: tests.into(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Retry {
    /// How many of the test's `retries` it has used. One that its device or its neighbours caused
    /// is free.
    pub used: usize,
    pub after_red: bool,
}

pub(super) struct Unit {
    pub name: Rc<str>,
    pub wanted: Tests,
    has_tests: bool,
    /// Every test that the first collection found, wanted or not.
    pub found: Option<Rc<[Rc<str>]>>,
    /// The repeats that have not begun.
    samples_left: Range<usize>,
    /// The first is the current one.
    passes: VecDeque<Pass>,
    /// How many slots are on it.
    pub holders: usize,
    /// It has been finished before, and was taken up again.
    reopened: bool,
}

impl Unit {
    /// libtest runs tests in the order of its listing, so they must be asked for in that order.
    pub(super) fn in_listed_order(&self, tests: HashSet<Name>) -> VecDeque<Name> {
        match &self.found {
            Some(found) => found
                .iter()
                .cloned()
                .map(Some)
                .filter(|name| tests.contains(name))
                .collect(),
            None => tests.into_iter().collect(),
        }
    }
}

pub(super) struct Queue<'a> {
    lane: &'a Lane,
    repeat: usize,
    pub units: Vec<Unit>,
    /// Units that nobody holds, whose current pass does not or does need solitude.
    pub ready: VecDeque<usize>,
    pub solitary: VecDeque<usize>,
    pub held: BTreeSet<usize>,
}

impl<'a> Queue<'a> {
    pub(super) fn new(
        lane: &'a Lane,
        picks: Vec<Pick>,
        repeat: usize,
        has_tests: impl Fn(&str) -> bool,
    ) -> Self {
        let unit = |Pick { unit, tests, .. }| Unit {
            has_tests: has_tests(&unit),
            name: unit.into(),
            wanted: tests,
            found: None,
            samples_left: 1..repeat,
            passes: VecDeque::new(),
            holders: 0,
            reopened: false,
        };
        let units = picks.into_iter().map(unit).collect();
        let mut queue = Self {
            lane,
            repeat,
            units,
            ready: VecDeque::new(),
            solitary: VecDeque::new(),
            held: BTreeSet::new(),
        };
        for index in 0..queue.units.len() {
            queue.begin_sample(index, 0);
            queue.line_for(index).push_back(index);
        }
        queue
    }

    pub(super) fn is_finished(&self) -> bool {
        self.ready.is_empty() && self.solitary.is_empty() && self.held.is_empty()
    }

    /// Whether every test has been handed out or has a result.
    pub(super) fn is_nearly_finished(&self) -> bool {
        let is_spent = |pass: &Pass| pass.tests.is_empty() && !pass.uncollected;
        self.ready.is_empty()
            && self.solitary.is_empty()
            && self
                .held
                .iter()
                .all(|&index| self.units[index].passes.iter().all(is_spent))
    }

    /// The current pass. Only a finished unit has none.
    pub(super) fn pass(&mut self, index: usize) -> &mut Pass {
        &mut self.units[index].passes[0]
    }

    fn line_for(&mut self, index: usize) -> &mut VecDeque<usize> {
        if self.pass(index).company == Neighbours::Any {
            &mut self.ready
        } else {
            &mut self.solitary
        }
    }

    fn begin_sample(&mut self, index: usize, sample: usize) {
        let unit = &mut self.units[index];
        let company = if self.lane.rules(&unit.name, None).alone {
            Neighbours::Alone
        } else {
            Neighbours::Any
        };
        let tests = if unit.has_tests {
            VecDeque::new()
        } else {
            [None].into()
        };
        unit.passes = [Pass {
            uncollected: unit.has_tests,
            ..Pass::new(sample, company, tests)
        }]
        .into();
        if let Some(found) = unit.found.clone() {
            self.collected(index, found);
        }
    }

    /// Fills the current pass with the wanted tests, and sets aside those that must run alone.
    pub(super) fn collected(&mut self, index: usize, found: Rc<[Rc<str>]>) {
        let unit = &mut self.units[index];
        let shares = unit.passes[0].company != Neighbours::Alone;
        let wanted = found
            .iter()
            .filter(|name| unit.wanted.includes(name))
            .map(|name| Some(name.clone()));
        let (alone, others): (VecDeque<_>, _) =
            wanted.partition(|name| shares && self.lane.rules(&unit.name, name.as_deref()).alone);
        unit.passes[0].tests = others;
        unit.passes[0].uncollected = false;
        unit.found = Some(found);
        unit.passes
            .push_back(Pass::new(unit.passes[0].sample, Neighbours::Alone, alone));
    }

    pub(super) fn retry(&mut self, index: usize, test: Name, company: Neighbours, retry: Retry) {
        let passes = &mut self.units[index].passes;
        let position = passes
            .iter()
            .rposition(|pass| pass.company <= company)
            .map_or(1, |last| last + 1);
        passes.insert(
            position,
            Pass {
                retry: Some(retry),
                ..Pass::new(passes[0].sample, company, [test])
            },
        );
    }

    /// Gives a unit that no slot holds another pass, also if it was finished.
    pub(super) fn reopen(&mut self, index: usize, pass: Pass) {
        let unit = &mut self.units[index];
        unit.reopened = true;
        unit.passes.push_back(pass);
        if unit.passes.len() == 1 {
            self.line_for(index).push_back(index);
        }
    }

    /// Starts a finished unit afresh from `sample` on, if it seemed to have no tests.
    pub(super) fn collect_again(&mut self, index: usize, sample: usize) {
        let unit = &mut self.units[index];
        if !unit.passes.is_empty() || unit.found.as_ref().is_some_and(|found| !found.is_empty()) {
            return;
        }
        unit.reopened = true;
        unit.found = None;
        unit.samples_left = sample + 1..self.repeat;
        self.begin_sample(index, sample);
        self.line_for(index).push_back(index);
    }

    /// The held unit with the most tests that another slot could take.
    pub(super) fn longest_shareable(&self) -> Option<usize> {
        let passes = self
            .held
            .iter()
            .map(|&index| (index, &self.units[index].passes[0]));
        let shareable = passes.filter(|(_, pass)| {
            pass.company == Neighbours::Any && !pass.unshared && !pass.tests.is_empty()
        });
        shareable
            .max_by_key(|(_, pass)| pass.tests.len())
            .map(|(index, _)| index)
    }

    pub(super) fn hold(&mut self, index: usize) {
        self.units[index].holders += 1;
        self.held.insert(index);
    }

    /// When the current pass will have used up `limit`. Its clock starts with the first call.
    pub(super) fn deadline(&mut self, index: usize, limit: Duration) -> Instant {
        let pass = self.pass(index);
        *pass.since.get_or_insert_with(Instant::now) + limit.saturating_sub(pass.spent)
    }

    /// Leaves `waited` out of the time that the current pass has used.
    pub(super) fn put_off_deadline(&mut self, index: usize, waited: Duration) {
        let is_sole_holder = self.units[index].holders == 1;
        if let Some(since) = self.pass(index).since.as_mut().filter(|_| is_sole_holder) {
            *since += waited;
        }
    }

    /// Takes back the tests that a slot did not finish, and says whether the unit is now done for
    /// the first time.
    pub(super) fn release(&mut self, index: usize, unfinished: Vec<Name>) -> bool {
        let unit = &mut self.units[index];
        if self.lane.split_files && !unfinished.is_empty() {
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
        self.held.remove(&index);
        let pass = &mut unit.passes[0];
        pass.spent += pass
            .since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
        // What was interrupted goes on at once; a new sample waits for the other units' turn.
        let mut resumes = true;
        loop {
            let unit = &mut self.units[index];
            while unit
                .passes
                .pop_front_if(|pass| pass.tests.is_empty() && !pass.uncollected)
                .is_some()
            {}
            if !unit.passes.is_empty() {
                let line = self.line_for(index);
                if resumes {
                    line.push_front(index)
                } else {
                    line.push_back(index)
                }
                return false;
            }
            let Some(sample) = unit.samples_left.next() else {
                unit.passes = VecDeque::new();
                return !unit.reopened;
            };
            resumes = false;
            self.begin_sample(index, sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_that_two_slots_hand_back_keep_the_order_of_the_listing() {
        let mut lane = Lane::bare(".".as_ref());
        lane.split_files = true;
        let mut queue = Queue::new(&lane, vec![Pick::whole("a.rs".into())], 1, |_| true);
        queue.collected(0, ["a", "b", "c"].map(Rc::from).into());
        let claims = [(); 2].map(|()| {
            queue.hold(0);
            Vec::from_iter(queue.pass(0).tests.pop_front())
        });
        claims
            .into_iter()
            .for_each(|claimed| assert!(!queue.release(0, claimed)));
        assert_eq!(
            queue.pass(0).tests,
            ["a", "b", "c"].map(|name| Some(Rc::from(name)))
        );
    }
}
