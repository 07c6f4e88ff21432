//! What is left to run of each unit, and which unit is next.
//!
//! A unit runs as a series of passes: its tests, then each retry, then whatever needs solitude. Only one pass of a
//! unit runs at a time, so a file's tests never meet each other unless `split-files` shares a pass out.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::config::Lane;
use crate::runners::Name;
use crate::selection::{Pick, Tests};

/// Who may run at the same time.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) enum Company {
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
    pub company: Company,
    /// A retry gets a process of its own.
    pub retry: Option<Retry>,
    /// Wall time so far, and since when it has been running.
    spent: Duration,
    since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub(super) struct Retry {
    /// How many of the test's `retries` it has used. One that its device or its neighbours caused is free.
    pub used: usize,
    pub after_red: bool,
}

pub(super) struct Unit {
    pub name: Rc<str>,
    pub wanted: Tests,
    has_tests: bool,
    /// Every test that the first collection found, wanted or not.
    pub found: Option<Rc<[Rc<str>]>>,
    pub sample: usize,
    /// The first is the current one.
    passes: VecDeque<Pass>,
    holders: usize,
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
    pub(super) fn new(lane: &'a Lane, picks: Vec<Pick>, repeat: usize, has_tests: impl Fn(&str) -> bool) -> Self {
        let unit = |Pick { unit, tests }| Unit {
            has_tests: has_tests(&unit),
            name: unit.into(),
            wanted: tests,
            found: None,
            sample: 0,
            passes: VecDeque::new(),
            holders: 0,
        };
        let units = picks.into_iter().map(unit).collect();
        let mut queue =
            Self { lane, repeat, units, ready: VecDeque::new(), solitary: VecDeque::new(), held: BTreeSet::new() };
        for index in 0..queue.units.len() {
            queue.begin_sample(index);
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
            && self.held.iter().all(|&index| self.units[index].passes.iter().all(is_spent))
    }

    /// The current pass. Only a finished unit has none.
    pub(super) fn pass(&mut self, index: usize) -> &mut Pass {
        &mut self.units[index].passes[0]
    }

    fn line_for(&mut self, index: usize) -> &mut VecDeque<usize> {
        if self.pass(index).company == Company::Any { &mut self.ready } else { &mut self.solitary }
    }

    fn begin_sample(&mut self, index: usize) {
        let unit = &mut self.units[index];
        let company = if self.lane.rules(&unit.name, None).alone { Company::Alone } else { Company::Any };
        let tests = if unit.has_tests { VecDeque::new() } else { [None].into() };
        unit.passes = [Pass { tests, uncollected: unit.has_tests, company, ..Pass::default() }].into();
        if let Some(found) = unit.found.clone() {
            self.collected(index, found);
        }
    }

    /// Fills the current pass with the wanted tests, and sets aside those that must run alone.
    pub(super) fn collected(&mut self, index: usize, found: Rc<[Rc<str>]>) {
        let unit = &mut self.units[index];
        let shares = unit.passes[0].company != Company::Alone;
        let wanted = found.iter().filter(|name| unit.wanted.includes(name)).map(|name| Some(name.clone()));
        let (alone, others): (VecDeque<_>, _) =
            wanted.partition(|name| shares && self.lane.rules(&unit.name, name.as_deref()).alone);
        (unit.passes[0].tests, unit.passes[0].uncollected, unit.found) = (others, false, Some(found));
        unit.passes.push_back(Pass { tests: alone, company: Company::Alone, ..Pass::default() });
    }

    pub(super) fn retry(&mut self, index: usize, test: Name, company: Company, retry: Retry) {
        let passes = &mut self.units[index].passes;
        let position = passes.iter().rposition(|pass| pass.company <= company).map_or(1, |last| last + 1);
        passes.insert(position, Pass { tests: [test].into(), company, retry: Some(retry), ..Pass::default() });
    }

    /// The held unit with the most tests that another slot could take.
    pub(super) fn longest_shareable(&self) -> Option<usize> {
        let passes = self.held.iter().map(|&index| (index, &self.units[index].passes[0]));
        let shareable = passes.filter(|(_, pass)| pass.company == Company::Any && !pass.tests.is_empty());
        shareable.max_by_key(|(_, pass)| pass.tests.len()).map(|(index, _)| index)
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

    /// Takes back the tests that a slot did not finish, and says whether the unit is done.
    pub(super) fn release(&mut self, index: usize, unfinished: Vec<Name>) -> bool {
        let unit = &mut self.units[index];
        let (tests, is_mixed) = (&mut unit.passes[0].tests, self.lane.split_files && !unfinished.is_empty());
        unfinished.into_iter().rev().for_each(|test| tests.push_front(test));
        // Slots hand tests back in any order, and libtest runs them in that of its listing.
        if let Some(found) = unit.found.as_ref().filter(|_| is_mixed) {
            let waiting: HashSet<_> = tests.drain(..).flatten().collect();
            tests.extend(found.iter().filter(|name| waiting.contains(*name)).cloned().map(Some));
        }
        unit.holders -= 1;
        if unit.holders > 0 {
            return false;
        }
        self.held.remove(&index);
        let pass = &mut unit.passes[0];
        pass.spent += pass.since.take().map_or(Duration::ZERO, |since| since.elapsed());
        let sample = unit.sample;
        loop {
            let unit = &mut self.units[index];
            while unit.passes.pop_front_if(|pass| pass.tests.is_empty() && !pass.uncollected).is_some() {}
            if !unit.passes.is_empty() {
                // What was interrupted goes on at once; a new sample waits for the other units' turn.
                let resumes = unit.sample == sample;
                let line = self.line_for(index);
                if resumes {
                    line.push_front(index)
                } else {
                    line.push_back(index)
                }
                return false;
            } else if unit.sample + 1 == self.repeat {
                (unit.found, unit.passes) = (None, VecDeque::new());
                return true;
            }
            unit.sample += 1;
            self.begin_sample(index);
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
        claims.into_iter().for_each(|claimed| assert!(!queue.release(0, claimed)));
        assert_eq!(queue.pass(0).tests, ["a", "b", "c"].map(|name| Some(Rc::from(name))));
    }
}
