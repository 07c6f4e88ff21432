//! Proves that the parts of a unit which was divided among shards hold each of its tests once.
//!
//! Each part states a tally of the whole unit's tests, and names its own. The parts' own tests add
//! up to that tally only if none is left out and none is there twice.

use anyhow::{Result, bail};

use crate::tally::Tally;
use crate::unit::UnitState;
use crate::{Run, text};

impl UnitState {
    /// Whether its parts together are all of the unit.
    pub(crate) fn is_whole(&self) -> bool {
        let divisions = self.parts().filter_map(Self::division);
        let mut lists = divisions.clone().filter_map(|division| division.listed);
        let Some(first_list) = lists.next() else {
            return self.division().is_none();
        };
        let own = divisions.map(|division| division.own);
        lists.all(|list| list == first_list)
            && own.fold(Tally::default(), Tally::plus) == first_list
    }
}

impl Run {
    /// Fails if two parts of some unit saw different tests in it.
    pub(crate) fn check_that_parts_agree(&self) -> Result<()> {
        for (name, unit) in &self.units {
            let mut lists = unit
                .parts()
                .filter_map(|part| Some((part.shard(), part.division()?.listed?)));
            let Some((first_shard, first)) = lists.next() else {
                continue;
            };
            let Some((other_shard, other)) = lists.find(|(_, list)| *list != first) else {
                continue;
            };
            let difference = if first.count == other.count {
                format!("each found {}, but under other names", first.count)
            } else {
                format!("one found {}, the other {}", first.count, other.count)
            };
            bail!(
                "shards {} and {} saw different tests in {} ({difference}), so their parts of it \
                 do not add up. With split-shards, every machine must list the same test names",
                self.shards[first_shard].label(),
                self.shards[other_shard].label(),
                text::one_line(name),
            );
        }
        Ok(())
    }
}
