//! Makes sure that a device was good when it gave a `skip` or a `refused`.
//!
//! On a dead device a suite skips, and nothing else need go wrong. So each skip stays unconfirmed
//! until its device has passed a probe that began after it. If the device is retired instead, the
//! skip is withdrawn and run again.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::Record;

use super::queue::{Neighbours, Pass, Retry};
use super::state::{Owner, State};
use super::{Shared, Update};
use crate::clock::Instant;
use crate::probe;
use crate::runners::Name;

#[derive(Default)]
pub(super) struct Skips {
    unconfirmed: Vec<Skip>,
    withdrawn: Vec<Skip>,
}

/// A `skip` or a `refused`.
struct Skip {
    owner: Owner,
    /// `None` if the unit skipped as a whole.
    test: Option<Name>,
    outcome: Outcome,
    retry: Option<Retry>,
    at: Instant,
    /// The devices that the test could see and that have not been proved good since.
    devices: Vec<usize>,
}

impl State<'_> {
    pub(super) fn add_skip(
        &mut self,
        slot: usize,
        owner: &Owner,
        test: Option<Name>,
        outcome: Outcome,
    ) {
        if self.setting.devices.is_empty() || !self.setting.proves_green {
            return;
        }
        let retry = test
            .as_ref()
            .and_then(|_| self.queue.pass(owner.index).retry);
        let devices = self.seats.devices(slot);
        let retired = devices
            .iter()
            .copied()
            .find(|device| self.seats.is_retired(*device));
        let skip = Skip {
            owner: owner.clone(),
            test,
            outcome,
            retry,
            at: Instant::now(),
            devices,
        };
        match retired {
            Some(device) => self.withdraw(skip, device),
            None => self.skips.unconfirmed.push(skip),
        }
    }

    /// The device has passed a probe that began at `since`.
    pub(super) fn confirm_skips(&mut self, device: usize, since: Instant) {
        for skip in self
            .skips
            .unconfirmed
            .iter_mut()
            .filter(|skip| skip.at <= since)
        {
            skip.devices.retain(|other| *other != device);
        }
        self.skips
            .unconfirmed
            .retain(|skip| !skip.devices.is_empty());
    }

    /// The device has been retired.
    pub(super) fn withdraw_skips(&mut self, device: usize) {
        let skips: Vec<_> = self
            .skips
            .unconfirmed
            .extract_if(.., |skip| skip.devices.contains(&device))
            .collect();
        for skip in skips {
            self.withdraw(skip, device);
        }
    }

    fn withdraw(&mut self, skip: Skip, device: usize) {
        // What a test gives in an audit was never recorded.
        if skip.owner.audit == 0 {
            let reason = format!(
                "it gave `{}` on device {}, which turned out bad",
                skip.outcome, self.setting.devices[device]
            );
            self.tell(Update::Record(Record::Withdrawn {
                unit: skip.owner.name.to_string(),
                name: skip.test.clone().flatten().as_deref().map(Into::into),
                sample: skip.owner.sample,
                reason,
            }));
        }
        self.skips.withdrawn.push(skip);
    }

    /// Plans to run the withdrawn skips again.
    pub(super) fn plan_withdrawn_skips(&mut self) {
        let mut passes: BTreeMap<(usize, usize, Neighbours, Option<Retry>, usize), HashSet<Name>> =
            BTreeMap::new();
        for Skip {
            owner, test, retry, ..
        } in std::mem::take(&mut self.skips.withdrawn)
        {
            match test {
                Some(test) => {
                    passes
                        .entry((owner.index, owner.sample, owner.company, retry, owner.audit))
                        .or_default()
                        .insert(test);
                }
                None => self.queue.collect_again(owner.index, owner.sample),
            }
        }
        for ((unit, sample, company, retry, audit), tests) in passes {
            let tests = self.queue.units[unit].in_listed_order(tests);
            self.queue.reopen(
                unit,
                Pass {
                    retry,
                    audit,
                    ..Pass::new(sample, company, tests)
                },
            );
        }
    }
}

/// Probes each device that has unconfirmed skips. No worker may be running.
pub(super) async fn probe_devices_with_skips(shared: &Shared<'_>) {
    let setting = shared.setting;
    let has_skips = |device: &usize| {
        shared
            .state
            .borrow()
            .skips
            .unconfirmed
            .iter()
            .any(|skip| skip.devices.contains(device))
    };
    let probe = async |device: usize| {
        let began = Instant::now();
        let answer = probe::prove_when_idle(
            setting.host,
            setting.lane,
            &setting.devices[device],
            setting.stop,
        )
        .await;
        match answer {
            Ok(()) => shared.state.borrow_mut().confirm_skips(device, began),
            Err(_) if setting.stop.get().is_some() => {}
            Err(failure) => shared
                .state
                .borrow_mut()
                .retire_device(device, &failure.to_string()),
        }
    };
    join_all((0..setting.devices.len()).filter(has_skips).map(probe)).await;
}
