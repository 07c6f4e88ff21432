//! Bounds repeated trouble in start-up and set-up: what fails time after time is not tried again.

use std::collections::HashMap;

use crate::runners::{Need, Needs};

const LIMIT: usize = 3;
/// Twice the limit, so that giving up on one narrow need does not also give up on the wide one
/// above it.
const WIDE_LIMIT: usize = 2 * LIMIT;

#[derive(Default)]
pub(super) struct Strikes {
    /// Troubles since each need was last met.
    counts: HashMap<String, usize>,
    banned: Vec<String>,
}

impl Strikes {
    pub(super) fn strike(&mut self, needs: &[Need]) {
        for need in needs {
            let count = self.counts.entry(need.what.clone()).or_default();
            *count += 1;
            if *count == if need.wide { WIDE_LIMIT } else { LIMIT }
                && !self.banned.contains(&need.what)
            {
                self.banned.push(need.what.clone());
            }
        }
    }

    pub(super) fn met(&mut self, needs: &[String]) {
        needs
            .iter()
            .filter(|need| !self.banned.contains(need))
            .for_each(|need| _ = self.counts.remove(need));
    }

    /// Why a test that has `need` is not run, if it is banned.
    pub(super) fn refusal(&self, need: &str) -> Option<String> {
        let count = self
            .counts
            .get(need)
            .filter(|_| self.banned.iter().any(|banned| banned == need))?;
        Some(format!(
            "{need} hung, crashed or failed {count} times in a row, and was not tried again"
        ))
    }

    /// Only the latest bans, since a request must fit a pipe.
    pub(super) fn needs(&self) -> Needs {
        Needs {
            banned: self.banned.iter().rev().take(50).cloned().collect(),
            watch: !self.counts.is_empty(),
        }
    }
}
