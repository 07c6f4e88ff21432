//! Bounds repeated trouble in start-up and set-up: what fails time after time is not tried again.

use std::collections::HashMap;

use shardwatch_runners::{Need, Needs};

const LIMIT: usize = 3;
/// Twice the limit, so that giving up on one narrow need does not also give up on the wide one
/// above it.
const WIDE_LIMIT: usize = 2 * LIMIT;

#[derive(Default)]
pub(super) struct Strikes {
    /// How often each need has given trouble since it was last met.
    counts: HashMap<String, usize>,
    banned: Vec<String>,
}

impl Strikes {
    /// Counts trouble against each of `needs`.
    pub(super) fn strike(&mut self, needs: &[Need]) {
        for need in needs {
            let limit = if need.wide { WIDE_LIMIT } else { LIMIT };
            let count = self.counts.entry(need.what.clone()).or_default();
            *count += 1;
            if *count == limit && !self.banned.contains(&need.what) {
                self.banned.push(need.what.clone());
            }
        }
    }

    /// Forgives `needs`, unless it is too late for that.
    pub(super) fn met(&mut self, needs: &[String]) {
        for need in needs.iter().filter(|need| !self.banned.contains(need)) {
            self.counts.remove(need);
        }
    }

    /// Why a test that has `need` is not run, if it is banned.
    pub(super) fn explain_ban(&self, need: &str) -> Option<String> {
        let count = self.counts.get(need)?;
        let is_banned = self.banned.iter().any(|banned| banned == need);
        is_banned.then(|| {
            format!(
                "{need} hung, crashed or failed {count} times in a row, and was not tried again"
            )
        })
    }

    pub(super) fn needs(&self) -> Needs {
        Needs {
            banned: self.banned.clone(),
            watch: !self.counts.is_empty(),
        }
    }
}
