//! Remembers which skips a probe has yet to confirm.
//!
//! On a dead device a suite skips, and nothing else need go wrong. So each skip stays unconfirmed
//! until its device has passed a probe that began after it. If the device is retired instead, the
//! skip is withdrawn and run again.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use shardwatch_reports::Outcome;
use shardwatch_reports::record::Record;
use shardwatch_runners::Subject;
use shardwatch_watchdog::clock::Instant;

use crate::protocol::DeviceIndex;
use crate::schedule::queue::{BatchId, BatchOptions, UnitIndex};

/// A `skip`, or another result that a dead device could have caused.
pub(crate) struct Skip {
    pub batch: BatchId,
    /// `Outside` if the unit skipped as a whole, or has no tests.
    pub subject: Subject,
    pub outcome: Outcome,
    pub at: Instant,
    /// The devices that it could see and that have not been proved good since.
    pub devices: Vec<DeviceIndex>,
}

impl Skip {
    /// The record that takes the result back.
    pub(crate) fn withdrawal(&self, reason: String) -> Record {
        Record::Withdrawn {
            unit: self.batch.unit.to_string(),
            name: self.subject.name().map(ToString::to_string),
            sample: self.batch.options.sample,
            reason,
        }
    }
}

#[derive(Default)]
pub(crate) struct Skips {
    unconfirmed: Vec<Skip>,
    /// What is to run again, by the batch that it was in.
    withdrawn: BTreeMap<(UnitIndex, BatchOptions), HashSet<Subject>>,
    /// What has been taken back because its device needed time to recover.
    doubted: HashSet<(UnitIndex, usize, Subject)>,
}

impl Skips {
    pub(crate) fn add_unconfirmed(&mut self, skip: Skip) {
        self.unconfirmed.push(skip);
    }

    /// The device has passed a probe that was ordered at `since`.
    pub(crate) fn confirm(&mut self, device: DeviceIndex, since: Instant) {
        for skip in self.unconfirmed.iter_mut().filter(|skip| skip.at <= since) {
            skip.devices.retain(|other| *other != device);
        }
        self.unconfirmed.retain(|skip| !skip.devices.is_empty());
    }

    pub(crate) fn devices_to_confirm(&self) -> BTreeSet<DeviceIndex> {
        self.unconfirmed
            .iter()
            .flat_map(|skip| &skip.devices)
            .copied()
            .collect()
    }

    /// The skips that wait for a probe of `device`.
    pub(crate) fn take_unconfirmed(&mut self, device: DeviceIndex) -> Vec<Skip> {
        self.unconfirmed
            .extract_if(.., |skip| skip.devices.contains(&device))
            .collect()
    }

    /// As `take_unconfirmed`, for a device that has recovered. Some need time after every process, so
    /// each skip is doubted only once.
    pub(crate) fn take_doubtful(&mut self, device: DeviceIndex) -> Vec<Skip> {
        let is_doubtful = |skip: &mut Skip| {
            let test = (
                skip.batch.index,
                skip.batch.options.sample,
                skip.subject.clone(),
            );
            skip.devices.contains(&device) && self.doubted.insert(test)
        };
        self.unconfirmed.extract_if(.., is_doubtful).collect()
    }

    pub(crate) fn add_withdrawn(&mut self, skip: Skip) {
        let key = (skip.batch.index, skip.batch.options);
        self.withdrawn.entry(key).or_default().insert(skip.subject);
    }

    pub(crate) fn take_withdrawn(
        &mut self,
    ) -> BTreeMap<(UnitIndex, BatchOptions), HashSet<Subject>> {
        std::mem::take(&mut self.withdrawn)
    }
}
