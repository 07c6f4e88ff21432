//! Finds whether a test's trouble follows one machine, one device or one model of device.

use std::collections::BTreeMap;

use serde::Serialize;

use super::reading::ShardRun;
use super::streaks::CHANCE;

/// The least share of a test's trouble that one place must have.
const LEAST_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum PlaceKind {
    Machine,
    Device,
    Model,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Place {
    pub kind: PlaceKind,
    pub name: String,
    pub here: Tally,
    pub elsewhere: Tally,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) struct Tally {
    pub runs: usize,
    pub red: usize,
}

/// A test's first attempt in one run. A retry would count the same trouble again.
pub(super) struct Visit<'a> {
    pub shard_run: &'a ShardRun,
    pub device: &'a str,
    pub is_red: bool,
}

impl Visit<'_> {
    fn name(&self, kind: PlaceKind) -> Option<String> {
        let machine = &self.shard_run.machine;
        let mut devices = self.shard_run.devices.iter();
        match kind {
            PlaceKind::Machine => (!machine.is_empty()).then(|| machine.clone()),
            PlaceKind::Device => {
                (!self.device.is_empty()).then(|| format!("{} of {machine}", self.device))
            }
            PlaceKind::Model => devices
                .find(|device| device.id == self.device)
                .map(|device| device.name.clone()),
        }
    }
}

impl Place {
    /// The place that chance explains least, if it does not explain them all.
    pub(super) fn followed_by(visits: &[Visit<'_>]) -> Option<Self> {
        let kinds = [PlaceKind::Machine, PlaceKind::Device, PlaceKind::Model];
        let suspects = kinds.into_iter().filter_map(|kind| {
            let names = visits.iter().map(|visit| (visit.name(kind), visit.is_red));
            suspect(
                kind,
                names.filter_map(|(name, is_red)| Some((name?, is_red))),
            )
        });
        let (place, _) = suspects.min_by(|(_, one), (_, other)| one.total_cmp(other))?;
        Some(place)
    }

    pub(super) fn in_words(&self) -> String {
        let Self {
            here, elsewhere, ..
        } = self;
        let place = match self.kind {
            PlaceKind::Machine => format!("machine {}", self.name),
            PlaceKind::Device => format!("device {}", self.name),
            PlaceKind::Model => self.name.clone(),
        };
        format!(
            "follows {place}: red in {} of {} there, and {} of {} elsewhere",
            here.red, here.runs, elsewhere.red, elsewhere.runs
        )
    }
}

/// The place with the most trouble, and how likely it is that chance would single one out so.
fn suspect(kind: PlaceKind, visits: impl Iterator<Item = (String, bool)>) -> Option<(Place, f64)> {
    let mut tallies: BTreeMap<String, Tally> = BTreeMap::new();
    let mut all = Tally::default();
    for (name, is_red) in visits {
        for tally in [tallies.entry(name).or_default(), &mut all] {
            tally.runs += 1;
            tally.red += usize::from(is_red);
        }
    }
    let places = tallies.len();
    let (name, here) = tallies.into_iter().max_by_key(|(_, tally)| tally.red)?;
    let chance = chance_of_so_many(here, all) * places as f64;
    let place = Place {
        kind,
        name,
        here,
        elsewhere: Tally {
            runs: all.runs - here.runs,
            red: all.red - here.red,
        },
    };
    (here.red as f64 >= LEAST_SHARE * all.red as f64 && chance < CHANCE).then_some((place, chance))
}

/// Fisher's exact test: the chance that at least so many of all red runs fall here.
fn chance_of_so_many(here: Tally, all: Tally) -> f64 {
    let mut log_factorials = vec![0.0];
    for number in 1..=all.runs {
        log_factorials.push(log_factorials[number - 1] + (number as f64).ln());
    }
    let log_ways = |of: usize, chosen: usize| {
        log_factorials[of] - log_factorials[chosen] - log_factorials[of - chosen]
    };
    let chance_of = |red: usize| {
        let ways = log_ways(here.runs, red) + log_ways(all.runs - here.runs, all.red - red);
        (ways - log_ways(all.runs, all.red)).exp()
    };
    (here.red..=all.red.min(here.runs)).map(chance_of).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_chance_does_not_explain() {
        // A letter for each run names its place, and is a capital if the run was red.
        for (runs, followed) in [
            ("AbAbAbAbAb", Some("a")),
            ("AbabAbabab", None),
            ("AAAAaaaaaa", None),
            ("ABABababab", None),
            ("AbcdAbcdAbcdabcd", Some("a")),
            ("Abcdefghij", None),
            ("", None),
        ] {
            let visits = runs
                .chars()
                .map(|run| (run.to_lowercase().to_string(), run.is_uppercase()));
            let found = suspect(PlaceKind::Machine, visits).map(|(place, _)| place.name);
            assert_eq!(found.as_deref(), followed, "{runs}");
        }
    }
}
