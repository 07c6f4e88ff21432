//! Proves that the parts of a unit which was divided among shards hold each of its tests once.
//!
//! Each part states a tally of the whole unit's tests, and names its own. The parts' own tests add
//! up to that tally only if none is left out and none is there twice.

use anyhow::{Result, bail};

use super::unit::UnitState;
use crate::stored::tally::{Division, Tally};
use crate::{Outcome, Run, text};

impl UnitState {
    /// Whether its parts together are all of the unit.
    pub(crate) fn is_whole(&self) -> bool {
        let divisions = self.parts().filter_map(Self::division);
        let mut with_lists = divisions.clone().filter(|part| part.listed.is_some());
        let Some(first) = with_lists.next() else {
            return self.division().is_none();
        };
        let agrees = |other: &Division| {
            other.listed == first.listed && first.function_reordered_in(other).is_none()
        };
        let own = divisions.map(|division| division.own);
        with_lists.all(agrees) && Some(own.fold(Tally::default(), Tally::plus)) == first.listed
    }

    /// Whether it is red outside its tests, as after a failed import.
    pub(crate) fn has_own_trouble(&self) -> bool {
        self.bare.samples.outcomes().any(Outcome::is_red)
    }
}

impl Run {
    /// Fails if two parts of some unit saw different tests in it. A part that could not load the
    /// unit has a red result to explain its list.
    pub(crate) fn check_that_parts_agree(&self) -> Result<()> {
        for (name, unit) in &self.units {
            let sound_parts = unit.parts().filter(|part| !part.has_own_trouble());
            let mut lists = sound_parts.filter_map(|part| {
                let division = part.division()?;
                Some((&self.shards[part.shard()], division, division.listed?))
            });
            let Some((first_shard, first, first_list)) = lists.next() else {
                continue;
            };
            let name = text::one_line(name);
            for (other_shard, other, other_list) in lists {
                let both = format!("shards {} and {}", first_shard.label(), other_shard.label());
                if other_list != first_list {
                    bail!(
                        "{both} saw different tests in {name} ({}), so their parts of it do not \
                         add up. With split-shards, every machine must list the same test names",
                        difference(first_list, other_list),
                    );
                }
                if let Some(function) = first.function_reordered_in(other) {
                    bail!(
                        "{both} had the parameters of {name}::{} in different orders, so some \
                         ran twice and some never. Sort them, or give them ids of their own",
                        text::one_line(function),
                    );
                }
            }
        }
        Ok(())
    }
}

fn difference(first: Tally, other: Tally) -> String {
    if first.count == other.count {
        format!("each found {}, but under other names", first.count)
    } else {
        format!("one found {}, the other {}", first.count, other.count)
    }
}
