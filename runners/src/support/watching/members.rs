//! Gathers the events of a followed line, and knows where its jobs' processes are.

use std::collections::HashMap;
use std::time::Duration;

use shardwatch_watchdog::{Branch, ProcessId};

use super::Sightings;
use crate::api::{Event, HarnessId, JobEnd, JobId, JobStart, LineEvent, MemberEvent, MemberId};
use crate::model::SuiteLimit;

#[derive(Default)]
pub(crate) struct Members {
    pub events: Vec<Event>,
    pub sightings: Sightings,
    /// How many jobs and harnesses have been given a name.
    count: u64,
    processes: HashMap<JobId, Branch>,
    harnesses: HashMap<JobId, ProcessId>,
}

impl Members {
    pub(crate) fn new(sightings: Sightings) -> Self {
        Self {
            sightings,
            ..Self::default()
        }
    }

    pub(crate) fn tell(&mut self, member: MemberId, event: MemberEvent) {
        let event = LineEvent::Member(member, event.into());
        self.events.push(Event::Line(event));
    }

    /// For a harness that is not the whole line.
    pub(crate) fn new_harness(&mut self) -> HarnessId {
        self.count += 1;
        HarnessId(format!("watched-{}", self.count))
    }

    pub(crate) fn begin_job(&mut self, start: JobStart) -> JobId {
        self.count += 1;
        let job = JobId(self.count);
        self.tell(MemberId::Job(job), MemberEvent::JobBegan(start));
        job
    }

    /// Tells of the harness's own `limit` for the job, of which `spent` may have passed.
    pub(crate) fn limit_job(&mut self, job: JobId, limit: Option<SuiteLimit>, spent: Duration) {
        let event = MemberEvent::Limit {
            limit,
            is_enforced: limit.is_some_and(|limit| limit.after.is_some()),
            spent,
        };
        self.tell(MemberId::Job(job), event);
    }

    pub(crate) fn end_job(&mut self, job: JobId, end: JobEnd) {
        self.forget(job);
        self.tell(MemberId::Job(job), MemberEvent::JobEnded(end));
    }

    pub(crate) fn forget(&mut self, job: JobId) {
        self.processes.remove(&job);
        self.harnesses.remove(&job);
    }

    pub(crate) fn set_processes(&mut self, job: JobId, branch: Branch) {
        self.processes.insert(job, branch);
    }

    pub(crate) fn set_harness(&mut self, job: JobId, process: ProcessId) {
        self.harnesses.insert(job, process);
    }

    pub(crate) fn processes_of(&self, job: JobId) -> Option<Branch> {
        self.processes.get(&job).copied()
    }

    pub(crate) fn harness_of(&self, job: JobId) -> Option<ProcessId> {
        self.harnesses.get(&job).copied()
    }
}
