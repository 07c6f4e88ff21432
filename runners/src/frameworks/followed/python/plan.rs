//! Numbers a harness's tests, and finds them again in each further process.

use std::collections::HashMap;

use shardwatch_reports::text::Secrets;

use super::messages::CollectedUnit;
use crate::api::{ListedUnit, Listing, TestKey};
use crate::frameworks::pytest::collection::matching::Collection;
use crate::frameworks::pytest::protocol::messages::traits_of;
use crate::model::{TestName, Traits, UnitId};

#[derive(Default)]
pub(super) struct Plan {
    units: HashMap<UnitId, Vec<TestName>>,
    numbers: HashMap<(UnitId, TestName), usize>,
    /// Once the harness has been resumed, a test that matches none of the plan's is left out. It
    /// may be one that has crashed, under a new name.
    pub is_closed: bool,
}

/// Where one process has a test, and that test's number.
pub(super) struct Placed {
    pub position: usize,
    pub number: usize,
}

impl Plan {
    pub(super) fn has(&self, number: usize) -> bool {
        number < self.numbers.len()
    }

    /// Returns the process's tests in the order in which it is to run them, and those that are new.
    pub(super) fn take_collection(
        &mut self,
        units: Vec<CollectedUnit>,
        secrets: &Secrets,
    ) -> (Vec<Placed>, Listing) {
        let mut placed = Vec::new();
        let mut listing = Listing::default();
        let mut new_tests = Vec::new();
        for collected in units {
            let unit = UnitId::from(collected.unit);
            let marked = collected
                .tests
                .iter()
                .map(|name| secrets.mark_parameters(name));
            let names = TestName::distinct(marked.collect());
            let planned = self.units.get(&unit).map_or(&[][..], Vec::as_slice);
            let collection = Collection::new(planned, &names);
            let mut is_known = vec![false; names.len()];
            for name in planned {
                if let Some((index, _)) = collection.find(name) {
                    is_known[index] = true;
                    placed.push(Placed {
                        position: collected.positions[index],
                        number: self.numbers[&(unit.clone(), name.clone())],
                    });
                }
            }
            if self.is_closed || is_known.iter().all(|is_known| *is_known) {
                continue;
            }
            for (index, name) in names
                .iter()
                .enumerate()
                .filter(|(index, _)| !is_known[*index])
            {
                new_tests.push((collected.positions[index], unit.clone(), name.clone()));
            }
            let traits = Traits {
                of_tests: traits_of(collected.traits, &names),
                values: collected.values.into(),
                is_indivisible: collected.has_prerequisites,
                needs_successor: false,
            };
            listing.units.push(ListedUnit {
                unit,
                tests: names,
                module: collected.module,
                traits,
            });
        }
        new_tests.sort_by_key(|(position, ..)| *position);
        for (position, unit, name) in new_tests {
            let number = self.add(unit, name, &mut listing);
            placed.push(Placed { position, number });
        }
        // A plugin may have drawn a new order.
        if self.is_closed {
            placed.sort_by_key(|test| test.number);
        } else {
            placed.sort_by_key(|test| test.position);
        }
        (placed, listing)
    }

    /// The number of a test that has started, and its listing if it is new.
    pub(super) fn take_named(&mut self, unit: UnitId, name: TestName) -> (usize, Option<Listing>) {
        if let Some(&number) = self.numbers.get(&(unit.clone(), name.clone())) {
            return (number, None);
        }
        let mut listing = Listing::default();
        listing.units.push(ListedUnit {
            unit: unit.clone(),
            tests: vec![name.clone()],
            module: None,
            traits: Traits::default(),
        });
        (self.add(unit, name, &mut listing), Some(listing))
    }

    fn add(&mut self, unit: UnitId, name: TestName, listing: &mut Listing) -> usize {
        let number = self.numbers.len();
        self.units
            .entry(unit.clone())
            .or_default()
            .push(name.clone());
        self.numbers.insert((unit.clone(), name.clone()), number);
        let name = Some(name);
        listing.tests.push(TestKey { unit, name }.into());
        number
    }
}
