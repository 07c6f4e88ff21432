//! Bounds repeated trouble in start-up and set-up: what fails time after time is not tried again.

use std::collections::{HashMap, HashSet};

use shardwatch_runners::{SetUpAdvice, SetUpStep, UnitId};

const LIMIT: usize = 3;
/// Twice the limit, so that giving up on one narrow step does not also give up on the wide one
/// above it.
const WIDE_LIMIT: usize = 2 * LIMIT;

#[derive(Default)]
pub(crate) struct SetUpFailures {
    /// How often each step has given trouble since it last succeeded.
    counts: HashMap<String, usize>,
    disabled: Vec<String>,
    /// The units that took a process down while it was loading them all.
    culprits: HashSet<UnitId>,
    /// Some process has got through start-up, so the lane's command itself is sound.
    trusts_command: bool,
}

impl SetUpFailures {
    /// Counts trouble against each of `steps`.
    pub(crate) fn count(&mut self, steps: &[SetUpStep]) {
        for step in steps {
            let limit = if step.wide { WIDE_LIMIT } else { LIMIT };
            let count = self.counts.entry(step.what.clone()).or_default();
            *count += 1;
            if *count == limit && !self.disabled.contains(&step.what) {
                self.disabled.push(step.what.clone());
            }
        }
    }

    /// These `steps` have succeeded. For a disabled one that comes too late.
    pub(crate) fn forgive(&mut self, steps: &[String]) {
        for step in steps.iter().filter(|step| !self.disabled.contains(step)) {
            self.counts.remove(step);
        }
    }

    /// Why a test that needs a disabled `step` is not run.
    pub(crate) fn why_disabled(&self, step: &str) -> String {
        let count = self.counts.get(step).unwrap_or(&LIMIT);
        format!("{step} hung, crashed or failed {count} times in a row, and was not tried again")
    }

    pub(crate) fn for_request(&self) -> SetUpAdvice {
        SetUpAdvice {
            disabled: self.disabled.clone(),
            wants_successes: !self.counts.is_empty(),
        }
    }

    /// Says whether the unit is new among them.
    pub(crate) fn add_culprit(&mut self, unit: &UnitId) -> bool {
        self.culprits.insert(unit.clone())
    }

    pub(crate) fn trust_command(&mut self) {
        self.trusts_command = true;
    }

    pub(crate) fn trusts_command(&self) -> bool {
        self.trusts_command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_disabled_after_three_failures_in_a_row_and_a_wide_one_after_six() {
        for (history, wide, is_disabled) in [
            ("xx", false, false),
            ("xxx", false, true),
            ("xx.xx", false, false),
            ("xxx.", false, true),
            ("xxxxx", true, false),
            ("xxxxxx", true, true),
        ] {
            let mut failures = SetUpFailures::default();
            for attempt in history.chars() {
                let what = "fixture `device`".to_owned();
                match attempt {
                    'x' => failures.count(&[SetUpStep { what, wide }]),
                    _ => failures.forgive(&[what]),
                }
            }
            let disabled = failures.for_request().disabled;
            assert_eq!(!disabled.is_empty(), is_disabled, "{history}");
        }
    }
}
