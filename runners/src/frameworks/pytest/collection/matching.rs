//! Finds a unit's tests again in another process, where their ids and order may differ.

use std::collections::{HashMap, HashSet};

use crate::model::TestName;

/// Where one process has each of a unit's planned tests.
pub(crate) struct Collection {
    names: Vec<TestName>,
    positions: HashMap<TestName, usize>,
}

impl Collection {
    pub(crate) fn new(planned: &[TestName], collected: &[TestName]) -> Self {
        Self {
            positions: positions(planned, collected),
            names: collected.to_vec(),
        }
    }

    /// Where a function has the values that it had in the `planned` listing, but under other ids,
    /// pairs its tests by their values.
    pub(crate) fn follow_values(&mut self, planned: &[TestName], before: &[u32], now: &[u32]) {
        if before.len() != planned.len() || now.len() != self.names.len() {
            return;
        }
        let groups_now = by_function(&self.names);
        for (function, mut old) in by_function(planned) {
            let has_kept_its_value = |&old: &usize| {
                let new = self.positions.get(&planned[old]);
                new.is_some_and(|&new| before[old] == now[new])
            };
            if old.iter().all(has_kept_its_value) {
                continue;
            }
            let mut new = groups_now.get(function).cloned().unwrap_or_default();
            old.sort_by_key(|&old| before[old]);
            new.sort_by_key(|&new| now[new]);
            let old_values = old.iter().map(|&old| before[old]);
            let can_tell_apart = before[old[0]] != before[old[old.len() - 1]];
            if can_tell_apart && old_values.eq(new.iter().map(|&new| now[new])) {
                let old_names = old.iter().map(|&old| planned[old].clone());
                self.positions.extend(old_names.zip(new));
            }
        }
    }

    /// Its tests that are none of the `planned`, in functions that have more than they had.
    pub(crate) fn beyond(&self, planned: &[TestName]) -> Vec<TestName> {
        let before = by_function(planned);
        let now = by_function(&self.names);
        let known: HashSet<_> = planned.iter().collect();
        let has_grown =
            |function: &str| now[function].len() > before.get(function).map_or(0, Vec::len);
        let is_new = |name: &&TestName| !known.contains(name) && has_grown(name.function());
        self.names.iter().filter(is_new).cloned().collect()
    }

    /// The planned test's position in this process, and its name there.
    pub(crate) fn find(&self, planned: &TestName) -> Option<(usize, &TestName)> {
        let position = *self.positions.get(planned)?;
        Some((position, &self.names[position]))
    }
}

/// For each test of the `first` collection that `now` also holds, its position there.
///
/// Parameters whose ids hold an address or a random value are paired by their place within their
/// function. That is done only if the function has as many as before, and those that kept their id
/// have also kept their place.
fn positions(first: &[TestName], now: &[TestName]) -> HashMap<TestName, usize> {
    let mut positions: HashMap<_, _> = now.iter().cloned().zip(0..).collect();
    if first.iter().all(|name| positions.contains_key(name)) {
        return positions;
    }
    let (known, groups_now): (HashSet<_>, _) = (first.iter().collect(), by_function(now));
    for (function, before) in by_function(first) {
        let Some(after) = groups_now
            .get(function)
            .filter(|after| after.len() == before.len())
        else {
            continue;
        };
        let pairs = || {
            before
                .iter()
                .zip(after)
                .map(|(&old, &new)| (&first[old], new))
        };
        if pairs().all(|(old, new)| {
            *old == now[new] || (!positions.contains_key(old) && !known.contains(&now[new]))
        }) {
            positions.extend(pairs().map(|(old, new)| (old.clone(), new)));
        }
    }
    positions
}

fn by_function(names: &[TestName]) -> HashMap<&str, Vec<usize>> {
    let mut groups: HashMap<_, Vec<_>> = HashMap::new();
    for (position, name) in names.iter().enumerate() {
        groups.entry(name.function()).or_default().push(position);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_are_found_again_only_where_that_is_certain() {
        let names = |text: &str| TestName::distinct(text.split(' ').map(Into::into).collect());
        for (first, now, wanted) in [
            ("a b c", "c a b", [Some(1), Some(2), Some(0)]),
            ("a a a", "a a a", [Some(0), Some(1), Some(2)]),
            ("p[1] p[2] z", "z p[8] p[9]", [Some(1), Some(2), Some(0)]),
            ("p[1] p[2] z", "p[8] z", [None, None, Some(1)]),
            ("p[1] p[2] p[3]", "p[2] p[7] p[3]", [None, Some(0), Some(2)]),
        ] {
            let found = positions(&names(first), &names(now));
            assert_eq!(
                names(first)
                    .iter()
                    .map(|name| found.get(name).copied())
                    .collect::<Vec<_>>(),
                wanted,
                "{first} in {now}"
            );
        }
    }
}
