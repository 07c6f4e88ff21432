//! Takes a job through its stages: make way, begin, open, run until done, and finish.

use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::text;
use shardwatch_runners::{Absence, Isolation, Request, Traits};

use super::occupancy::Standing;
use super::pass::UnitIndex;
use super::slot::{Answer, FileDeadline, Job, Serving, Stage};
use super::state::Schedule;
use crate::protocol::{Manner, SlotId};

impl Schedule<'_> {
    /// Takes the slot's job one stage further, and says whether it could.
    pub(super) fn step_job(&mut self, slot: SlotId) -> bool {
        let Some(mut job) = self.slot(slot).job.take() else {
            return false;
        };
        // Another slot has called for a probe of this device, which has a deadline of its own.
        let awaits_probe = self.occupancy.standing(slot) == Standing::Doubted && !self.is_stopping;
        let has_process = self.slots[slot.0].process.is_some();
        let mut has_moved = true;
        job.stage = match std::mem::replace(&mut job.stage, Stage::Finish) {
            Stage::MakeWay => self.make_way(slot, &job),
            Stage::Begin => self.begin(slot, &mut job),
            Stage::Answered(serving) => self.take_answer(slot, &mut job, *serving),
            Stage::Finish if job.needs_own_process && has_process => {
                self.dismiss(slot);
                Stage::Finish
            }
            stage if awaits_probe || matches!(stage, Stage::Requested) => {
                has_moved = false;
                stage
            }
            Stage::Open => self.open(slot, &mut job),
            Stage::Run => self.run(slot, &mut job),
            _ if has_process && self.occupancy.standing(slot) == Standing::Retired => {
                self.end_process(slot, Manner::Politely);
                Stage::Finish
            }
            _ => {
                self.release(slot, job);
                return true;
            }
        };
        self.slot(slot).job = Some(job);
        has_moved
    }

    /// Has a warm process exit if it cannot serve the job, or else tear down what the job does not
    /// share.
    fn make_way(&mut self, slot: SlotId, job: &Job) -> Stage {
        let state = &self.slots[slot.0];
        let Some(process) = &state.process else {
            return Stage::Begin;
        };
        // A new process is cheaper than an audit of all that this one has run. With one slot,
        // though, which files share a process is the same in every run, and the expected hang or
        // crash may depend on it.
        let would_need_audit = self.settings.proves_green
            && self.settings.slots > 1
            && self.lane.rules.expects_to_lose_a_process(&job.owner.unit);
        if job.needs_own_process
            || job.owner.terms.env != process.env
            || job.replayed_process != state.replayed_process
            || would_need_audit
        {
            self.dismiss(slot);
        } else {
            let request = Request::Leave {
                next: job.owner.unit.clone(),
                had_red: process.had_red,
            };
            self.ask_about_last_unit(slot, request);
        }
        Stage::Begin
    }

    fn begin(&mut self, slot: SlotId, job: &mut Job) -> Stage {
        if self.slots[slot.0].process.is_none() {
            self.process_count += 1;
            self.slots[slot.0].process_number = self.process_count;
            self.slots[slot.0].replayed_process = job.replayed_process;
        }
        job.working_since = self.now;
        self.record_step(
            job.owner.index,
            Record::Began {
                at: self.journal_time(),
                slot: slot.0,
                process: self.slots[slot.0].process_number,
                unit: job.owner.unit.to_string(),
                device: self.device_label(slot),
            },
        );
        self.note_matched_rules(job.owner.index, None);
        Stage::Open
    }

    fn open(&mut self, slot: SlotId, job: &mut Job) -> Stage {
        if !self.may_go_on(slot, job) {
            return Stage::Finish;
        }
        let request = Request::Open {
            unit: job.owner.unit.clone(),
            known: self.queue.unit(job.owner.index).contents.listed.clone(),
            needs: self.strikes.needs(),
        };
        let file_deadline = self.file_deadline(job.owner.index);
        self.ask(slot, job.owner.clone(), request, file_deadline);
        Stage::Requested
    }

    fn run(&mut self, slot: SlotId, job: &mut Job) -> Stage {
        self.claim(slot, job);
        if job.claimed.is_empty() {
            return Stage::Finish;
        }
        if self.skip_quarantined(slot, job) {
            return Stage::Run;
        }
        if !self.may_go_on(slot, job) {
            return Stage::Finish;
        }
        let unit = job.owner.index;
        let may_go_on = self.lane.suite.isolation != Isolation::Test;
        let next = self
            .groups
            .first_for(slot, &self.queue, unit)
            .filter(|_| may_go_on)
            .and_then(|first| self.first_to_run(unit, first));
        let next_unit = match next {
            Some(_) => None,
            None => self.promise_next_unit(slot, job),
        };
        let request = Request::Run {
            next_unit,
            unit: job.owner.unit.clone(),
            tests: job.claimed.clone(),
            is_whole_unit: self.queue.unit(unit).is_all_listed(job.claimed.len()),
            next: next.map(|position| self.queue.pass(unit).tests[position].clone()),
            needs: self.strikes.needs(),
            grants: job.grants.clone().unwrap_or_default(),
        };
        let file_deadline = self.file_deadline(job.owner.index);
        self.ask(slot, job.owner.clone(), request, file_deadline);
        Stage::Requested
    }

    /// When the unit's current pass will have used up its `file-timeout`, if it has one.
    fn file_deadline(&mut self, unit: UnitIndex) -> Option<FileDeadline> {
        let limit = self.file_timeout_of(unit)?.after;
        let at = self.queue.pass_mut(unit).deadline(limit, self.now);
        Some(FileDeadline { at, limit })
    }

    /// Whether the job may make another request.
    fn may_go_on(&mut self, slot: SlotId, job: &mut Job) -> bool {
        if let Some(reason) = self
            .failures
            .end_unit(job.owner.index)
            .or(job.grants.clone().err())
        {
            self.give_up(slot, job, reason);
            return false;
        }
        if let Some(FileDeadline { at, limit }) = self.file_deadline(job.owner.index)
            && self.now >= at
        {
            let limit = text::seconds(limit.as_secs_f64());
            self.give_up(
                slot,
                job,
                format!("its file had used up its file-timeout ({limit})"),
            );
            return false;
        }
        !self.is_winding_up() && self.occupancy.standing(slot) != Standing::Retired
    }

    /// Takes in how a request to open or to run has ended.
    fn take_answer(&mut self, slot: SlotId, job: &mut Job, serving: Serving) -> Stage {
        let mut positions = 0..;
        job.claimed.retain(|_| {
            positions
                .next()
                .is_some_and(|position| !serving.finished.contains(&position))
        });
        let why_not = match &serving.answer {
            Answer::Opened if serving.cannot_go_on => {
                "the session was stopped as soon as its file was collected".into()
            }
            Answer::Opened => {
                // Its tests can now be shared.
                self.has_changed = true;
                return Stage::Run;
            }
            // Only the user's own settings excuse a unit, and only before any of its tests is
            // known.
            Answer::Absent(Absence::LeftOut(why))
                if self.queue.pass(job.owner.index).is_unlisted =>
            {
                self.note(
                    NoteKind::Ignored,
                    format!("{} has no tests: {why}", job.owner.unit),
                );
                self.take_listing(slot, &job.owner, Vec::new(), None, Traits::default());
                return Stage::Finish;
            }
            Answer::Absent(Absence::LeftOut(why) | Absence::Missing(why)) => why.clone(),
            Answer::Banned(need) => self
                .strikes
                .explain_ban(need)
                .unwrap_or_else(|| need.clone()),
            Answer::Reordered(units) => {
                job.new_order = units.clone();
                return Stage::Finish;
            }
            Answer::Declined => {
                self.leave_to_others(job);
                return Stage::Finish;
            }
            Answer::NotFound => return self.pass_over_claimed(slot, job),
            Answer::Nothing if serving.finished.is_empty() => serving.why_nothing_ran(),
            Answer::Nothing if serving.cannot_go_on => return Stage::Finish,
            Answer::Nothing => {
                // A framework that takes a few at a time is not to be sent a long list for each.
                if serving.had_a_process {
                    let unfinished = std::mem::take(&mut job.claimed);
                    self.queue.hand_back(job.owner.index, unfinished);
                }
                return Stage::Run;
            }
        };
        // Another process would do no better.
        if !self.is_stopping && !self.leave_to_others(job) {
            self.give_up(slot, job, why_not);
        }
        Stage::Finish
    }

    /// For tests that the job's process does not have.
    fn pass_over_claimed(&mut self, slot: SlotId, job: &mut Job) -> Stage {
        if self.leave_to_others(job) {
            return Stage::Finish;
        }
        let mut claimed = std::mem::take(&mut job.claimed);
        // The unit's listing may have been corrected meanwhile.
        claimed.retain(|test| self.queue.unit(job.owner.index).lists(test));
        for test in claimed {
            let reason = "a new process did not collect it: its id differs between processes";
            self.record_not_run(slot, &job.owner, test, reason.into());
        }
        Stage::Run
    }
}
