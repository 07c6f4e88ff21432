//! What is known of one unit in one shard.

use indexmap::IndexMap;

use super::attempts::TestState;
use crate::Name;
use crate::stored::tally::{Division, Tally};

#[derive(Debug, Default)]
pub(crate) struct UnitState {
    shard: u32,
    pub collected: bool,
    /// A rerun lists only some of its tests, so the first list stands.
    pub was_listed_before_rerun: bool,
    /// The unit's own result: a command's, or trouble outside any test.
    pub bare: TestState,
    pub seconds: f64,
    details: Option<Box<Details>>,
}

/// What a unit that is one test seldom has, kept apart so that a million of those stay small.
#[derive(Debug, Default)]
pub(crate) struct Details {
    pub module: Option<String>,
    pub tests: IndexMap<Name, TestState>,
    pub gave_up: Option<String>,
    device_bytes: Option<u64>,
    /// Present once the shard has said that it runs only a part of the unit.
    pub division: Option<Division>,
    /// The same unit in later shards.
    pub later_parts: Vec<UnitState>,
}

impl UnitState {
    pub(crate) fn in_shard(shard: usize) -> Self {
        Self {
            shard: shard as u32,
            ..Self::default()
        }
    }

    /// The shard's position in the run.
    pub(crate) fn shard(&self) -> usize {
        self.shard as usize
    }

    pub(crate) fn details(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    /// Takes in the tests that it is to run. They replace those of this run that have not begun.
    pub(crate) fn collect(&mut self, tests: Vec<Name>, module: Option<String>) {
        self.collected = true;
        let is_first_list = !self.was_listed_before_rerun;
        let details = self.details();
        details.module = module;
        if is_first_list {
            if let Some(division) = &mut details.division {
                division.own = Tally::of(&tests);
            }
            details.tests.retain(|_, test| test.has_begun());
        }
        let new_tests = tests.len().saturating_sub(details.tests.len());
        details.tests.reserve_exact(new_tests);
        for name in tests {
            details.tests.entry(name).or_default().plan_again();
        }
    }

    /// Marks all that it has so far as coming from before a rerun.
    pub(crate) fn carry_over(&mut self) {
        self.was_listed_before_rerun |= self.collected;
        self.bare.carry_over();
        if let Some(details) = &mut self.details {
            details.gave_up = None;
            details.tests.values_mut().for_each(TestState::carry_over);
        }
    }

    /// Takes in what one slot has spent on it.
    pub(crate) fn add_work(&mut self, seconds: f64, device_bytes: Option<u64>) {
        self.seconds += seconds;
        if device_bytes.is_some() {
            let details = self.details();
            details.device_bytes = details.device_bytes.max(device_bytes);
        }
    }

    /// The most device memory that any part of it was seen to need.
    pub(crate) fn device_bytes(&self) -> Option<u64> {
        let of_part = |part: &Self| part.details.as_ref()?.device_bytes;
        self.parts().filter_map(of_part).max()
    }

    pub(crate) fn module(&self) -> Option<&str> {
        self.details.as_ref()?.module.as_deref()
    }

    pub(crate) fn why_given_up(&self) -> Option<&str> {
        self.details.as_ref()?.gave_up.as_deref()
    }

    pub(crate) fn division(&self) -> Option<&Division> {
        self.details.as_ref()?.division.as_ref()
    }

    pub(crate) fn tests(&self) -> impl Iterator<Item = (&Name, &TestState)> {
        let tests = self.details.as_ref().map(|details| details.tests.iter());
        tests.unwrap_or_default()
    }

    /// A test or, with no `name`, the unit's own result.
    pub(crate) fn test(&mut self, name: Option<Name>) -> &mut TestState {
        match name {
            Some(name) => self.details().tests.entry(name).or_default(),
            None => &mut self.bare,
        }
    }

    /// The unit in each shard that has it, beginning with this one.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> + Clone {
        let later = match &self.details {
            Some(details) => &details.later_parts[..],
            None => &[],
        };
        std::iter::once(self).chain(later)
    }

    /// The part that new records are about.
    pub(crate) fn last_part(&mut self) -> &mut Self {
        if self.parts().nth(1).is_none() {
            return self;
        }
        let last = self.details().later_parts.last_mut();
        last.expect("it has a second part")
    }

    /// Its part in the latest `shard`, which is made if it has none there.
    pub(crate) fn part_in(&mut self, shard: usize) -> &mut Self {
        if self.last_part().shard() != shard {
            self.details().later_parts.push(Self::in_shard(shard));
        }
        self.last_part()
    }

    /// Whether each of its tests has so many results.
    pub(crate) fn is_finished(&self, repeat: usize) -> bool {
        if self.collected {
            self.tests().all(|(_, test)| test.is_finished(repeat))
        } else {
            self.bare.is_finished(repeat)
        }
    }
}
