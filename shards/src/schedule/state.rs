//! All that is true of a run, and the small steps that every concern shares.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use shardwatch_reports::Table;
use shardwatch_reports::record::{Note, NoteKind, Record};
use shardwatch_reports::timings::TestTimes;
use shardwatch_runners::sanitizers::Checker;
use shardwatch_runners::{Pools, RequestSize, Subject, TestName, UnitId};
use shardwatch_watchdog::Reason;
use shardwatch_watchdog::clock::Instant;

use super::assignment::Assignment;
use super::audits::Unproved;
use super::claims::Claims;
use super::failures::Failures;
use super::groups::Groups;
use super::occupancy::Occupancy;
use super::pass::{Owner, UnitIndex};
use super::queue::Queue;
use super::replay::{Placement, Replay};
use super::skips::Skips;
use super::slot::Slot;
use super::strikes::Strikes;
use super::usual::History;
use crate::config::{Lane, Limit, TestRules};
use crate::protocol::{DeviceIndex, Effect, SlotId};
use crate::verdict::Attempt;

/// What a run is given besides its lane and its units.
pub(crate) struct Settings<'a> {
    pub slots: usize,
    /// The ids of the usable devices. Without any, slots are not tied to devices.
    pub devices: &'a [String],
    /// How many others failed their first probe, though they should work.
    pub bad_devices: usize,
    pub jobs_per_device: usize,
    /// The one slot is for all the ranks of a launcher, so its jobs see every device.
    pub gives_every_device: bool,
    /// The instant from which the journal counts.
    pub origin: Instant,
    pub repeat: usize,
    pub fail_fast: bool,
    /// Whether to confirm skips and audit exit statuses after the last test. A bisection's trial
    /// needs neither.
    pub proves_green: bool,
    /// Every unit of the lane, and whether to run those that the framework finds beyond them.
    pub lane_units: &'a [UnitId],
    pub takes_strays: bool,
    /// What stands for the unit in a result of the whole run.
    pub session_unit: &'a str,
    /// What each unit's tests took in earlier runs.
    pub usual_times: Table<TestTimes>,
    /// These three are the runner's.
    pub pools: Option<Pools>,
    pub request_size: RequestSize,
    pub failure_sets_exit_status: bool,
}

pub(crate) struct Schedule<'a> {
    pub(super) lane: &'a Lane,
    pub(super) settings: Settings<'a>,
    /// The time of the input that is being handled, and the effects that it has had so far.
    pub(super) now: Instant,
    pub(super) effects: Vec<Effect>,
    /// Something has happened that an idle slot may have been waiting for.
    pub(super) has_changed: bool,
    pub(super) round: Round,
    pub(super) is_stopping: bool,
    pub(super) is_halted: bool,
    pub(super) failures: Failures,

    pub(super) slots: Vec<Slot>,
    pub(super) queue: Queue<'a>,
    pub(super) replay: Option<Replay>,
    pub(super) occupancy: Occupancy,
    pub(super) groups: Groups,
    pub(super) claims: Claims,
    /// The units with ties that are red, or did not run.
    pub(super) unsuccessful: HashSet<UnitId>,
    /// The checkers whose findings have been seen to let a process succeed.
    pub(super) harmless_checkers: HashSet<Checker>,
    pub(super) strikes: Strikes,
    pub(super) history: History,
    /// The units that took a process down while it was loading them all.
    pub(super) culprits: HashSet<UnitId>,

    /// The results that are red now, each by its unit, its sample and its subject.
    pub(super) red: HashSet<(UnitIndex, usize, Subject)>,
    /// Some test is `not-run` for good.
    pub(super) has_gap: bool,
    pub(super) skips: Skips,
    /// For each process that did not exit cleanly, the tests that it had run without trouble.
    pub(super) unproved: Vec<Unproved>,
    /// By unit: the failing end of a process whose tests could not be followed, until a failure of
    /// one of them explains it.
    pub(super) unexplained_ends: HashMap<UnitIndex, (Owner, Attempt)>,
    /// The overrides and expectations that have applied to some test.
    pub(super) matched_rules: HashSet<usize>,
    /// How many processes have been given a number for the journal.
    pub(super) process_count: u64,
    /// Some process has got through start-up, so the lane's command itself is sound.
    pub(super) command_is_sound: bool,
}

/// After its tests, a run probes the devices that gave skips. If that or an audit calls for more
/// tests, it goes round again.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Round {
    Testing,
    Probing { unanswered: usize },
    Over,
}

impl<'a> Schedule<'a> {
    /// Runs `assignments` in order or, with `placements`, each where and when its placement says.
    pub(crate) fn new(
        lane: &'a Lane,
        settings: Settings<'a>,
        assignments: Vec<Assignment>,
        placements: Option<Vec<Placement>>,
    ) -> Self {
        let slots_per_device = if settings.devices.is_empty() || placements.is_some() {
            settings.slots
        } else {
            settings.jobs_per_device
        };
        Self {
            lane,
            now: settings.origin,
            effects: Vec::new(),
            has_changed: true,
            round: Round::Testing,
            is_stopping: false,
            is_halted: false,
            failures: Failures::default(),
            slots: (0..settings.slots).map(|_| Slot::default()).collect(),
            queue: Queue::new(lane, assignments, settings.repeat),
            replay: placements.map(Replay::new),
            occupancy: Occupancy::new(
                settings.slots,
                settings.devices.len(),
                slots_per_device,
                settings.gives_every_device,
            ),
            groups: Groups::default(),
            claims: Claims::new(
                settings.pools.clone(),
                settings.slots,
                slots_per_device,
                settings.devices,
            ),
            unsuccessful: HashSet::new(),
            harmless_checkers: HashSet::new(),
            strikes: Strikes::default(),
            history: match lane.timeouts.relative {
                Some(_) => History::new(settings.usual_times.clone()),
                None => History::default(),
            },
            culprits: HashSet::new(),
            red: HashSet::new(),
            has_gap: false,
            skips: Skips::default(),
            unproved: Vec::new(),
            unexplained_ends: HashMap::new(),
            matched_rules: HashSet::new(),
            process_count: 0,
            command_is_sound: false,
            settings,
        }
    }

    /// Whether nothing has happened yet that keeps the lane from being green.
    pub(crate) fn is_green_so_far(&self) -> bool {
        self.red.is_empty() && !self.has_gap && !self.is_winding_up()
    }

    pub(super) fn rules_for(&self, unit: UnitIndex, name: Option<&TestName>) -> TestRules<'a> {
        self.queue.unit(unit).rules(self.lane, name)
    }

    pub(super) fn file_timeout_of(&self, unit: UnitIndex) -> Option<Limit> {
        let unit = self.queue.unit(unit);
        let limit = self.lane.file_timeout_of(&unit.id, &unit.contents.markers);
        limit.filter(|_| !unit.is_file_timeout_lifted)
    }

    pub(super) fn slot(&mut self, slot: SlotId) -> &mut Slot {
        &mut self.slots[slot.0]
    }

    pub(super) fn record(&mut self, record: Record) {
        self.effects.push(Effect::Record(record));
    }

    /// Records a step of a unit, unless that is borrowed.
    pub(super) fn record_step(&mut self, unit: UnitIndex, record: Record) {
        if !self.queue.unit(unit).is_borrowed {
            self.record(record);
        }
    }

    pub(super) fn note(&mut self, kind: NoteKind, text: String) {
        self.record(Record::Note(Note::new(kind, text)));
    }

    /// Ends the run early. No further test starts, and running ones are cut short.
    pub(super) fn stop(&mut self, reason: String) {
        self.is_stopping = true;
        self.has_changed = true;
        self.effects.push(Effect::Stop(Reason::plain(reason)));
    }

    /// The time for the journal.
    pub(super) fn journal_time(&self) -> f64 {
        rounded_seconds(self.now.since(self.settings.origin))
    }

    /// The devices that the slot's tests can see. In a lane without devices, none.
    pub(super) fn devices_of(&self, slot: SlotId) -> Vec<DeviceIndex> {
        if self.settings.devices.is_empty() {
            return Vec::new();
        }
        self.occupancy.visible_devices(slot)
    }

    /// The ids of those devices, for the journal.
    pub(super) fn device_label(&self, slot: SlotId) -> Option<String> {
        let ids: Vec<_> = self
            .devices_of(slot)
            .into_iter()
            .map(|device| self.device_id(device))
            .collect();
        (!ids.is_empty()).then(|| ids.join(","))
    }

    pub(super) fn device_id(&self, device: DeviceIndex) -> &'a str {
        &self.settings.devices[device.0]
    }
}

/// To the microsecond, which keeps the journal short.
pub(super) fn rounded_seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}
