//! The loop that feeds a policy what happens, and does what it says.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use anyhow::{Error, Result};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use shardwatch_reports::record::Record;
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{Event, Request, RequestEnd, Status, TestEvent};
use shardwatch_watchdog::clock::{self, Instant};
use shardwatch_watchdog::{self as watchdog, Leftovers, OomKills};

use super::context::RunContext;
use super::lane_run::LaneRun;
use super::measuring::Measuring;
use super::update::{self, Observer, Update};
use super::workers::evidence::EvidenceRequest;
use super::workers::launcher::{Launched, Launcher, Place};
use super::workers::services::Services;
use super::workers::worker::{Heard, Worker};
use crate::devices::{Sample, Watch};
use crate::protocol::{
    Conclusion, Effect, Input, Operation, Policy, ProbeOrder, Reply, Shutdown, SlotId,
};

const RELEASE_POLL: Duration = Duration::from_millis(4);

/// Runs `policy` until it is over. The error is the first trouble that was ours or the user's.
pub(crate) async fn supervise(
    context: &RunContext<'_>,
    policy: &mut dyn Policy,
    observer: &mut Observer<'_>,
) -> Result<()> {
    let LaneRun {
        host, lane, stop, ..
    } = context.run;
    let watch = Watch::new(host, lane, stop);
    let supervisor = Supervisor {
        context,
        watch: &watch,
        measuring: Measuring::new(context, &watch),
        test_starts: HashMap::new(),
        run: context.run,
        observer,
        launcher: Launcher::new(context, &watch),
        oom_kills: OomKills::find(),
        slots: (0..context.slots).map(|_| Slot::default()).collect(),
        inputs: VecDeque::from([Input::Begin]),
        waits: FuturesUnordered::new(),
        has_told_stop: false,
        has_told_halt: false,
        services: Services::default(),
        error: None,
    };
    // Each future that wraps another doubles its size, which the stack has no room for.
    Box::pin(watch.during(Box::pin(supervisor.serve(policy)))).await
}

struct Supervisor<'a, 'b> {
    context: &'a RunContext<'a>,
    watch: &'a Watch<'a>,
    measuring: Option<Measuring<'a>>,
    /// By the journal's slot: when its latest test began.
    test_starts: HashMap<usize, Instant>,
    run: &'a LaneRun<'a>,
    observer: &'a mut Observer<'b>,
    launcher: Launcher<'a>,
    oom_kills: OomKills,
    slots: Vec<Slot<'a>>,
    /// What the policy has yet to be told.
    inputs: VecDeque<Input>,
    /// The operations, probes and timers that are under way.
    waits: FuturesUnordered<LocalBoxFuture<'a, Completed<'a>>>,
    has_told_stop: bool,
    has_told_halt: bool,
    services: Services<'a>,
    error: Option<Error>,
}

#[derive(Default)]
struct Slot<'a> {
    /// While an operation is under way, that holds the worker.
    worker: Option<Box<Worker<'a>>>,
    /// The kernel's count of processes killed for want of memory, as the policy last knew it.
    oom_kills: u64,
}

/// The end of a wait.
enum Completed<'a> {
    Input(Input),
    Sample(Sample),
    /// An operation gives the worker back with its reply.
    Operation(SlotId, Box<Worker<'a>>, Reply),
    /// A worker that was listened to until this deadline has printed something.
    Output(SlotId, Box<Worker<'a>>, Vec<u8>, Instant),
}

impl<'a> Supervisor<'a, '_> {
    async fn serve(mut self, policy: &mut dyn Policy) -> Result<()> {
        self.order_sample(Duration::ZERO);
        loop {
            let input = self.next_input().await;
            if let (Input::Reply(slot, Reply::Ended(_)), Some(measuring)) =
                (&input, &mut self.measuring)
            {
                measuring.gauge.remove_worker(*slot);
            }
            for mut effect in policy.on(Instant::now(), input) {
                match &mut effect {
                    Effect::Over => return self.end().await,
                    Effect::Conclude(conclusion) => self.add_device_evidence(conclusion).await,
                    Effect::Record(Record::Started { slot, .. }) => {
                        self.test_starts.insert(*slot, Instant::now());
                    }
                    _ => {}
                }
                self.carry_out(effect);
            }
        }
    }

    /// That of a hang has been taken with its stacks. A fault is known as such only now.
    async fn add_device_evidence(&mut self, conclusion: &mut Conclusion) {
        let Conclusion {
            finished, attempt, ..
        } = conclusion;
        if let Some(trouble) = &mut attempt.trouble {
            attempt.devices = std::mem::take(&mut trouble.findings.devices);
        }
        // A followed line has one slot, whatever the journal calls its members'.
        let slot = &self.slots[finished.slot.min(self.slots.len() - 1)];
        if let (Outcome::DeviceFault | Outcome::Oom, Some(worker)) =
            (finished.outcome, &slot.worker)
        {
            let dumps = std::mem::take(&mut attempt.devices.dumps);
            attempt.devices = worker.evidence_on_fault().await;
            attempt.devices.dumps.extend(dumps);
        }
        let since = self.test_starts.get(&finished.slot).copied();
        self.watch
            .add_xids(&mut attempt.devices, since.unwrap_or_default());
    }

    fn order_sample(&mut self, rest: Duration) {
        if let Some(measuring) = &self.measuring {
            let sample = measuring.sample_after(rest);
            self.waits.push(Box::pin(sample.map(Completed::Sample)));
        }
    }

    fn take_sample(&mut self, sample: &Sample) {
        let Some(measuring) = &mut self.measuring else {
            return;
        };
        let (reading, records) = measuring.read(sample);
        for record in records {
            self.tell(Update::Record(record));
        }
        self.inputs.push_back(Input::Measured(reading));
        self.order_sample(sample.rest);
    }

    async fn end(mut self) -> Result<()> {
        self.launcher.end().await;
        let services = std::mem::take(&mut self.services);
        let grace = self.run.lane.timeouts.kill_grace;
        for note in services.end(grace, &self.run.stop).await {
            self.tell(Update::Record(Record::Note(note)));
        }
        self.error.map_or(Ok(()), Err)
    }

    async fn next_input(&mut self) -> Input {
        let stop = &self.run.stop;
        loop {
            if !self.has_told_stop && stop.get().is_some() {
                self.has_told_stop = true;
                return Input::Stop;
            }
            if let Some(input) = self.inputs.pop_front() {
                return input;
            }
            tokio::select! {
                biased;
                _ = stop.wait(), if !self.has_told_stop => {}
                reason = self.context.halt.wait(), if !self.has_told_halt => {
                    self.has_told_halt = true;
                    return Input::Halt(reason.text);
                }
                Some(completed) = self.waits.next() => self.complete(completed),
                () = self.services.drain_output() => {}
            }
        }
    }

    fn complete(&mut self, completed: Completed<'a>) {
        match completed {
            Completed::Input(input) => self.inputs.push_back(input),
            Completed::Sample(sample) => self.take_sample(&sample),
            Completed::Operation(slot, worker, reply) => {
                self.slots[slot.0].worker = Some(worker);
                self.reply(slot, reply);
            }
            Completed::Output(slot, worker, bytes, until) => {
                self.tell(Update::Output(&bytes));
                self.listen(slot, worker, until);
            }
        }
    }

    fn reply(&mut self, slot: SlotId, reply: Reply) {
        let went_wrong = match &reply {
            Reply::Event(Event::Test(TestEvent::Finished { report, .. })) => {
                report.status == Status::Failed
            }
            Reply::Evidence(evidence) => evidence.is_some(),
            _ => false,
        };
        if went_wrong {
            let count = self.oom_kills.count();
            if count > std::mem::replace(&mut self.slots[slot.0].oom_kills, count) {
                self.inputs.push_back(Input::Reply(slot, Reply::OomKill));
            }
        }
        self.inputs.push_back(Input::Reply(slot, reply));
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Record(record) => self.tell(Update::Record(record)),
            Effect::Conclude(conclusion) => {
                let controller = self.context.runner.controller();
                if let Err(error) =
                    update::conclude(*conclusion, self.run, controller, self.observer)
                {
                    self.abort(error);
                }
            }
            Effect::Log(unit, output) => {
                let text = format!(
                    "=== outside any test\n{}\n\n",
                    text::plain(output.trim_matches('\n'))
                );
                self.tell(Update::Log {
                    unit: &unit,
                    text: &text,
                    red: false,
                });
            }
            Effect::Say(text) => self.tell(Update::Said(&text)),
            Effect::UnitDone(unit) => self.tell(Update::UnitDone(&unit)),
            Effect::Do(slot, operation) => self.operate(slot, operation),
            Effect::ToMember(slot, member, order) => {
                if let Some(worker) = &mut self.slots[slot.0].worker
                    && let Err(error) = worker.obey(member, order)
                {
                    self.abort(error);
                }
            }
            Effect::Planned(shards) => self.tell(Update::Planned(shards)),
            Effect::Probe(order) => self.probe(order),
            Effect::WakeAt(time) => self.waits.push(Box::pin(async move {
                clock::sleep_until(time).await;
                Completed::Input(Input::Wake)
            })),
            Effect::LiftLaneTimeout => self.run.deadline.lift(),
            Effect::Stop(reason) => self.run.stop.set(reason),
            Effect::Error(error) => {
                self.error.get_or_insert(error);
            }
            Effect::Over => {}
        }
    }

    fn tell(&mut self, update: Update<'_>) {
        if let Err(error) = (self.observer)(update) {
            self.abort(error);
        }
    }

    fn abort(&mut self, error: Error) {
        self.context.stop_for(&error);
        self.error.get_or_insert(error);
    }

    fn operate(&mut self, slot: SlotId, operation: Operation) {
        let run = self.run;
        match (operation, self.slots[slot.0].worker.take()) {
            (
                Operation::Request {
                    request,
                    devices,
                    env,
                },
                worker,
            ) => {
                let is_new = worker.is_none();
                self.slots[slot.0].worker = worker;
                match self.request(&Place { slot, devices, env }, &request) {
                    Reply::Underway if is_new => self.await_release(slot),
                    reply => self.reply(slot, reply),
                }
            }
            (Operation::Listen { until }, Some(worker)) => self.listen(slot, worker, until),
            (
                Operation::Investigate {
                    kind,
                    member,
                    only_in_exit,
                },
                Some(mut worker),
            ) => {
                let request = EvidenceRequest {
                    run,
                    kind,
                    member,
                    only_in_exit,
                    stop: &run.stop,
                };
                self.waits.push(Box::pin(async move {
                    let evidence = worker.investigate(request).await;
                    Completed::Operation(slot, worker, Reply::Evidence(evidence))
                }));
            }
            (Operation::End(Shutdown::WithTheRun), Some(worker)) if worker.has_processes() => {
                self.services.keep(*worker);
                self.reply(slot, Reply::Ended(Leftovers::default()));
            }
            (Operation::End(shutdown), Some(mut worker)) => {
                let grace = run.lane.timeouts.kill_grace;
                self.waits.push(Box::pin(async move {
                    worker.prepare_end(shutdown, grace, &run.stop).await;
                    let leftovers = worker.end(grace, &run.stop).await;
                    Completed::Input(Input::Reply(slot, Reply::Ended(leftovers)))
                }));
            }
            // With no process, there is nothing to hear, to look at or to end.
            (_, None) => self.reply(slot, Reply::Ended(Leftovers::default())),
        }
    }

    /// Tells the policy of a new process once that no longer waits for the controller, which has
    /// a deadline of its own.
    fn await_release(&mut self, slot: SlotId) {
        let Some(mut worker) = self.slots[slot.0].worker.take() else {
            return;
        };
        let stop = &self.run.stop;
        if !worker.awaits_controller() {
            return self.complete(Completed::Operation(slot, worker, Reply::Underway));
        }
        self.waits.push(Box::pin(async move {
            while worker.awaits_controller() && stop.get().is_none() {
                clock::sleep(RELEASE_POLL).await;
            }
            Completed::Operation(slot, worker, Reply::Underway)
        }));
    }

    fn listen(&mut self, slot: SlotId, mut worker: Box<Worker<'a>>, until: Instant) {
        let completed = move |worker, heard| match heard {
            Heard::Reply(reply) => Completed::Operation(slot, worker, reply),
            Heard::Output(bytes) => Completed::Output(slot, worker, bytes, until),
        };
        if let Some(heard) = worker.heard_already() {
            return self.complete(completed(worker, heard));
        }
        let stop = &self.run.stop;
        self.waits.push(Box::pin(async move {
            let heard = worker.listen(until, stop).await;
            completed(worker, heard)
        }));
    }

    fn request(&mut self, place: &Place, request: &Request) -> Reply {
        let state = &mut self.slots[place.slot.0];
        state.oom_kills = self.oom_kills.count();
        let reply = match &mut state.worker {
            Some(worker) => worker.request(request),
            None => self.start_worker(place, request),
        };
        reply.unwrap_or_else(|error| {
            self.abort(error);
            Reply::Failed
        })
    }

    fn start_worker(&mut self, place: &Place, request: &Request) -> Result<Reply> {
        let worker = match self.launcher.launch(place, request) {
            Ok(Launched::Worker(worker)) => worker,
            Ok(Launched::Answer(events)) => return Ok(Reply::Answered(events)),
            Err(error) if watchdog::is_lack_of_room(&error) => {
                let end = RequestEnd::FalseStart(format!("{error:#}"));
                return Ok(Reply::Answered(vec![Event::Ended(end)]));
            }
            Err(error) => return Err(error),
        };
        if let Some(Measuring { gauge, .. }) = &mut self.measuring {
            gauge.add_worker(place.slot, worker.top(), &place.devices);
        }
        self.slots[place.slot.0].worker = Some(worker);
        Ok(Reply::Underway)
    }

    fn probe(&mut self, order: ProbeOrder) {
        let devices = self.context.devices;
        let prober = self.run.prober();
        let prober = prober.expect("only a lane with devices has probes");
        self.waits.push(Box::pin(async move {
            let answer = devices.probe_again(prober, order).await;
            Completed::Input(Input::Probed(order, answer))
        }));
    }
}
