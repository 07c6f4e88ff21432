//! Turns what a followed line's Python processes say into events, and passes on the answers.
//!
//! The other side is the package `follow` of the pytest plugin, which arrives by `PYTHONPATH`.

mod jobs;
mod messages;
mod plan;
mod process;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use shardwatch_watchdog::{
    Capture, Channel, ProcessId, Spec, Termination, is_alive, stand_in, termination_of_child,
};

use self::messages::{Envelope, Exit, Join, Message, StartedTest};
use self::plan::{Placed, Plan};
use self::process::{Doing, Life, Process};
use crate::api::{
    Closed, Closing, Directive, Event, HarnessId, Joining, LineEvent, MemberEvent, MemberId,
    Position, ProcessFolder, Treatment, WorkerSetting,
};
use crate::frameworks::pytest::protocol::messages::Gate;
use crate::frameworks::pytest::setup::plugin;
use crate::model::{Absence, Report, Status, SuiteLimit};
use crate::output::faulthandler::Dump;
use crate::support::watching::Members;

pub(super) struct Pythons {
    setting: WorkerSetting,
    /// What the line has printed that belongs to no test, since any harness closed.
    outside: Capture,
    processes: BTreeMap<ProcessId, Process>,
    plans: HashMap<HarnessId, Plan>,
    /// Where they reach us.
    folder: Option<ProcessFolder>,
}

impl Pythons {
    pub(super) fn new(setting: WorkerSetting) -> Self {
        Self {
            outside: setting.capture(),
            setting,
            processes: BTreeMap::new(),
            plans: HashMap::new(),
            folder: None,
        }
    }

    pub(super) fn setting(&self) -> &WorkerSetting {
        &self.setting
    }

    /// Has each Python below `spec` tell of its harness through `folder`. `settings` are for
    /// `member.py`.
    pub(super) fn invite(
        &mut self,
        spec: Spec,
        folder: ProcessFolder,
        settings: &Value,
    ) -> Result<Spec> {
        let folder = self.folder.insert(folder);
        std::fs::write(folder.file("settings"), settings.to_string())
            .context("cannot write a temporary file")?;
        let mut spec = plugin::add_observer_to(spec, &self.setting.scratch, folder.path.as_str())?
            .channel(Channel::Named(folder.file(stand_in::EVENTS)));
        spec.crash_pipe = Some(Dump::crash_pipe(&folder.path));
        Ok(spec)
    }

    pub(super) fn has_member(&self) -> bool {
        let mut processes = self.processes.values();
        processes.any(|process| process.membership.is_some())
    }

    pub(super) fn output_outside_tests(&self) -> String {
        self.outside.peek()
    }

    /// Output is a test's own if no other test can have printed it.
    pub(super) fn take_output(&mut self, bytes: &[u8]) {
        let is_printing =
            |process: &&mut Process| process.doing == Doing::Test { is_captured: false };
        let mut printing = self.processes.values_mut().filter(is_printing);
        match (printing.next(), printing.next()) {
            (Some(only), None) => only.output.push(bytes),
            _ => self.outside.push(bytes),
        }
    }

    pub(super) fn take_message(&mut self, line: &[u8], members: &mut Members) -> Result<()> {
        let Envelope { from, message } = serde_json::from_slice(line)?;
        match message {
            Message::Hello { folder, greeting } => {
                let shared = self.folder.as_ref().context("it has not been started")?;
                let process = Process::new(shared.file(&folder), greeting, self.setting.capture())?;
                self.processes.insert(from, process);
            }
            Message::Reaped {
                status,
                was_signalled,
            } => self.take_reaped(from, status, was_signalled, members),
            Message::JobBegan(began) => {
                let process = self
                    .processes
                    .get_mut(&from)
                    .context("it has not said hello")?;
                process.job = Some(jobs::begin(began, from, members));
            }
            Message::JobEnded(ended) => {
                let process = self
                    .processes
                    .get_mut(&from)
                    .context("it has not said hello")?;
                let job = process.job.context("it has begun no job")?;
                process.job.take_if(|_| !ended.waits);
                members.end_job(job, jobs::job_end(ended, process.output.take()));
            }
            Message::WorkerLost { worker, status } => {
                self.take_lost_worker(from, &worker, status, members)
            }
            message => {
                if let Some(event) = self.event_of(from, message, members)? {
                    members.tell(MemberId::Process(from), event);
                }
            }
        }
        Ok(())
    }

    /// Any events that must come before the one that is returned have been told.
    fn event_of(
        &mut self,
        from: ProcessId,
        message: Message,
        members: &mut Members,
    ) -> Result<Option<MemberEvent>> {
        let process = self
            .processes
            .get_mut(&from)
            .context("it has not said hello")?;
        Ok(Some(match message {
            Message::Join(join) => {
                let joining = Joining {
                    harness: join.harness.clone(),
                    is_leader: join.is_leader,
                    stand_in: join.stand_in,
                    can_retry: join.can_retry,
                    worker: join.worker.clone(),
                };
                process.membership = Some(join);
                process.doing = Doing::Other;
                MemberEvent::Joined(joining)
            }
            Message::InUnit { unit } => {
                process.doing = if unit.is_some() {
                    Doing::UnitsCode
                } else {
                    Doing::Other
                };
                MemberEvent::InUnit(unit.map(Into::into))
            }
            Message::UnitResult { unit, skip_reason } => {
                let status = skip_reason
                    .as_ref()
                    .map_or(Status::Failed, |_| Status::Skipped);
                let report = Report {
                    status,
                    reason: skip_reason.unwrap_or_default(),
                    ..process.take_report()
                };
                MemberEvent::UnitResult {
                    unit: unit.into(),
                    report,
                    output: process.output.take(),
                }
            }
            Message::Absent {
                unit,
                reason,
                is_left_out: true,
            } => MemberEvent::Absent(unit.into(), Absence::LeftOut(reason)),
            Message::Absent { unit, reason, .. } => {
                MemberEvent::Absent(unit.into(), Absence::Missing(reason))
            }
            Message::Collected { units, dropped } => {
                let plan = plan_of(&mut self.plans, process)?;
                let (collection, mut listing) = plan.take_collection(units, &self.setting.secrets);
                process.collection = collection;
                listing.dropped = dropped;
                members.tell(MemberId::Process(from), MemberEvent::Listed(listing));
                MemberEvent::WantsWork
            }
            Message::Listed { tests } => {
                let placed = |number| Placed {
                    position: number,
                    number,
                };
                process.collection = (0..tests.len()).map(placed).collect();
                members.tell(
                    MemberId::Process(from),
                    MemberEvent::Listed(jobs::listing(tests)),
                );
                MemberEvent::WantsWork
            }
            Message::Started { test, is_captured } => {
                process.doing = Doing::Test { is_captured };
                MemberEvent::Started(self.number_of(from, test, members)?)
            }
            Message::Limit {
                seconds,
                is_own,
                is_enforced,
            } => MemberEvent::Limit {
                limit: seconds.map(|seconds| SuiteLimit::new(seconds, "pytest-timeout", is_own)),
                is_enforced,
                spent: Duration::ZERO,
            },
            Message::TimedOut => MemberEvent::TimedOut,
            Message::Progress => MemberEvent::Progress,
            Message::SharedSetUp => MemberEvent::SharedSetUp,
            Message::Interrupted => MemberEvent::Interrupted,
            Message::Output { text } => {
                process.output.push(text.as_bytes());
                return Ok(None);
            }
            Message::Problem(sent) => {
                let problems = sent.into_problems();
                process.latest_problems.clone_from(&problems);
                for problem in problems {
                    process.problems.add(problem).map_err(anyhow::Error::msg)?;
                }
                return Ok(None);
            }
            Message::Unsettled { test } => {
                process.unsettled_test = test;
                return Ok(None);
            }
            Message::Rerun => {
                process.retried = process.problems.take();
                MemberEvent::Progress
            }
            Message::Failing { status } => {
                let report = Report {
                    status,
                    problems: std::mem::take(&mut process.latest_problems),
                    ..Report::default()
                };
                MemberEvent::Failing {
                    report,
                    output: process.output.peek(),
                }
            }
            Message::Finished {
                mut finished,
                seconds,
                waits,
            } => {
                process.doing = Doing::Other;
                MemberEvent::Finished {
                    met: std::mem::take(&mut finished.met),
                    report: finished.into_report(process.take_report()),
                    output: process.output.take(),
                    seconds,
                    waits,
                }
            }
            Message::Closing {
                stopped_by,
                has_whole_reports,
                gates,
            } => MemberEvent::Closing(Closing {
                stopped_by,
                has_whole_reports,
                unchecked_gates: gates
                    .iter()
                    .filter(|gate| !gate.is_per_file)
                    .map(Gate::not_for_a_shard)
                    .collect(),
            }),
            Message::Closed(exit) => return Ok(self.take_closed(from, exit, members)),
            Message::Hello { .. }
            | Message::Reaped { .. }
            | Message::WorkerLost { .. }
            | Message::JobBegan(_)
            | Message::JobEnded(_) => {
                bail!("that is no member's message")
            }
        }))
    }

    fn number_of(
        &mut self,
        from: ProcessId,
        test: StartedTest,
        members: &mut Members,
    ) -> Result<usize> {
        let plan = plan_of(&mut self.plans, &self.processes[&from])?;
        match test {
            StartedTest::Numbered(number) => {
                ensure!(plan.has(number), "there is no test {number}");
                Ok(number)
            }
            StartedTest::Named(unit, name) => {
                let name = self.setting.secrets.mark_parameters(&name);
                let (number, listing) = plan.take_named(unit.into(), name.into());
                if let Some(listing) = listing {
                    members.tell(MemberId::Process(from), MemberEvent::Listed(listing));
                }
                Ok(number)
            }
        }
    }

    /// Only a process that is the harness and nothing else is watched to its exit.
    fn take_closed(
        &mut self,
        from: ProcessId,
        exit: Exit,
        members: &mut Members,
    ) -> Option<MemberEvent> {
        let process = self.processes.get_mut(&from)?;
        let join = process.membership.as_ref()?;
        let stays = join.is_leader && !join.is_script;
        let output = if join.is_leader {
            self.outside.take()
        } else {
            String::new()
        };
        process.doing = Doing::Exit(exit.status);
        process.membership.take_if(|_| !stays);
        let ending = process.ending(exit, &output);
        members.tell(
            MemberId::Process(from),
            MemberEvent::Closed(Closed { ending, output }),
        );
        (!stays).then_some(MemberEvent::Left)
    }

    fn take_reaped(
        &mut self,
        stand_in: ProcessId,
        status: i64,
        was_signalled: bool,
        members: &mut Members,
    ) {
        let child = self.member_where(|join| join.stand_in == Some(stand_in));
        if let Some(child) = child {
            self.mourn(child, Some(termination_of_child(status)), members);
        }
        members.events.push(Event::Line(LineEvent::Reaped {
            stand_in,
            was_signalled,
        }));
    }

    fn take_lost_worker(
        &mut self,
        leader: ProcessId,
        name: &str,
        status: Option<i64>,
        members: &mut Members,
    ) {
        let membership = self
            .processes
            .get(&leader)
            .and_then(|own| own.membership.as_ref());
        let harness = membership.map(|join| &join.harness);
        let is_it =
            |join: &Join| Some(&join.harness) == harness && join.worker.as_deref() == Some(name);
        if let Some(worker) = self.member_where(is_it) {
            self.mourn(worker, status.map(termination_of_child), members);
        }
        members.tell(
            MemberId::Process(leader),
            MemberEvent::MissesWorker(name.into()),
        );
    }

    fn member_where(&self, test: impl Fn(&Join) -> bool) -> Option<ProcessId> {
        let mut processes = self.processes.iter();
        let found = processes.find(|(_, process)| process.membership.as_ref().is_some_and(&test));
        found.map(|(id, _)| *id)
    }

    /// Tells of a process's end, which its parent may have `seen`.
    fn mourn(&mut self, id: ProcessId, seen: Option<Termination>, members: &mut Members) {
        let Some(process) = self.processes.get_mut(&id) else {
            return;
        };
        process.life = Life::Mourned;
        if let Some(job) = process.job.take() {
            members.forget(job);
            return members.tell(MemberId::Job(job), MemberEvent::Died(process.death(seen)));
        }
        let Some(join) = process.membership.take() else {
            return;
        };
        let death = process.death(seen);
        let is_harmless = match std::mem::replace(&mut process.doing, Doing::Other) {
            // A script around the harness may choose another status, but an exit handler may too.
            Doing::Exit(0) => matches!(death, Termination::SUCCESS | Termination::Lost),
            Doing::Exit(_) => death.signal().is_none(),
            // A pool ends its idle processes.
            Doing::Other => !join.is_leader && join.worker.is_none(),
            Doing::UnitsCode | Doing::Test { .. } => false,
        };
        let event = if is_harmless {
            MemberEvent::Left
        } else {
            MemberEvent::Died(death)
        };
        members.tell(MemberId::Process(id), event);
    }

    /// For the end of the line, after which no look will come.
    pub(super) fn mourn_the_dead(&mut self, members: &mut Members) {
        let dead = self.processes.keys().copied().filter(|id| !is_alive(*id));
        for id in Vec::from_iter(dead) {
            self.mourn(id, None, members);
        }
    }

    pub(super) fn direct(&mut self, member: MemberId, directive: Directive) -> Result<bool> {
        let process = match member {
            MemberId::Process(id) => self.processes.get_mut(&id),
            // The answer about a job is the last that its process has to do with it.
            MemberId::Job(job) => self.processes.values_mut().find_map(|process| {
                process.job.take_if(|own| *own == job)?;
                Some(process)
            }),
        };
        let Some(process) = process else {
            return Ok(false);
        };
        let answer = match directive {
            Directive::Welcome(welcome) => {
                let plan = plan_of(&mut self.plans, process)?;
                plan.is_closed = welcome.is_resumed && plan.has(0);
                json!(welcome)
            }
            Directive::Work(treatments, set_up) => {
                let collection = std::mem::take(&mut process.collection).into_iter();
                let tests: Vec<_> = collection
                    .map(|test| (test.position, test.number, &treatments[test.number]))
                    .filter(|(.., treatment)| !matches!(treatment, Treatment::Unwanted))
                    .collect();
                let set_up =
                    json!({"disabled": set_up.disabled, "wants_successes": set_up.wants_successes});
                json!({"tests": tests, "set_up": set_up})
            }
            Directive::Ruling(ruling) => json!(ruling),
            Directive::Ending {
                has_another_round,
                was_disturbed,
            } => {
                json!({"has_another_round": has_another_round, "was_disturbed": was_disturbed})
            }
            Directive::GoOn(goes_on) => json!(goes_on),
            Directive::Dismiss { .. } => return Ok(false),
            Directive::Interrupt => {
                process.dump.interrupt();
                return Ok(false);
            }
        };
        process
            .answer(&answer)
            .context("cannot answer a process of the line")?;
        Ok(true)
    }

    /// Notices the death of a process that no stand-in will tell of.
    pub(super) fn look_around(&mut self, members: &mut Members) {
        self.processes
            .retain(|_, process| process.life != Life::Mourned);
        let mut dead = Vec::new();
        for (id, process) in &mut self.processes {
            let stand_in = process.membership.as_ref().and_then(|join| join.stand_in);
            if process.life == Life::SeenDead {
                dead.push(*id);
            } else if !is_alive(*id) && !stand_in.is_some_and(is_alive) {
                process.life = Life::SeenDead;
            }
        }
        for id in dead {
            self.mourn(id, None, members);
        }
    }

    pub(super) fn position(&self, process: ProcessId) -> Option<Position> {
        self.processes.get(&process).map(Process::position)
    }
}

fn plan_of<'a>(plans: &'a mut HashMap<HarnessId, Plan>, process: &Process) -> Result<&'a mut Plan> {
    let join = process
        .membership
        .as_ref()
        .context("it has joined no harness")?;
    Ok(plans.entry(join.harness.clone()).or_default())
}
