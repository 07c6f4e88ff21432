//! Turns fixtures, `DEPENDS`, locks and resource groups into units' dependencies.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail};

use super::listing::{Properties, Test};
use crate::model::{Claim, Dependencies, Resource, UnitId};

/// The tests that have each name, or that do a job for each fixture.
type Index<'a> = HashMap<&'a str, Vec<(&'a UnitId, &'a Properties)>>;

pub(super) fn of_all(tests: &[(UnitId, Test)]) -> Result<HashMap<UnitId, Dependencies>> {
    let by_name = index(tests, |test| std::slice::from_ref(&test.name));
    let set_ups = index(tests, |test| &test.properties.fixtures_setup);
    let clean_ups = index(tests, |test| &test.properties.fixtures_cleanup);
    let counts_processors = tests
        .iter()
        .any(|(_, test)| test.properties.processors > Some(1));
    let mut all = HashMap::new();
    for (unit, Test { properties, .. }) in tests {
        let fixtures = [
            &properties.fixtures_required[..],
            &properties.fixtures_setup,
            &properties.fixtures_cleanup,
        ]
        .concat();
        let earlier: Vec<_> = look_up(&by_name, &properties.depends)
            .filter(|(other, _)| *other != unit)
            .collect();
        // A clean-up waits for its fixture's users, and has no need of them.
        let is_cleaned_up_after = |other: &Properties| {
            other
                .fixtures_required
                .iter()
                .any(|name| properties.fixtures_cleanup.contains(name))
        };
        let brings = earlier
            .iter()
            .copied()
            .filter(|(_, other)| !is_cleaned_up_after(other))
            .chain(look_up(&set_ups, &fixtures))
            .chain(look_up(&clean_ups, &fixtures));
        let dependencies = Dependencies {
            markers: properties.labels.clone(),
            is_serial: properties.run_serial,
            claims: claims(properties, counts_processors),
            brings: units(brings),
            after: units(earlier.into_iter()),
            prerequisites: units(look_up(&set_ups, &properties.fixtures_required)),
            starts_services: !properties.fixtures_setup.is_empty(),
        };
        all.insert(unit.clone(), dependencies);
    }
    // So does a test that others name in DEPENDS.
    let brought: HashSet<_> = all
        .values()
        .flat_map(|dependencies| dependencies.brings.clone())
        .collect();
    for (unit, dependencies) in &mut all {
        dependencies.starts_services |= brought.contains(unit);
    }
    refuse_circles(&all)?;
    Ok(all)
}

fn index<'a>(tests: &'a [(UnitId, Test)], keys: fn(&Test) -> &[String]) -> Index<'a> {
    let mut index = Index::new();
    for (unit, test) in tests {
        for key in keys(test) {
            index.entry(key).or_default().push((unit, &test.properties));
        }
    }
    index
}

fn look_up<'a>(
    index: &Index<'a>,
    keys: &[String],
) -> impl Iterator<Item = (&'a UnitId, &'a Properties)> {
    keys.iter()
        .filter_map(|key| index.get(key.as_str()))
        .flatten()
        .copied()
}

fn units<'a>(tests: impl Iterator<Item = (&'a UnitId, &'a Properties)>) -> Vec<UnitId> {
    tests.map(|(unit, _)| unit.clone()).collect()
}

/// The requirements of the resource groups come first, in their order.
fn claims(properties: &Properties, counts_processors: bool) -> Vec<Claim> {
    let mut claims = Vec::new();
    if properties.disabled {
        return claims;
    }
    for requirement in properties
        .resource_groups
        .iter()
        .flat_map(|group| &group.requirements)
    {
        claims.push(Claim {
            resource: Resource::Pooled(requirement.resource.clone()),
            amount: requirement.slots,
        });
    }
    for lock in &properties.resource_lock {
        claims.push(Claim {
            resource: Resource::Lock(lock.clone()),
            amount: 1,
        });
    }
    if counts_processors {
        claims.push(Claim {
            resource: Resource::Processors,
            amount: properties.processors.unwrap_or(1),
        });
    }
    claims
}

/// Takes away the tests that nothing waits for, until none is left or only those that wait in a circle.
fn refuse_circles(all: &HashMap<UnitId, Dependencies>) -> Result<()> {
    let mut waiters: HashMap<&UnitId, usize> = HashMap::new();
    for earlier in all.values().flat_map(|dependencies| &dependencies.after) {
        *waiters.entry(earlier).or_default() += 1;
    }
    let mut free: Vec<_> = all
        .keys()
        .filter(|unit| !waiters.contains_key(unit))
        .collect();
    while let Some(unit) = free.pop() {
        for earlier in &all[unit].after {
            let count = waiters.entry(earlier).or_default();
            *count -= 1;
            if *count == 0 {
                free.push(earlier);
            }
        }
    }
    let mut stuck: Vec<_> = waiters
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(unit, _)| unit)
        .collect();
    stuck.sort();
    if !stuck.is_empty() {
        bail!(
            "tests depend on each other in a circle, among {}",
            shardwatch_reports::text::some_of(&stuck, 10)
        );
    }
    Ok(())
}
