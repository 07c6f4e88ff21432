//! The state of a run. Every change to it is reported to the observer as it is made.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Error, anyhow};
use shardwatch_reports::record::{Note, Record};
use shardwatch_reports::text;

use super::audits::Unproved;
use super::queue::{Neighbours, Queue};
use super::replay::{Placement, Replay, Turn};
use super::seats::{Seats, Standing};
use super::skips::Skips;
use super::strikes::Strikes;
use super::{Observer, Setting, Update, matching};
use crate::clock::Instant;
use crate::config;
use crate::runners::Name;
use crate::selection::{Pick, Tests};
use crate::stop::Reason;

/// Names go on a command line, which may hold no more than 128 KiB on some systems.
const BATCH_BYTES: usize = 64 << 10;

pub(super) struct State<'a> {
    pub setting: &'a Setting<'a>,
    observer: &'a mut Observer<'a>,
    pub queue: Queue<'a>,
    pub seats: Seats,
    pub strikes: Strikes,
    replay: Option<Replay>,
    slots: usize,
    processes: u64,
    matched_rules: HashSet<usize>,
    /// Tests that were red on a device that was already in doubt, by slot.
    pub doubtful: HashMap<usize, Vec<Name>>,
    /// The results that are red now: the unit, the sample, and the test unless it is about the
    /// unit.
    pub red: HashSet<(usize, usize, Option<Name>)>,
    pub skips: Skips,
    /// For each process that did not exit cleanly, the tests that it had run without trouble.
    pub unproved: Vec<Unproved>,
    /// The slots that have a job, and those among them that cannot start a worker for it.
    with_a_job: HashSet<usize>,
    pub waiting_for_room: HashSet<usize>,
    /// Some process has got through start-up, so the lane's command itself is sound.
    pub any_ready: bool,
    pub error: Option<Error>,
}

pub(super) enum Next {
    Job(Job),
    /// With `keep`, the slot may keep its process meanwhile.
    Wait {
        keep: bool,
        until: Option<Instant>,
    },
    Done,
}

/// A slot's hold on a unit's current pass.
pub(super) struct Job {
    pub owner: Owner,
    /// It needs a process that has run nothing else and will run nothing else.
    pub own_process: bool,
    /// It joined a pass that another slot was already on.
    pub is_helper: bool,
    /// Under replay, jobs share a process only if this is equal.
    pub lineage: u64,
    /// Tests taken from the pass and not finished.
    pub claimed: Vec<Name>,
}

/// The unit that results belong to, and the pass that they come from.
#[derive(Clone, PartialEq)]
pub(super) struct Owner {
    pub index: usize,
    pub name: Rc<str>,
    pub sample: usize,
    pub company: Neighbours,
    pub audit: usize,
}

impl<'a> State<'a> {
    pub(super) fn new(
        setting: &'a Setting<'a>,
        picks: Vec<Pick>,
        slots: usize,
        placements: Option<Vec<Placement>>,
        observer: &'a mut Observer<'a>,
    ) -> Self {
        let limited = setting
            .lane
            .devices
            .as_ref()
            .filter(|_| !setting.devices.is_empty() && placements.is_none());
        Self {
            setting,
            observer,
            queue: Queue::new(setting.lane, picks, setting.repeat, |unit| {
                setting.runner.has_tests(unit)
            }),
            seats: Seats::new(
                slots,
                setting.devices.len(),
                limited.map_or(slots, |devices| devices.jobs_per_device),
            ),
            strikes: Strikes::default(),
            replay: placements.map(Replay::new),
            slots,
            processes: 0,
            matched_rules: HashSet::new(),
            doubtful: HashMap::new(),
            red: HashSet::new(),
            skips: Skips::default(),
            unproved: Vec::new(),
            with_a_job: HashSet::new(),
            waiting_for_room: HashSet::new(),
            any_ready: false,
            error: None,
        }
    }

    pub(super) fn tell(&mut self, update: Update<'_>) {
        if let Err(error) = (self.observer)(update) {
            self.abort(error);
        }
    }

    pub(super) fn note(&mut self, kind: &str, text: String) {
        self.tell(Update::Record(Record::Note(Note::new(kind, text))));
    }

    /// Stops the run over trouble that is ours or the user's, not a test's.
    pub(super) fn abort(&mut self, error: Error) {
        self.setting.stop.set(Reason::plain(
            format!("{error:#}")
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" "),
        ));
        self.error.get_or_insert(error);
    }

    pub(super) fn now(&self) -> f64 {
        microseconds(self.setting.origin.elapsed().as_secs_f64())
    }

    pub(super) fn device_ids(&self, slot: usize) -> Vec<String> {
        self.seats
            .devices(slot)
            .into_iter()
            .filter_map(|device| self.setting.devices.get(device).cloned())
            .collect()
    }

    pub(super) fn device_label(&self, slot: usize) -> Option<String> {
        Some(self.device_ids(slot).join(",")).filter(|label| !label.is_empty())
    }

    pub(super) fn next(&mut self, slot: usize) -> Next {
        let wait = |keep| Next::Wait { keep, until: None };
        if self.setting.stop.get().is_some() || self.queue.is_finished() {
            return Next::Done;
        }
        if self.seats.standing(slot) == Standing::Retired {
            if self.seats.is_occupied(slot) {
                return wait(false);
            } else if !self.seats.reseat(slot) {
                return Next::Done;
            }
        }
        if self.seats.standing(slot) == Standing::Doubted
            || !self.seats.admits(slot, Neighbours::Any)
        {
            return wait(true);
        }
        let splits = self.setting.lane.split_files && self.replay.is_none();
        let unit = match self
            .replay
            .as_mut()
            .map(|replay| replay.turn(slot, &self.queue))
        {
            Some(Turn::Now(unit)) => self
                .queue
                .ready
                .iter()
                .position(|&ready| ready == unit)
                .and_then(|at| self.queue.ready.remove(at)),
            Some(Turn::Later(until)) => return Next::Wait { keep: true, until },
            Some(Turn::Never) => None,
            None => self
                .queue
                .ready
                .pop_front()
                .or_else(|| self.queue.longest_shareable().filter(|_| splits)),
        };
        match unit.or_else(|| self.next_solitary(slot)) {
            Some(unit) => Next::Job(self.assign(slot, unit)),
            None => wait(splits && self.queue.solitary.is_empty()),
        }
    }

    /// Solitude comes last, when emptying the other slots costs least.
    fn next_solitary(&mut self, slot: usize) -> Option<usize> {
        let unit = *self
            .queue
            .solitary
            .front()
            .filter(|_| !self.seats.is_occupied(slot))?;
        self.seats
            .admits(slot, self.queue.pass(unit).company)
            .then(|| self.queue.solitary.pop_front())?
    }

    fn assign(&mut self, slot: usize, index: usize) -> Job {
        self.queue.hold(index);
        let pass = self.queue.pass(index);
        let company = pass.company;
        let is_retry = pass.retry.is_some();
        let sample = pass.sample;
        let audit = pass.audit;
        self.with_a_job.insert(slot);
        self.seats.occupy(slot, company);
        let unit = &self.queue.units[index];
        let mut job = Job {
            owner: Owner {
                index,
                name: unit.name.clone(),
                sample,
                company,
                audit,
            },
            is_helper: unit.holders > 1,
            own_process: is_retry
                || company != Neighbours::Any
                || self.setting.lane.isolation == config::Isolation::File,
            lineage: self
                .replay
                .as_ref()
                .map_or(0, |replay| replay.placements[index].process),
            claimed: Vec::new(),
        };
        // Claiming before importing means that no worker imports a file only to find it finished.
        self.claim(&mut job);
        job
    }

    /// Unless the job still has tests, gives it as many as one request should take.
    pub(super) fn claim(&mut self, job: &mut Job) {
        if !job.claimed.is_empty() {
            return;
        }
        let tests = &mut self.queue.pass(job.owner.index).tests;
        let most = match self.setting.lane.split_files {
            _ if self.setting.runner.is_resident() => 1,
            // Shares shrink towards the end, so that all slots finish together at the cost of few
            // processes.
            true => tests.len().div_ceil(2 * self.slots),
            false => tests.len(),
        };
        let mut bytes = 0;
        while job.claimed.len() < most
            && bytes < BATCH_BYTES
            && let Some(test) = tests.pop_front()
        {
            bytes += test.as_ref().map_or(0, |name| name.len() + 9);
            job.claimed.push(test);
        }
    }

    pub(super) fn new_process(&mut self) -> u64 {
        self.processes += 1;
        self.processes
    }

    pub(super) fn begin(&mut self, slot: usize, owner: &Owner, process: u64) {
        let at = self.now();
        let unit = owner.name.to_string();
        let device = self.device_label(slot);
        self.tell(Update::Record(Record::Began {
            at,
            slot,
            process,
            unit,
            device,
        }));
        self.note_rules(&owner.name, None);
    }

    fn note_rules(&mut self, unit: &str, name: Option<&str>) {
        for rule in self.setting.lane.rules(unit, name).matched {
            if self.matched_rules.insert(rule) {
                self.tell(Update::Record(Record::Matched { rule }));
            }
        }
    }

    /// Takes in what a process collected. The first collection is the plan, and later ones are
    /// matched against it.
    pub(super) fn collected(
        &mut self,
        slot: usize,
        owner: &Owner,
        tests: Vec<String>,
        module: Option<String>,
    ) -> matching::Found {
        let now: Rc<[_]> = matching::distinct(tests).into();
        let unit = &self.queue.units[owner.index];
        if let Some(first) = &unit.found {
            return matching::Found::new(first, now);
        }
        let is_typed = matches!(unit.wanted, Tests::Typed(_));
        let missing = unit.wanted.missing(&now);
        let tests: Vec<_> = now
            .iter()
            .filter(|name| unit.wanted.includes(name))
            .map(|name| name.to_string())
            .collect();
        tests
            .iter()
            .for_each(|name| self.note_rules(&owner.name, Some(name)));
        let module = module.filter(|module| !module.is_empty() && **module != *owner.name);
        self.tell(Update::Record(Record::Collected {
            unit: owner.name.to_string(),
            tests,
            module,
        }));
        for name in missing {
            if is_typed && !now.is_empty() {
                let hint = config::hint(&name, &now.iter().map(|name| &**name).collect::<Vec<_>>());
                self.error.get_or_insert(anyhow!(
                    "{} has no test `{name}`{}",
                    owner.name,
                    text::shorten(&hint, 400)
                ));
            }
            self.not_run(
                slot,
                owner,
                Some(name.into()),
                "the unit has no such test".into(),
            );
        }
        // A file may define its tests only if it finds a device.
        if now.is_empty() {
            self.add_skip(slot, owner, None, shardwatch_reports::Outcome::Skip);
        }
        self.queue.collected(owner.index, now.clone());
        matching::Found::new(&now.clone(), now)
    }

    pub(super) fn started(&mut self, slot: usize, owner: &Owner, name: &Name) {
        self.seats.test_starts(slot);
        // No result follows in an audit, so in the journal the test would seem to run for ever.
        if owner.audit == 0 {
            self.tell(Update::Record(Record::Started {
                at: self.now(),
                slot,
                name: name.as_deref().map(Into::into),
            }));
        }
    }

    /// Whether a slot is running something, which it does under a deadline.
    pub(super) fn some_slot_is_at_work(&self) -> bool {
        !self.with_a_job.is_subset(&self.waiting_for_room)
    }

    /// Keeps new tests off the slot's device until it has been probed.
    pub(super) fn doubt(&mut self, slot: usize) {
        *self.seats.doubts(slot) = !self.setting.devices.is_empty();
    }

    pub(super) fn retire_device(&mut self, device: usize, why: &str) {
        if self.seats.retire(device) {
            let text = format!(
                "device {} was retired, since its probe says {why}",
                self.setting.devices[device]
            );
            if self.seats.none_left() {
                self.setting
                    .stop
                    .set(Reason::plain(format!("no device is left: {text}")));
            }
            self.note("device", text);
            self.withdraw_skips(device);
        }
    }

    /// Drops what is left of the job's pass.
    pub(super) fn give_up(&mut self, slot: usize, job: &mut Job, reason: String) {
        let pass = self.queue.pass(job.owner.index);
        let any_left = pass.uncollected || !pass.tests.is_empty() || !job.claimed.is_empty();
        pass.uncollected = false;
        pass.tests.clear();
        job.claimed.clear();
        if any_left && job.owner.audit > 0 {
            self.audit_failed(slot, &job.owner, &reason);
        } else if any_left {
            self.tell(Update::Record(Record::GaveUp {
                unit: job.owner.name.to_string(),
                reason,
            }));
        }
    }

    /// For a job whose process cannot run its tests. If the pass is shared, they are left to the
    /// other process, and the answer is true.
    pub(super) fn leave_to_others(&mut self, job: &Job) -> bool {
        let is_shared = job.is_helper || self.queue.units[job.owner.index].holders > 1;
        self.queue.pass(job.owner.index).unshared |= is_shared;
        is_shared
    }

    pub(super) fn release(&mut self, slot: usize, job: Job, seconds: f64) {
        self.settle_doubtful(slot, &job.owner);
        self.with_a_job.remove(&slot);
        // An audit is no part of what the unit takes.
        let seconds = if job.owner.audit == 0 {
            microseconds(seconds)
        } else {
            0.0
        };
        self.tell(Update::Record(Record::Left {
            at: self.now(),
            slot,
            seconds,
        }));
        if self.queue.release(job.owner.index, job.claimed) {
            self.tell(Update::UnitDone(&job.owner.name));
        }
    }
}

pub(super) fn microseconds(seconds: f64) -> f64 {
    (seconds * 1e6).round() / 1e6
}
