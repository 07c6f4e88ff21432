//! Says which of the tests that a line's harnesses list are this run's.

use std::collections::{HashMap, HashSet};

use camino::Utf8Path;
use shardwatch_reports::record::{Record, test_id};
use shardwatch_reports::text;
use shardwatch_runners::{Collect, LineKind, ListedUnit, Listing, Scope, TestName, UnitId};

use crate::follow::settings::{Narrowing, WHOLE_LINE};
use crate::lane::config::Lane;
use crate::lane::selection::{Pick, Tests};
use crate::outbox::Outbox;
use crate::plan::{Part, Plan};
use crate::protocol::Effect;

pub(in crate::follow) struct Wanted<'a> {
    lane: &'a Lane,
    /// A pick's unit may be a folder.
    picks: Vec<Pick>,
    positions: HashMap<UnitId, usize>,
    narrowing: &'a Narrowing,
    /// The tests that an earlier run has settled, until a harness has left them out. A script may
    /// have stopped before a later harness that has tests of the same names.
    settled: HashSet<String>,
    /// By pick: the tests that have been listed in it, once anything has turned up there.
    found: HashMap<usize, Vec<TestName>>,
    /// One for each listing that has been cut into shards. All shards must have the same.
    digests: Vec<String>,
}

/// By unit: the names of this run's tests. `None` is that of a unit that is one test.
pub(in crate::follow) type WantedTests = HashMap<UnitId, HashSet<Option<TestName>>>;

/// What was asked for, and has not turned up.
pub(in crate::follow) struct Missing<'a> {
    pub pick: &'a Pick,
    /// `None` if not even the unit has.
    pub listed: Option<&'a [TestName]>,
}

/// How one listing is split, which of those shards is ours, and that one's units.
struct Split {
    plan: Plan,
    number: usize,
    own_units: HashSet<String>,
}

impl<'a> Wanted<'a> {
    pub(in crate::follow) fn new(
        lane: &'a Lane,
        picks: Vec<Pick>,
        narrowing: &'a Narrowing,
    ) -> Self {
        Self {
            lane,
            positions: picks
                .iter()
                .map(|pick| pick.unit.clone())
                .zip(0..)
                .collect(),
            picks,
            narrowing,
            settled: narrowing.settled.clone(),
            found: HashMap::new(),
            digests: Vec::new(),
        }
    }

    fn is_whole_line(&self) -> bool {
        self.positions.contains_key(WHOLE_LINE)
    }

    /// Whether a line that turns out to be one test would have run more than was asked for.
    pub(in crate::follow) fn needs_a_harness(&self) -> bool {
        !self.is_whole_line() || self.narrowing.cut.is_some()
    }

    /// Whether the run would be of no use if a harness ran its other tests too.
    pub(in crate::follow) fn must_leave_tests_out(&self, scope: Scope) -> bool {
        self.narrowing.cut.is_some() || (scope == Scope::Trial && !self.is_whole_line())
    }

    /// What belongs to no shard in particular belongs to the first.
    pub(in crate::follow) fn is_first_shard(&self) -> bool {
        self.narrowing
            .cut
            .as_ref()
            .is_none_or(|cut| cut.shard.number == 1)
    }

    /// The only files to import. A line imports all that it would without us, since its hooks may
    /// want to see every test. But an import may be what a bisection seeks.
    pub(in crate::follow) fn only_units(
        &self,
        scope: Scope,
        lane_units: &[UnitId],
    ) -> Option<Vec<UnitId>> {
        let picked = || self.picks.iter().map(|pick| pick.unit.clone()).collect();
        match scope {
            _ if self.is_whole_line() => None,
            Scope::Trial => Some(picked()),
            _ if self.lane.suite.line.is_some() => None,
            Scope::Shard if self.lane.suite.collect != Collect::File => Some(lane_units.to_vec()),
            _ => Some(picked()),
        }
    }

    /// The picks of the unit, and of the folders that it is in.
    fn picks_around(&self, unit: &UnitId) -> Vec<usize> {
        let places = unit.path().ancestors().map(Utf8Path::as_str);
        let places = places.chain([".", WHOLE_LINE]);
        places
            .filter_map(|place| self.positions.get(place).copied())
            .collect()
    }

    /// Takes note of a unit that has a result of its own, and says whether it was asked for.
    pub(in crate::follow) fn take_unit(&mut self, unit: &UnitId) -> bool {
        let picks = self.picks_around(unit);
        for pick in &picks {
            self.found.entry(*pick).or_default();
        }
        !picks.is_empty()
    }

    /// Returns this run's tests in each listed unit that is this run's.
    pub(in crate::follow) fn take_listing(
        &mut self,
        listing: &Listing,
        outbox: &mut Outbox,
    ) -> WantedTests {
        let split = self.cut(listing, outbox);
        self.choose(listing, split, outbox)
    }

    /// As `take_listing`, for tests that are running already, and so belong to this shard.
    pub(in crate::follow) fn take_unlisted(
        &mut self,
        listing: &Listing,
        outbox: &mut Outbox,
    ) -> WantedTests {
        self.choose(listing, None, outbox)
    }

    fn choose(
        &mut self,
        listing: &Listing,
        split: Option<Split>,
        outbox: &mut Outbox,
    ) -> WantedTests {
        let mut wanted = HashMap::new();
        for listed in &listing.units {
            let picks = self.picks_around(&listed.unit);
            for pick in &picks {
                let found = self.found.entry(*pick).or_default();
                if self.picks[*pick].tests != Tests::All {
                    found.extend(listed.tests.iter().cloned());
                }
            }
            let mut part = picks
                .first()
                .and_then(|pick| self.picks[*pick].part.as_deref().cloned());
            if let Some(split) = &split {
                if !split.own_units.contains(&*listed.unit) {
                    continue;
                }
                part = split.plan.part(&listed.unit, split.number);
            }
            if picks.is_empty() {
                continue;
            }
            if !listed.tests.is_empty() {
                let tests = self.tests_in(listed, &picks, part, outbox);
                wanted.insert(listed.unit.clone(), tests.into_iter().map(Some).collect());
            } else if part.is_some_and(|part| !part.is_first()) {
                outbox.record(Part::empty_record(&listed.unit));
            } else if !self.settled.remove(&*listed.unit) {
                wanted.insert(listed.unit.clone(), HashSet::from([None]));
            }
        }
        wanted
    }

    fn tests_in(
        &mut self,
        listed: &ListedUnit,
        picks: &[usize],
        part: Option<Part>,
        outbox: &mut Outbox,
    ) -> HashSet<TestName> {
        let ListedUnit {
            unit,
            tests,
            traits,
            ..
        } = listed;
        let mut asked_for = Vec::new();
        for name in tests {
            let mut own_picks = picks.iter().map(|pick| &self.picks[*pick]);
            if !own_picks.any(|pick| pick.tests.includes(name)) {
                continue;
            }
            let was_settled =
                !self.settled.is_empty() && self.settled.remove(&test_id(unit, Some(name)));
            if !was_settled {
                asked_for.push(name);
            }
        }
        let asked_for = asked_for.into_iter();
        let Some(part) = part else {
            return asked_for.cloned().collect();
        };
        outbox.record(Part::record(unit, asked_for.clone(), tests, traits));
        let own = part.tests(tests, traits);
        asked_for
            .filter(|name| own.contains(*name))
            .cloned()
            .collect()
    }

    /// Splits the listed units among the shards.
    fn cut(&mut self, listing: &Listing, outbox: &mut Outbox) -> Option<Split> {
        let Some(cut) = &self.narrowing.cut else {
            self.digests.extend(
                listing
                    .dropped
                    .clone()
                    .filter(|_| self.lane.suite.collect != Collect::File),
            );
            return None;
        };
        let mut units: Vec<_> = listing
            .units
            .iter()
            .map(|listed| listed.unit.clone())
            .collect();
        units.sort();
        let count = cut.shard.count;
        let plan = self.lane.plan(&units, count, &cut.timings);
        let fingerprint = plan.fingerprint("");
        // A script may start a harness for each file, and each would fall to the first shard.
        let is_script = self.lane.line_kind() == LineKind::Script;
        let turn = if is_script {
            usize::from_str_radix(&fingerprint[..7], 16).unwrap_or(0) % count
        } else {
            0
        };
        let number = (cut.shard.number - 1 + turn) % count + 1;
        let own_units = plan.shards[number - 1]
            .iter()
            .map(ToString::to_string)
            .collect();
        let mut shards = plan.shards.clone();
        shards.rotate_left(turn);
        outbox.push(Effect::Planned(shards));
        if !units.is_empty() {
            let dropped = listing.dropped.as_deref().unwrap_or_default();
            self.digests.push(format!("{fingerprint} {dropped}"));
        }
        Some(Split {
            plan,
            number,
            own_units,
        })
    }

    /// For `merge`, which compares it between shards.
    pub(in crate::follow) fn digest(&mut self) -> Option<Record> {
        self.digests.sort();
        self.digests.dedup();
        let has_any = self.narrowing.cut.is_some() || !self.digests.is_empty();
        has_any.then(|| Record::Deselected {
            digest: text::short_hash(&self.digests.join("\n")),
        })
    }

    pub(in crate::follow) fn missing(&self) -> impl Iterator<Item = Missing<'_>> {
        let picks = self.picks.iter().enumerate();
        picks
            .filter(|(_, pick)| &*pick.unit != WHOLE_LINE)
            .map(|(position, pick)| Missing {
                pick,
                listed: self.found.get(&position).map(Vec::as_slice),
            })
    }
}
