//! Finds a job for a slot that has none, and shares a pass's tests out among jobs.

use shardwatch_reports::record::Record;
use shardwatch_runners::{Isolation, Subject};

use super::occupancy::Standing;
use super::pass::{Neighbours, Owner, UnitIndex};
use super::replay::Turn;
use super::slot::{Job, Stage};
use super::state::{Schedule, rounded_seconds};
use crate::protocol::{Effect, SlotId};

/// What a slot with no job is to do.
enum Next {
    Take(UnitIndex),
    /// Its warm process may be of use later.
    WaitWithProcess,
    /// Its process would only hold device memory.
    WaitEmpty,
}

impl Schedule<'_> {
    /// Says whether the slot has something to do now.
    pub(super) fn look_for_job(&mut self, slot: SlotId) -> bool {
        let has_process = self.slots[slot.0].process.is_some();
        if !has_process {
            self.has_changed |= self.occupancy.vacate(slot);
            self.has_changed |= self.groups.release(slot);
        }
        match self.next_for(slot) {
            Next::Take(unit) => self.assign(slot, unit),
            Next::WaitEmpty if has_process => self.dismiss(slot),
            Next::WaitEmpty | Next::WaitWithProcess => return false,
        }
        true
    }

    fn next_for(&mut self, slot: SlotId) -> Next {
        if self.is_winding_up() || self.queue.is_finished() {
            return Next::WaitEmpty;
        }
        let is_on_retired_device = self.occupancy.standing(slot) == Standing::Retired;
        if is_on_retired_device
            && (self.occupancy.is_occupied(slot) || !self.occupancy.move_to_best_device(slot))
        {
            return Next::WaitEmpty;
        }
        if self.occupancy.standing(slot) == Standing::Doubted
            || !self.occupancy.admits(slot, Neighbours::Any)
        {
            return Next::WaitWithProcess;
        }
        if self.is_next_for_several_devices()
            && let Some(unit) = self.next_solitary(slot)
        {
            return Next::Take(unit);
        }
        let may_join = self.lane.workers.split_files && self.replay.is_none();
        let turn = self
            .replay
            .as_mut()
            .map(|replay| replay.turn(slot, &self.queue, self.now));
        let unit = match turn {
            Some(Turn::Now(unit)) if self.awaits_resources(slot, unit) => {
                return Next::WaitWithProcess;
            }
            Some(Turn::Now(unit)) => {
                self.queue.ready.retain(|ready| *ready != unit);
                Some(unit)
            }
            Some(Turn::Later(time)) => {
                self.effects.extend(time.map(Effect::WakeAt));
                return Next::WaitWithProcess;
            }
            // What runs alone came last in the earlier run too.
            Some(Turn::Never) if !self.queue.ready.is_empty() => return Next::WaitEmpty,
            Some(Turn::Never) => None,
            None => self.next_ready(slot, may_join),
        };
        let may_be_needed = may_join || self.groups.are_held_by(slot);
        match unit.or_else(|| self.next_solitary(slot)) {
            Some(unit) => Next::Take(unit),
            None if may_be_needed && self.queue.solitary.is_empty() => Next::WaitWithProcess,
            None => Next::WaitEmpty,
        }
    }

    /// A unit that tolerates neighbours: one that no slot holds or else, if it `may_join`, one that
    /// some slot does.
    fn next_ready(&mut self, slot: SlotId, may_join: bool) -> Option<UnitIndex> {
        let suits = |unit: UnitIndex| {
            self.groups.have_work_for(slot, &self.queue, unit)
                && !self.awaits_resources(slot, unit)
                && !self.is_promised_to_another(slot, unit)
        };
        let ready = || self.queue.ready.iter();
        let promised = self
            .promised_unit(slot)
            .and_then(|promised| ready().position(|unit| *unit == promised));
        match promised.or_else(|| ready().position(|unit| suits(*unit))) {
            Some(position) => self.queue.ready.remove(position),
            None if may_join => self.queue.longest_shareable(suits),
            None => None,
        }
    }

    /// A job for several devices starts whenever they are free, as they are when a run begins.
    fn is_next_for_several_devices(&self) -> bool {
        let next = self
            .queue
            .solitary
            .front()
            .map(|unit| self.queue.pass(*unit).terms.neighbours);
        self.replay.is_none() && matches!(next, Some(Neighbours::NoneOnItsDevices(2..)))
    }

    /// Why a job cannot have the devices that it needs. In a lane that runs without any, it is for
    /// the test to skip.
    fn check_device_count(&self, neighbours: Neighbours) -> Result<(), String> {
        let needed = neighbours.devices_needed();
        let usable = self.occupancy.devices_in_service();
        if needed > usable && !self.settings.devices.is_empty() {
            return Err(format!(
                "it needs {needed} devices, and the lane has {usable}"
            ));
        }
        Ok(())
    }

    /// A unit that must have its devices or the machine to itself, if it can start now. No device is
    /// emptied for one while there is other work, so most of them go last.
    fn next_solitary(&mut self, slot: SlotId) -> Option<UnitIndex> {
        let unit = *self.queue.solitary.front()?;
        let neighbours = self.queue.pass(unit).terms.neighbours;
        if self.occupancy.is_occupied(slot)
            || !self.occupancy.admits(slot, neighbours)
            || !self.groups.have_work_for(slot, &self.queue, unit)
            || self.awaits_resources(slot, unit)
        {
            return None;
        }
        self.queue.solitary.pop_front()
    }

    fn assign(&mut self, slot: SlotId, index: UnitIndex) {
        let terms = self.queue.pass(index).terms;
        let is_helper = self.queue.unit(index).holders > 0;
        if let Some(process) = &mut self.slot(slot).process {
            process.promised_unit = None;
        }
        self.queue.hold(index);
        self.occupancy.occupy(slot, terms.neighbours);
        let mut job = Job {
            owner: Owner {
                index,
                unit: self.queue.unit(index).id.clone(),
                terms,
            },
            stage: Stage::MakeWay,
            needs_own_process: terms.need_own_process()
                || self.lane.suite.isolation != Isolation::Worker,
            is_helper,
            replayed_process: self
                .replay
                .as_ref()
                .map_or(0, |replay| replay.process_of(index)),
            claimed: Vec::new(),
            doubtful: Vec::new(),
            new_order: Vec::new(),
            working_since: self.now,
            grants: self
                .check_device_count(terms.neighbours)
                .and_then(|()| self.meet_ties(slot, index)),
        };
        // Claiming before importing means that no worker imports a file only to find it finished.
        self.claim(slot, &mut job);
        self.slot(slot).job = Some(job);
    }

    /// Unless the job still has tests, gives it as many as one request should take.
    pub(super) fn claim(&mut self, slot: SlotId, job: &mut Job) {
        if !job.claimed.is_empty() {
            return;
        }
        let size = self.settings.request_size;
        let unit = job.owner.index;
        let waiting = self.queue.pass(unit).tests.len();
        let mut most = if self.lane.suite.isolation == Isolation::Test {
            1
        } else {
            size.tests
        };
        if self.lane.workers.split_files && self.settings.slots > 1 {
            // Shares shrink towards the end, so that all slots finish together at the cost of few
            // processes.
            most = most.min(waiting.div_ceil(2 * self.settings.slots));
        }
        // A whole unit needs no names on a command line, so that it can have one process.
        let is_whole_unit = most >= waiting && self.queue.unit(unit).is_all_listed(waiting);
        let mut bytes = 0;
        while job.claimed.len() < most
            && (bytes < size.bytes || is_whole_unit)
            && let Some(position) = self.groups.first_for(slot, &self.queue, unit)
            && let Some(test) = self.queue.pass_mut(unit).tests.remove(position)
        {
            // A replay keeps each unit in its recorded slot.
            if let Some(group) = self.queue.unit(unit).group_of(&test)
                && self.replay.is_none()
            {
                self.groups.give(group, slot);
            }
            bytes += test
                .name()
                .map_or(0, |name| name.len() + size.bytes_per_name);
            job.claimed.push(test);
        }
    }

    /// For a job whose process cannot run its tests. If the pass is shared, they are left to the
    /// other process, and the answer is true.
    pub(super) fn leave_to_others(&mut self, job: &Job) -> bool {
        let is_shared = job.is_helper || self.queue.unit(job.owner.index).holders > 1;
        self.queue.pass_mut(job.owner.index).is_closed_to_helpers |= is_shared;
        is_shared
    }

    /// Drops what is left of the job's pass, which leaves those tests `not-run`.
    pub(super) fn give_up(&mut self, slot: SlotId, job: &mut Job, reason: String) {
        let is_tied_test = self.queue.unit(job.owner.index).ties().is_some()
            && job.claimed == [Subject::WholeUnit];
        let pass = self.queue.pass_mut(job.owner.index);
        let any_left = !pass.is_spent() || !job.claimed.is_empty();
        pass.is_unlisted = false;
        pass.tests.clear();
        job.claimed.clear();
        if any_left && job.owner.terms.is_audit() {
            self.fail_audit(slot, &job.owner, &reason);
        } else if any_left && is_tied_test {
            self.record_not_run(slot, &job.owner, Subject::WholeUnit, reason);
        } else if any_left {
            self.has_gap = true;
            self.record(Record::GaveUp {
                unit: job.owner.unit.to_string(),
                reason,
            });
        }
    }

    /// Ends a job, and hands back the tests that it has not finished.
    pub(super) fn release(&mut self, slot: SlotId, job: Job) {
        let Job {
            owner,
            claimed,
            doubtful,
            new_order,
            working_since,
            ..
        } = job;
        // What happened on a dead device says nothing about the test, so it runs again on another.
        if self.occupancy.standing(slot) == Standing::Retired {
            for test in doubtful {
                self.queue.retry(
                    owner.index,
                    test,
                    owner.terms.for_free_retry(owner.terms.neighbours),
                );
            }
        }
        // An audit is no part of what the unit takes.
        let seconds = if owner.terms.is_audit() {
            0.0
        } else {
            rounded_seconds(self.now.since(working_since))
        };
        self.claims.release(slot);
        self.record_step(
            owner.index,
            Record::Left {
                at: self.journal_time(),
                slot: slot.0,
                seconds,
            },
        );
        let is_done = self.queue.release(owner.index, claimed, self.now);
        self.queue.put_first(&new_order);
        if is_done {
            self.record_unexplained_end(slot, owner.index);
        }
        if is_done && !self.queue.unit(owner.index).is_borrowed {
            self.effects.push(Effect::UnitDone(owner.unit));
        }
        self.has_changed = true;
    }
}
