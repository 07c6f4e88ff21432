//! One slot's life: takes jobs, and decides when its process is kept, replaced or ended.

use std::cell::RefMut;
use std::time::Duration;

use anyhow::Result;
use shardwatch_gpu_probes::Health;
use shardwatch_reports::text;

use super::Shared;
use super::matching::Found;
use super::seats::Standing;
use super::serve::Serving;
use super::state::{Job, Next, Owner, State};
use super::worker::Worker;
use crate::clock::{self, Instant};
use crate::probe;
use crate::runners::{Absence, Name, Request, Target};

/// What a worker gets to tear down in once the run is stopping.
pub(super) const TEARDOWN_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Slot<'a, 'b> {
    pub(super) shared: &'b Shared<'a>,
    pub(super) index: usize,
    pub(super) worker: Option<Worker<'a>>,
    /// The journal's number for the current or next process, and the lineage of its jobs.
    process: (u64, u64),
    /// When the current job's own work began, which is after any start-up.
    pub(super) working_since: Instant,
}

impl<'a, 'b> Slot<'a, 'b> {
    pub(super) fn new(shared: &'b Shared<'a>, index: usize) -> Self {
        Self {
            shared,
            index,
            worker: None,
            process: (0, 0),
            working_since: Instant::now(),
        }
    }

    /// Never held across an `await`.
    pub(super) fn state(&self) -> RefMut<'b, State<'a>> {
        self.shared.state.borrow_mut()
    }

    pub(super) async fn work(mut self) {
        if let Err(error) = self.take_jobs().await {
            self.state().abort(error);
            self.discard().await;
        }
        self.vacate();
    }

    async fn take_jobs(&mut self) -> Result<()> {
        loop {
            let next = self.state().next(self.index);
            match next {
                Next::Job(job) => self.run(job).await?,
                Next::Wait { keep: false, .. } if self.worker.is_some() => self.dismiss().await?,
                Next::Wait { until, .. } => self.wait_for_change(until).await,
                Next::Done => return self.dismiss().await,
            }
            if self.worker.is_none() {
                self.vacate();
            }
        }
    }

    fn vacate(&self) {
        if self.state().seats.is_occupied(self.index) {
            self.state().seats.vacate(self.index);
            self.shared.changed.notify_waiters();
        }
    }

    async fn wait_for_change(&self, until: Option<Instant>) {
        tokio::select! {
            () = self.shared.changed.notified() => {}
            _ = self.shared.setting.stop.wait() => {}
            () = clock::sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
        }
    }

    async fn run(&mut self, mut job: Job) -> Result<()> {
        self.make_way(&job).await?;
        if self.worker.is_none() {
            self.process = (self.state().new_process(), job.lineage);
        }
        self.state().begin(self.index, &job.owner, self.process.0);
        self.working_since = Instant::now();
        self.run_tests(&mut job).await?;
        if job.own_process {
            self.dismiss().await?;
        }
        if self.worker.is_none() {
            self.device_is_usable().await;
        } else if !self.device_is_usable().await {
            self.dismiss_quietly().await;
        }
        self.state()
            .release(self.index, job, self.working_since.elapsed().as_secs_f64());
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Ends a warm process that cannot serve `job`, or has it tear down what the job does not
    /// share.
    async fn make_way(&mut self, job: &Job) -> Result<()> {
        let Some(worker) = &self.worker else {
            return Ok(());
        };
        // A process imports a file once, so it cannot run it afresh.
        if job.own_process || job.lineage != self.process.1 || worker.has_run(job.owner.index) {
            return self.dismiss().await;
        }
        // A new process is cheaper than an audit of all that this one has run. With one slot,
        // though, which files share a process is the same in every run, and the expected hang or
        // crash may depend on it.
        let setting = self.shared.setting;
        if setting.proves_green
            && self.shared.slots > 1
            && setting.lane.expects_to_lose_a_process(&job.owner.name)
        {
            return self.dismiss().await;
        }
        let folder = |owner: &Owner| {
            owner
                .name
                .rsplit_once('/')
                .map(|(folder, _)| folder.to_owned())
        };
        if let Some(last) = worker
            .history
            .last()
            .filter(|last| worker.left_open || folder(last) != folder(&job.owner))
            .cloned()
        {
            self.serve(
                &mut Serving::new(&last, None),
                &Request::Leave {
                    next: &job.owner.name,
                },
            )
            .await?;
        }
        Ok(())
    }

    async fn run_tests(&mut self, job: &mut Job) -> Result<()> {
        let runner = self.shared.setting.runner;
        let owner = job.owner.clone();
        if let Some(absence) = runner.absence(&owner.name) {
            self.account_for_absence(job, absence);
            return Ok(());
        }
        let is_uncollected = self.state().queue.pass(owner.index).uncollected;
        let mut found = None;
        if is_uncollected || runner.is_resident() {
            if !self.may_go_on(job).await {
                return Ok(());
            }
            found = self.collect(job).await?;
            if found.is_none() {
                return Ok(());
            } else if runner.is_resident() && self.worker.is_none() {
                self.cannot_go_on(
                    job,
                    "the session was stopped as soon as its file was collected".into(),
                );
                return Ok(());
            }
            self.shared.changed.notify_waiters();
        }
        // Only a resident process is told a test by its position.
        let found = found.filter(|_| runner.is_resident());
        let position = |name: &Name| match (&found, name) {
            (Some(found), Some(name)) => found.position(name),
            _ => Some(0),
        };
        loop {
            self.state().claim(job);
            if job.claimed.is_empty()
                || !self.may_go_on(job).await
                || (runner.is_resident() && self.worker.is_none())
            {
                return Ok(());
            }
            let targets: Vec<_> = job
                .claimed
                .iter()
                .filter_map(|name| {
                    Some(Target {
                        name: name.clone(),
                        index: position(name)?,
                    })
                })
                .collect();
            if targets.is_empty() {
                if self.state().leave_to_others(job) {
                    return Ok(());
                }
                for name in std::mem::take(&mut job.claimed) {
                    let reason =
                        "a new process did not collect it: its id differs between processes";
                    self.state()
                        .not_run(self.index, &owner, name, reason.into());
                }
                continue;
            }
            let next = self
                .state()
                .queue
                .pass(owner.index)
                .tests
                .front()
                .and_then(position);
            let needs = self.state().strikes.needs();
            let mut serving = Serving::new(&owner, Some(self.file_deadline(&owner)));
            serving.alias = found.as_ref().and_then(|found| found.alias(&targets[0]));
            self.serve(
                &mut serving,
                &Request::Run {
                    unit: &owner.name,
                    tests: &targets,
                    next,
                    needs: &needs,
                },
            )
            .await?;
            let mut positions = 0..;
            job.claimed.retain(|_| {
                !positions
                    .next()
                    .is_some_and(|position| serving.finished.contains(&position))
            });
            self.worker
                .iter_mut()
                .for_each(|worker| worker.left_open = next.is_some());
            if serving.finished.is_empty() {
                self.cannot_go_on(job, serving.why_nothing_ran());
                return Ok(());
            }
        }
    }

    /// Returns where this process has each test, if it has a list.
    async fn collect(&mut self, job: &mut Job) -> Result<Option<Found>> {
        let runner = self.shared.setting.runner;
        let owner = job.owner.clone();
        let refusal = |need: &crate::runners::Need| self.state().strikes.refusal(&need.what);
        if let Some(refusal) = runner
            .start_up_needs(&owner.name)
            .iter()
            .find_map(refusal)
            .filter(|_| self.worker.is_none())
        {
            self.cannot_go_on(job, refusal);
            return Ok(None);
        }
        let mut serving = Serving::new(&owner, Some(self.file_deadline(&owner)));
        let needs = self.state().strikes.needs();
        self.serve(
            &mut serving,
            &Request::Collect {
                unit: &owner.name,
                needs: &needs,
            },
        )
        .await?;
        if let Some(absence) = serving.absence.take() {
            self.account_for_absence(job, absence);
        } else if serving.found.is_none() {
            self.cannot_go_on(job, serving.why_nothing_ran());
        }
        Ok(serving.found)
    }

    /// Only the user's own settings excuse a unit from running, and only before any of its tests is
    /// known.
    fn account_for_absence(&self, job: &mut Job, absence: Absence) {
        let owner = job.owner.clone();
        let is_uncollected = self.state().queue.pass(owner.index).uncollected;
        match absence {
            Absence::LeftOut(why) if is_uncollected => {
                self.state()
                    .note("ignored", format!("{} has no tests: {why}", owner.name));
                self.state().collected(self.index, &owner, Vec::new(), None);
            }
            Absence::LeftOut(why) | Absence::Missing(why) => self.cannot_go_on(job, why),
        }
    }

    /// The job's process cannot run its tests, and a new one would do no better.
    fn cannot_go_on(&self, job: &mut Job, reason: String) {
        let mut state = self.state();
        if self.shared.setting.stop.get().is_none() && !state.leave_to_others(job) {
            state.give_up(self.index, job, reason);
        }
    }

    fn file_deadline(&self, owner: &Owner) -> Instant {
        self.state().queue.deadline(
            owner.index,
            self.shared.setting.lane.file_timeout_of(&owner.name),
        )
    }

    async fn may_go_on(&mut self, job: &mut Job) -> bool {
        let usable = self.device_is_usable().await;
        if self.file_deadline(&job.owner).remaining().is_zero() {
            let limit = text::seconds(
                self.shared
                    .setting
                    .lane
                    .file_timeout_of(&job.owner.name)
                    .as_secs_f64(),
            );
            self.state().give_up(
                self.index,
                job,
                format!("its file had used up its file-timeout ({limit})"),
            );
            return false;
        }
        usable && self.shared.setting.stop.get().is_none()
    }

    /// Waits for any probe that another slot has called for, which has a deadline of its own.
    async fn device_is_usable(&self) -> bool {
        loop {
            let standing = self.state().seats.standing(self.index);
            if standing != Standing::Doubted || self.shared.setting.stop.get().is_some() {
                return standing != Standing::Retired;
            }
            self.wait_for_change(None).await;
        }
    }

    /// Has the process exit. Trouble on its way out belongs to the last unit that it ran.
    pub(super) async fn dismiss(&mut self) -> Result<()> {
        let Some(last) = self
            .worker
            .as_ref()
            .and_then(|worker| worker.history.last().cloned())
        else {
            return Ok(());
        };
        if self.shared.setting.stop.get().is_some() && !self.state().queue.is_finished() {
            self.dismiss_quietly().await;
            return Ok(());
        }
        let red = self.worker.as_ref().is_some_and(|worker| worker.had_red);
        Box::pin(self.serve(&mut Serving::new(&last, None), &Request::Exit { red })).await
    }

    /// Lets a process whose word no longer counts release what it holds, if it can do so quickly.
    pub(super) async fn dismiss_quietly(&mut self) {
        let setting = self.shared.setting;
        if let Some(worker) = self
            .worker
            .as_mut()
            .filter(|_| setting.runner.is_resident())
            && worker.decoder.send(&Request::Exit { red: true }).is_ok()
        {
            tokio::select! {
                () = worker.winds_up_within(setting.lane.kill_grace.max(TEARDOWN_GRACE)) => {}
                () = setting.stop.after(TEARDOWN_GRACE) => {}
            }
        }
        self.discard().await;
    }

    /// Ends whatever is left of the worker's tree, and then looks after its device.
    pub(super) async fn discard(&mut self) {
        let setting = self.shared.setting;
        if let Some(worker) = self.worker.take() {
            let leftovers = worker.tree.end(setting.lane.kill_grace, setting.stop).await;
            let units: Vec<_> = worker
                .history
                .iter()
                .rev()
                .map(|owner| &*owner.name)
                .collect();
            let units = text::some_of(&units, 5);
            let mut state = self.state();
            if !worker.unproved.is_empty() {
                state.unproved.push(worker.unproved);
            }
            if !leftovers.leaks.is_empty() {
                state.note(
                    "leak",
                    format!(
                        "killed {}, left running by {units}",
                        text::some_of(&leftovers.leaks, 5)
                    ),
                );
            }
            if !leftovers.survivors.is_empty() {
                state.note(
                    "unkillable",
                    format!(
                        "abandoned after SIGKILL, from {units}: {}",
                        text::some_of(&leftovers.survivors, 5)
                    ),
                );
                state.doubt(self.index);
            }
        }
        if *self.state().seats.doubts(self.index) {
            self.probe_again().await;
            *self.state().seats.doubts(self.index) = false;
            self.shared.changed.notify_waiters();
        }
    }

    async fn probe_again(&self) {
        let setting = self.shared.setting;
        let devices = self.state().seats.devices(self.index);
        for device in devices {
            let began = Instant::now();
            match probe::prove(
                setting.host,
                setting.lane,
                &setting.devices[device],
                setting.stop,
            )
            .await
            {
                Ok(_) => self.state().confirm_skips(device, began),
                // Neighbours may be holding all the memory of a device that is fine.
                Err(failure)
                    if failure.health == Health::OutOfMemory || setting.stop.get().is_some() => {}
                Err(failure) => self.state().retire_device(device, &failure.to_string()),
            }
        }
    }
}
