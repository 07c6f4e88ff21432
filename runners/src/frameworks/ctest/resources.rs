//! Reads a resource specification file, and tells a test what it has been given.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use camino::Utf8Path;
use serde::Deserialize;

use super::listing::ResourceGroup;
use crate::model::{Place, Pools};

#[derive(Deserialize)]
struct Specification {
    local: Vec<BTreeMap<String, Vec<Entry>>>,
}

#[derive(Deserialize)]
struct Entry {
    id: String,
    slots: Option<usize>,
}

pub(super) fn read(path: &Utf8Path) -> Result<Pools> {
    let cannot_read = || format!("cannot read the resource specification {path}");
    let text = std::fs::read_to_string(path).with_context(cannot_read)?;
    let specification: Specification =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(cannot_read)?;
    let place = |entry: Entry| Place {
        id: entry.id,
        amount: entry.slots.unwrap_or(1),
    };
    let pools = specification.local.into_iter().flatten();
    Ok(pools
        .map(|(name, entries)| (name, entries.into_iter().map(place).collect()))
        .collect())
}

pub(super) const COUNT: &str = "CTEST_RESOURCE_GROUP_COUNT";

/// `grants` start with one for each requirement of the `groups`. With none, there are no variables.
pub(super) fn variables(
    groups: &[ResourceGroup],
    grants: &[Option<Place>],
) -> Vec<(String, String)> {
    let mut grants = grants.iter();
    let mut variables = Vec::new();
    for (number, group) in groups.iter().enumerate() {
        let mut by_resource: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for requirement in &group.requirements {
            let Some(Some(Place { id, amount })) = grants.next() else {
                return Vec::new();
            };
            by_resource
                .entry(&requirement.resource)
                .or_default()
                .push(format!("id:{id},slots:{amount}"));
        }
        let start = format!("CTEST_RESOURCE_GROUP_{number}");
        variables.push((
            start.clone(),
            Vec::from_iter(by_resource.keys().copied()).join(","),
        ));
        for (resource, shares) in by_resource {
            variables.push((
                format!("{start}_{}", resource.to_uppercase()),
                shares.join(";"),
            ));
        }
    }
    if !groups.is_empty() {
        variables.push((COUNT.into(), groups.len().to_string()));
    }
    variables
}
