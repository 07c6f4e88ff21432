//! One place for a worker, as a state machine.
//!
//! A slot takes a `Lease` on a batch of tests. The lease says which request is next, an
//! `ActiveRequest` follows that to its end, and the `Worker` takes in the attempts that come of it.
//! `Slot` alone orders operations, one at a time.

mod crowding;
mod lease;
mod listings;
mod process;
mod request;
mod worker;

use std::time::Duration;

use shardwatch_runners::{Request, RunStatusAtExit};
use shardwatch_watchdog::ROOM_POLL;
use shardwatch_watchdog::clock::Instant;

use self::lease::{Lease, LeaseStep};
use self::request::{ActiveRequest, Finish};
use self::worker::Worker;
use super::placement::Next;
use super::queue::BatchId;
use super::run_state::RunState;
use crate::protocol::{DeviceIndex, Effect, Operation, Reply, Shutdown, SlotId};
use crate::timeouts::{FileDeadline, START_RETRY_LIMIT};
use crate::verdict::TroubleKind;

/// A start that has lasted this long is not another false one.
const REAL_START: Duration = Duration::from_secs(1);

pub(super) struct Slot {
    id: SlotId,
    activity: Activity,
    lease: Option<Lease>,
    worker: Worker,
    postponed: Option<Postponed>,
}

/// What a slot is waiting for.
#[derive(Default)]
enum Activity {
    #[default]
    Idle,
    Listening(Box<ActiveRequest>),
    /// The evidence on trouble that came after the attempt had lasted for `duration`.
    Investigating {
        request: Box<ActiveRequest>,
        kind: TroubleKind,
        duration: Duration,
    },
    /// The end of its process.
    Ending,
    /// A probe of one device, after which `rest` are probed.
    Probing {
        rest: Vec<DeviceIndex>,
    },
}

/// A request to make again with a new process.
struct Postponed {
    request: Box<ActiveRequest>,
    /// Why the last process could not start, if that is the cause.
    reason: String,
    until: Instant,
}

impl Slot {
    pub(super) fn new(id: SlotId) -> Self {
        Self {
            id,
            activity: Activity::Idle,
            lease: None,
            worker: Worker::new(id),
            postponed: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self.activity, Activity::Idle)
            && self.lease.is_none()
            && !self.worker.has_process()
    }

    /// Whether the slot is running something, which it does under a deadline.
    pub(super) fn is_at_work(&self, now: Instant) -> bool {
        match &self.activity {
            _ if self.postponed.is_some() => false,
            Activity::Idle => false,
            Activity::Listening(request) => {
                request.start_blocked_since.is_none() || now.since(request.made_at) >= REAL_START
            }
            Activity::Investigating { .. } | Activity::Ending | Activity::Probing { .. } => true,
        }
    }

    /// Does the next thing, and says whether there was one. What the last process has left to do
    /// comes before the lease.
    pub(super) fn step(
        &mut self,
        run: &mut RunState<'_>,
        others_are_at_work: impl Fn() -> bool,
    ) -> bool {
        if !matches!(self.activity, Activity::Idle) {
            false
        } else if self.worker.is_spent() {
            self.dismiss(run);
            true
        } else if !self.worker.has_process() && run.placement.occupancy.doubts(self.id) {
            self.probe(run.placement.devices_of(self.id), run);
            true
        } else if self.postponed.is_some() {
            self.try_again(run, others_are_at_work())
        } else if self.lease.is_some() {
            self.step_lease(run)
        } else {
            self.look_for_lease(run)
        }
    }

    fn look_for_lease(&mut self, run: &mut RunState<'_>) -> bool {
        if !self.worker.has_process() && run.placement.vacate(self.id) {
            run.outbox.wake_slots();
        }
        let pause = run.pacing.pause(run.outbox.now());
        let next = if run.outbox.is_winding_up() || run.queue.is_finished() {
            Next::WaitEmpty
        } else if !pause.is_zero() {
            Next::WaitWithProcess(Some(run.outbox.now() + pause))
        } else {
            run.placement
                .next_for(self.id, &mut run.queue, run.outbox.now())
        };
        match next {
            Next::Take(unit) => self.lease = Some(Lease::take(self.id, unit, run)),
            Next::WaitEmpty if self.worker.has_process() => self.dismiss(run),
            Next::WaitWithProcess(Some(time)) => {
                run.outbox.push(Effect::WakeAt(time));
                return false;
            }
            Next::WaitEmpty | Next::WaitWithProcess(None) => return false,
        }
        true
    }

    fn step_lease(&mut self, run: &mut RunState<'_>) -> bool {
        let Some(lease) = &mut self.lease else {
            return false;
        };
        match lease.step(&mut self.worker, run) {
            LeaseStep::Wait => return false,
            LeaseStep::GoOn => {}
            LeaseStep::Ask(batch, request, file_deadline) => {
                self.ask(batch, request, file_deadline, run)
            }
            LeaseStep::AskAboutLastUnit(request) => self.ask_about_last_unit(request, run),
            LeaseStep::Dismiss => self.dismiss(run),
            LeaseStep::EndProcess => self.end_process(Shutdown::Politely, run),
            LeaseStep::Released => self.lease = None,
        }
        true
    }

    fn ask(
        &mut self,
        batch: BatchId,
        request: Request,
        file_deadline: Option<FileDeadline>,
        run: &mut RunState<'_>,
    ) {
        let request = ActiveRequest::new(batch, request, file_deadline, run);
        self.make_request(Box::new(request), run);
    }

    /// Makes a request whose trouble belongs to the last unit that the process ran.
    fn ask_about_last_unit(&mut self, request: Request, run: &mut RunState<'_>) {
        if let Some(batch) = self.worker.last_batch().cloned() {
            self.ask(batch, request, None, run);
        }
    }

    fn make_request(&mut self, mut request: Box<ActiveRequest>, run: &mut RunState<'_>) {
        request.made_at = run.outbox.now();
        let operation = Operation::Request {
            request: request.request.clone(),
            devices: run.placement.devices_of(self.id),
            env: run.queue.env(request.batch.options.env),
        };
        self.order(operation, Activity::Listening(request), run);
    }

    fn order(&mut self, operation: Operation, activity: Activity, run: &mut RunState<'_>) {
        run.outbox.push(Effect::Do(self.id, operation));
        self.activity = activity;
    }

    /// Has the process exit. In a run that is stopping, how it does so no longer counts.
    fn dismiss(&mut self, run: &mut RunState<'_>) {
        if run.outbox.is_stopping() {
            return self.end_process(Shutdown::Politely, run);
        }
        let is_last =
            run.outbox.is_winding_up() || (run.queue.is_finished() && self.lease.is_none());
        let run_status = match (is_last, run.is_green_so_far()) {
            (false, _) => RunStatusAtExit::Unfinished,
            (true, true) => RunStatusAtExit::Green,
            (true, false) => RunStatusAtExit::NotGreen,
        };
        let exit = Request::Exit {
            had_red: self.worker.had_red(),
            run_status,
        };
        self.ask_about_last_unit(exit, run);
    }

    /// Ends whatever is left of the process's tree, if there is one.
    fn end_process(&mut self, shutdown: Shutdown, run: &mut RunState<'_>) {
        if self.worker.has_process() {
            self.order(Operation::End(shutdown), Activity::Ending, run);
        }
    }

    pub(super) fn take_reply(&mut self, reply: Reply, run: &mut RunState<'_>) {
        if let Reply::OomKill = reply {
            return self.worker.note_oom_kill();
        }
        match (std::mem::take(&mut self.activity), reply) {
            (Activity::Listening(mut request), reply) => {
                match request.take_reply(reply, &mut self.worker, run) {
                    Some(finish) => self.finish_request(request, finish, run),
                    None => {
                        let until = request.deadline();
                        let activity = Activity::Listening(request);
                        self.order(Operation::Listen { until }, activity, run);
                    }
                }
            }
            (
                Activity::Investigating {
                    mut request,
                    kind,
                    duration,
                },
                Reply::Evidence(evidence),
            ) => {
                let finish = request.take_evidence(kind, duration, evidence, &mut self.worker, run);
                self.finish_request(request, finish, run);
            }
            (_, Reply::Ended(leftovers)) => self.worker.lose_process(&leftovers, run),
            (_, _) => unreachable!("each operation gets one of its own replies"),
        }
    }

    fn finish_request(
        &mut self,
        mut request: Box<ActiveRequest>,
        finish: Finish,
        run: &mut RunState<'_>,
    ) {
        match finish {
            Finish::Served => {}
            Finish::Exited { is_clean } => {
                if is_clean {
                    self.worker.take_clean_exit(run);
                }
                let dependencies = run.queue.unit(request.batch.index).dependencies();
                let shutdown = match dependencies {
                    Some(dependencies) if dependencies.starts_services => Shutdown::WithTheRun,
                    _ => Shutdown::AtOnce,
                };
                self.end_process(shutdown, run);
            }
            Finish::Lost(shutdown) => {
                request.cannot_go_on = true;
                self.end_process(shutdown, run);
            }
            Finish::Trouble(kind) => return self.investigate(request, kind, run),
            Finish::FalseStart(reason) => {
                let until = run.outbox.now() + ROOM_POLL;
                request.start_blocked_since.get_or_insert(run.outbox.now());
                self.end_process(Shutdown::AtOnce, run);
                run.outbox.push(Effect::WakeAt(until));
                self.postponed = Some(Postponed {
                    request,
                    reason,
                    until,
                });
                return;
            }
            Finish::Restart => {
                request.start_blocked_since = None;
                self.end_process(Shutdown::AtOnce, run);
                self.postponed = Some(Postponed {
                    request,
                    reason: String::new(),
                    until: run.outbox.now(),
                });
                return;
            }
        }
        self.answer_lease(request);
    }

    /// A lease waits only for its own requests, and not for one to leave or to exit.
    fn answer_lease(&mut self, request: Box<ActiveRequest>) {
        if let Some(lease) = &mut self.lease
            && matches!(request.request, Request::Open { .. } | Request::Run { .. })
        {
            lease.take_answer(request);
        }
    }

    /// Has evidence taken while the tree is still there.
    fn investigate(
        &mut self,
        request: Box<ActiveRequest>,
        kind: TroubleKind,
        run: &mut RunState<'_>,
    ) {
        // Tests that are `not-run` already say that the run was cut short. A unit needs a result of
        // its own only if it is stuck in its listing, or if its exit is all that was left to do.
        let is_listing = matches!(request.request, Request::Open { known: None, .. });
        let only_in_exit = match &kind {
            TroubleKind::Stopped(reason) if is_listing && reason.wants_evidence => false,
            TroubleKind::Stopped(_) => !request.is_in_a_test(),
            _ => false,
        };
        if only_in_exit && !run.queue.is_nearly_finished() {
            return self.finish_request(request, Finish::Lost(Shutdown::AtOnce), run);
        }
        let operation = Operation::Investigate {
            kind: kind.clone(),
            member: None,
            only_in_exit,
        };
        let activity = Activity::Investigating {
            duration: request.time_in_attempt(run),
            request,
            kind,
        };
        self.order(operation, activity, run);
    }

    /// Makes a postponed request again, or stops the run if no process can be started. Says whether
    /// the request's time had come.
    fn try_again(&mut self, run: &mut RunState<'_>, others_are_at_work: bool) -> bool {
        let now = run.outbox.now();
        let is_due =
            |postponed: &mut Postponed| run.outbox.is_winding_up() || now >= postponed.until;
        let Some(Postponed {
            mut request,
            reason,
            ..
        }) = self.postponed.take_if(is_due)
        else {
            return false;
        };
        if others_are_at_work {
            request.start_blocked_since = Some(now);
        }
        let blocked_since = request.start_blocked_since;
        if blocked_since.is_some_and(|since| now.since(since) >= START_RETRY_LIMIT) {
            run.outbox
                .stop(format!("no worker could be started: {reason}"));
        }
        if run.outbox.is_winding_up() {
            request.cannot_go_on = true;
            self.answer_lease(request);
        } else {
            request.discount_wait(&mut self.worker, run);
            self.make_request(request, run);
        }
        true
    }

    /// Probes the first of `devices`. With none left, the slot's doubts are over.
    fn probe(&mut self, mut devices: Vec<DeviceIndex>, run: &mut RunState<'_>) {
        if devices.is_empty() || run.outbox.is_stopping() {
            run.placement.occupancy.set_doubts(self.id, false);
            run.outbox.wake_slots();
        } else {
            run.order_probe(devices.remove(0), Some(self.id));
            self.activity = Activity::Probing { rest: devices };
        }
    }

    pub(super) fn take_probe_answer(&mut self, run: &mut RunState<'_>) {
        if let Activity::Probing { rest } = std::mem::take(&mut self.activity) {
            self.probe(rest, run);
        }
    }
}
