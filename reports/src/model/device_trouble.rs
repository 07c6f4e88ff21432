//! Notices when a shard's hangs, crashes and faults all happen on one of its devices.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::stored::record::Finished;
use crate::{Outcome, text};

/// Less than this may well be the tests' own doing.
const FEWEST_UNITS: usize = 3;
const FEWEST_CLEARED: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct DeviceTrouble {
    /// By device: how many attempts have run on it.
    attempts: BTreeMap<String, usize>,
    /// By device: the tests that have had trouble on it, each with its unit.
    troubled: BTreeMap<String, HashMap<String, String>>,
    /// How many of those have then passed on another.
    cleared: usize,
}

impl DeviceTrouble {
    pub(crate) fn add(&mut self, finished: &Finished) {
        let Some(device) = finished.device.as_ref().filter(|_| finished.outcome.ran()) else {
            return;
        };
        // An attempt with several devices says nothing of any one.
        if device.contains(',') {
            return;
        }
        *self.attempts.entry(device.clone()).or_default() += 1;
        match finished.outcome {
            Outcome::Hang | Outcome::Crash | Outcome::DeviceFault => {
                let tests = self.troubled.entry(device.clone()).or_default();
                tests.insert(finished.id(), finished.unit.clone());
            }
            Outcome::Flaky => {
                let id = finished.id();
                let mut others = self.troubled.iter().filter(|(other, _)| *other != device);
                self.cleared += usize::from(others.any(|(_, tests)| tests.contains_key(&id)));
            }
            _ => {}
        }
    }

    pub(crate) fn summary(&self) -> Option<String> {
        let (device, tests) = self.troubled.first_key_value()?;
        let units: HashSet<_> = tests.values().collect();
        let elsewhere = self.attempts.values().sum::<usize>() - self.attempts[device];
        let stands_out = self.cleared >= FEWEST_CLEARED
            || (units.len() >= FEWEST_UNITS && elsewhere >= self.attempts[device]);
        if self.troubled.len() > 1 || !stands_out {
            return None;
        }
        let mut summary = format!(
            "trouble follows device {device}: {} hung, crashed or faulted on it, and none in {} on other devices",
            text::counted(tests.len(), "test"),
            text::counted(elsewhere, "attempt"),
        );
        if self.cleared > 0 {
            summary += &format!("; {} of them passed on another", self.cleared);
        }
        Some(summary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each attempt is a unit, a device, and `h` for a hang, `f` for flaky or `p` for a pass.
    fn stands_out(attempts: &str) -> bool {
        let mut trouble = DeviceTrouble::default();
        for attempt in attempts.split(' ') {
            let outcome = match &attempt[2..] {
                "h" => Outcome::Hang,
                "f" => Outcome::Flaky,
                _ => Outcome::Pass,
            };
            trouble.add(&Finished {
                device: Some(attempt[1..2].into()),
                ..Finished::of_unit(&attempt[..1], outcome, "")
            });
        }
        trouble.summary().is_some()
    }

    #[test]
    fn a_device_stands_out_only_against_others_that_do_well() {
        for (attempts, expected) in [
            ("a1h b1h a0f b0f", true),
            ("a1h b1h c1h d0p e0p f0p", true),
            ("a1h a0f", false),
            ("a1h b1h a1f b1f c0p", false),
            ("a1h b1h c1h", false),
            ("a1h b1h c1h d0p e0p f0h", false),
        ] {
            assert_eq!(stands_out(attempts), expected, "{attempts}");
        }
    }
}
