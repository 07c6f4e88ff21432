//! The tests that a ctest line would run, and the numbers by which ctest can be told of them.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8Path;

use super::settings::{self, Settings};
use crate::api::{ListedTest, Listing, TestKey, Treatment};
use crate::frameworks::ctest::listing::{self, Test};
use crate::frameworks::ctest::{dependencies, project};
use crate::model::{Dependencies, UnitId};

pub(super) struct Plan {
    tests: Vec<PlannedTest>,
    /// Positions in `tests`.
    by_name: HashMap<String, Vec<usize>>,
    by_unit: HashMap<UnitId, usize>,
    dependencies: HashMap<UnitId, Dependencies>,
    pub settings: Rc<Settings>,
}

struct PlannedTest {
    number: usize,
    unit: UnitId,
}

impl Plan {
    /// Only the `plain` list has numbers, and tests that are not built for the configuration. Only
    /// the `json` has properties. `words` are ctest's arguments.
    pub(super) fn new(
        plain: &str,
        json: &str,
        build_folder: &Utf8Path,
        words: &[String],
    ) -> Result<Self> {
        let (numbers, tests): (Vec<_>, Vec<Test>) =
            listing::numbered(plain, json)?.into_iter().unzip();
        let tests = listing::with_units(tests);
        let commands = Vec::from_iter(tests.iter().map(|(_, test)| &test.command));
        project::refuse_moved(build_folder, &commands)?;
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        let mut own_limits = HashMap::new();
        for (position, (unit, test)) in tests.iter().enumerate() {
            by_name.entry(test.name.clone()).or_default().push(position);
            own_limits
                .extend(settings::own_limit(&test.properties).map(|limit| (unit.clone(), limit)));
        }
        let units = || tests.iter().map(|(unit, _)| unit.clone());
        let planned = |(number, unit)| PlannedTest { number, unit };
        Ok(Self {
            by_name,
            by_unit: units().zip(0..).collect(),
            dependencies: dependencies::of_all(&tests)?,
            settings: Settings::new(build_folder, words, own_limits).into(),
            tests: numbers.into_iter().zip(units()).map(planned).collect(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.tests.is_empty()
    }

    pub(super) fn listing(&self) -> Listing {
        let listed = |test: &PlannedTest| ListedTest {
            key: TestKey {
                unit: test.unit.clone(),
                name: None,
            },
            markers: self.dependencies[&test.unit].markers.clone(),
            skip_reason: None,
        };
        Listing::of(self.tests.iter().map(listed).collect())
    }

    pub(super) fn unit_of(&self, number: usize, name: &str) -> Option<UnitId> {
        let namesakes = self
            .by_name
            .get(name)?
            .iter()
            .map(|position| &self.tests[*position]);
        let test = namesakes.min_by_key(|test| test.number != number)?;
        Some(test.unit.clone())
    }

    /// The numbers of the tests that are to run, and of those that they depend on and that this run
    /// would otherwise never have. ctest adds fixtures itself.
    pub(super) fn numbers(&self, treatments: &[Treatment]) -> BTreeSet<usize> {
        let is_to_run = |position: &usize| matches!(treatments[*position], Treatment::Run);
        let mut waiting: Vec<_> = (0..self.tests.len()).filter(is_to_run).collect();
        let mut numbers = BTreeSet::new();
        while let Some(position) = waiting.pop() {
            let test = &self.tests[position];
            if numbers.insert(test.number) {
                let brought = self.dependencies[&test.unit].brings.iter();
                let brought = brought.map(|unit| self.by_unit[unit]);
                waiting.extend(
                    brought.filter(|other| matches!(treatments[*other], Treatment::Unwanted)),
                );
            }
        }
        numbers
    }
}
