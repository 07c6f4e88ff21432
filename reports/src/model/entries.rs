//! Gives each test of a run exactly one outcome. Whatever has no result is `not-run`.
//!
//! An entry is small, so that counting a million is quick. `rows` adds what reports show.

use either::Either;
use indexmap::IndexMap;

use super::attempts::TestState;
use super::unit::UnitState;
use crate::stored::record::is_session;
use crate::{Counts, Name, Outcome, Run};

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub outcome: Outcome,
    /// The shard's position in the run.
    pub shard: usize,
    pub about: About<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum About<'a> {
    /// A test or, with no `name`, the unit itself.
    Test {
        /// The unit's position in the run.
        unit: usize,
        part: &'a UnitState,
        name: Option<&'a Name>,
        test: &'a TestState,
        /// Otherwise it is about what lies outside the unit's tests.
        is_test: bool,
    },
    /// The tests of a divided unit that none of its parts has.
    Unaccounted { unit: usize },
    /// A shard that did not reach its end and has no test to show it. Nobody saw its workers exit.
    UnfinishedShard,
    /// The shards after this one, which a merged journal should have.
    LaterShards,
}

impl Entry<'_> {
    pub(crate) fn is_test(&self) -> bool {
        matches!(self.about, About::Test { is_test: true, .. })
    }

    fn not_run(shard: usize, about: About<'_>) -> Entry<'_> {
        Entry {
            outcome: Outcome::NotRun,
            shard,
            about,
        }
    }
}

impl Run {
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.entries().for_each(|entry| counts.add(entry.outcome));
        counts
    }

    /// Those of one unit come together.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.unit_entries().chain(self.shard_entries())
    }

    fn unit_entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.units
            .values()
            .enumerate()
            .flat_map(move |(position, unit)| {
                let tests = unit.parts().flat_map(move |part| {
                    let tests = part.tests();
                    tests.map(move |(name, test)| self.entry(position, part, Some(name), test))
                });
                let may_overlap = unit.parts().nth(1).is_some() && !unit.is_whole();
                let tests = if may_overlap {
                    Either::Left(gravest_of_each(tests))
                } else {
                    Either::Right(tests)
                };
                tests.chain(self.bare_entry(position))
            })
    }

    fn entry<'a>(
        &self,
        unit: usize,
        part: &'a UnitState,
        name: Option<&'a Name>,
        test: &'a TestState,
    ) -> Entry<'a> {
        let is_test = name.is_some() || !(part.collected || is_session(self.unit_name(unit)));
        let wanted = if is_test {
            self.shards[part.shard()].start.repeat.max(1)
        } else {
            1
        };
        let has_all_samples = test.samples.all().len() >= wanted;
        let gravest = test.samples.gravest();
        let standing = gravest.filter(|outcome| has_all_samples || !outcome.allows_green());
        Entry {
            outcome: standing.unwrap_or(Outcome::NotRun),
            shard: part.shard(),
            about: About::Test {
                unit,
                part,
                name,
                test,
                is_test,
            },
        }
    }

    /// The result of the unit itself, if it has one. Of its parts' results, the gravest counts.
    fn bare_entry(&self, position: usize) -> Option<Entry<'_>> {
        let unit = &self.units[position];
        let gravest = unit
            .parts()
            .filter_map(|part| {
                let entry = self.entry(position, part, None, &part.bare);
                (entry.is_test() || !part.bare.samples.all().is_empty()).then_some(entry)
            })
            .max_by_key(|entry| entry.outcome.gravity());
        let is_explained = gravest.is_some_and(|entry| !entry.outcome.allows_green());
        if is_explained || unit.is_whole() || !self.is_whole_lane() {
            return gravest;
        }
        let about = About::Unaccounted { unit: position };
        Some(Entry::not_run(unit.shard(), about))
    }

    fn shard_entries(&self) -> Vec<Entry<'_>> {
        let shards = self.shards.iter();
        let mut needs_entry: Vec<_> = shards.map(|shard| !shard.reached_its_end()).collect();
        let mut needed = needs_entry.iter().filter(|needs| **needs).count();
        let mut unit_entries = self.unit_entries();
        while needed > 0
            && let Some(entry) = unit_entries.next()
        {
            let stopped_for_it = entry.outcome.is_red() && self.shards[entry.shard].ended;
            let explains_it = entry.outcome == Outcome::NotRun || stopped_for_it;
            if explains_it && std::mem::take(&mut needs_entry[entry.shard]) {
                needed -= 1;
            }
        }
        let mut entries: Vec<_> = (0..self.shards.len())
            .filter(|shard| needs_entry[*shard])
            .map(|shard| Entry::not_run(shard, About::UnfinishedShard))
            .collect();
        if let Some(last) = self.shards.last()
            && last.start.merged
            && self.shards.len() < last.start.shards
        {
            entries.push(Entry::not_run(self.shards.len() - 1, About::LaterShards));
        }
        entries
    }

    pub(crate) fn unit_name(&self, position: usize) -> &str {
        let (name, _) = self.units.get_index(position).expect("a unit's position");
        name
    }
}

/// One entry for each test, where several parts may have run it.
fn gravest_of_each<'a>(
    entries: impl Iterator<Item = Entry<'a>>,
) -> impl Iterator<Item = Entry<'a>> {
    let mut by_name: IndexMap<Option<&Name>, Entry<'a>> = IndexMap::new();
    for entry in entries {
        if let About::Test { name, .. } = entry.about {
            let kept = by_name.entry(name).or_insert(entry);
            if entry.outcome.gravity() > kept.outcome.gravity() {
                *kept = entry;
            }
        }
    }
    by_name.into_values()
}
