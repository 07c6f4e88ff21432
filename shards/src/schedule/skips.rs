//! Remembers which skips a probe has yet to confirm.
//!
//! On a dead device a suite skips, and nothing else need go wrong. So each skip stays unconfirmed
//! until its device has passed a probe that began after it. If the device is retired instead, the
//! skip is withdrawn and run again.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use shardwatch_reports::Outcome;
use shardwatch_runners::Subject;
use shardwatch_watchdog::clock::Instant;

use super::pass::{Owner, Terms, UnitIndex};
use crate::protocol::DeviceIndex;

/// A `skip`, or another result that a dead device could have caused.
pub(super) struct Skip {
    pub owner: Owner,
    /// `Outside` if the unit skipped as a whole, or has no tests.
    pub subject: Subject,
    pub outcome: Outcome,
    pub at: Instant,
    /// The devices that it could see and that have not been proved good since.
    pub devices: Vec<DeviceIndex>,
}

#[derive(Default)]
pub(super) struct Skips {
    unconfirmed: Vec<Skip>,
    /// What is to run again, by the pass that it was in.
    withdrawn: BTreeMap<(UnitIndex, Terms), HashSet<Subject>>,
    /// What has been taken back because its device needed time to recover.
    doubted: HashSet<(UnitIndex, usize, Subject)>,
}

impl Skips {
    pub(super) fn add_unconfirmed(&mut self, skip: Skip) {
        self.unconfirmed.push(skip);
    }

    /// The device has passed a probe that was ordered at `since`.
    pub(super) fn confirm(&mut self, device: DeviceIndex, since: Instant) {
        for skip in self.unconfirmed.iter_mut().filter(|skip| skip.at <= since) {
            skip.devices.retain(|other| *other != device);
        }
        self.unconfirmed.retain(|skip| !skip.devices.is_empty());
    }

    pub(super) fn devices_to_confirm(&self) -> BTreeSet<DeviceIndex> {
        self.unconfirmed
            .iter()
            .flat_map(|skip| &skip.devices)
            .copied()
            .collect()
    }

    /// The skips that wait for a probe of `device`.
    pub(super) fn take_unconfirmed(&mut self, device: DeviceIndex) -> Vec<Skip> {
        self.unconfirmed
            .extract_if(.., |skip| skip.devices.contains(&device))
            .collect()
    }

    /// As `take_unconfirmed`, for a device that has recovered. Some need time after every process, so
    /// each skip is doubted only once.
    pub(super) fn take_doubtful(&mut self, device: DeviceIndex) -> Vec<Skip> {
        let is_doubtful = |skip: &mut Skip| {
            let test = (
                skip.owner.index,
                skip.owner.terms.sample,
                skip.subject.clone(),
            );
            skip.devices.contains(&device) && self.doubted.insert(test)
        };
        self.unconfirmed.extract_if(.., is_doubtful).collect()
    }

    pub(super) fn add_withdrawn(&mut self, skip: Skip) {
        let pass = (skip.owner.index, skip.owner.terms);
        self.withdrawn.entry(pass).or_default().insert(skip.subject);
    }

    pub(super) fn take_withdrawn(&mut self) -> BTreeMap<(UnitIndex, Terms), HashSet<Subject>> {
        std::mem::take(&mut self.withdrawn)
    }
}
