//! Stands in for the supervisor: carries out effects on made-up processes, in made-up time.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use shardwatch_gpu_probes::{Failure, Health};
use shardwatch_reports::record::{Phase, Record};
use shardwatch_runners::{Event, Findings, Request, RequestEnd, RequestSize, TestEvent, UnitId};
use shardwatch_watchdog::clock::{Clock, Instant, TICK};
use shardwatch_watchdog::{Leftovers, Reason};

use super::framework::Framework;
use super::nature::{Nature, Quirk, WorkerKind, one_in};
use super::oracle::{self, History};
use super::process::{Act, Cause, Conditions, OWN_LIMIT, Process, death, nature_under};
use super::scenario::{Flaw, Scenario, TEST_TIMEOUT};
use super::{coverage, memory};
use crate::protocol::{
    DeviceIndex, Effect, Evidence, Input, Operation, Policy, ProbeOrder, ProbePassed, Reading,
    Reply, SlotId,
};
use crate::schedule::{Assignment, Packing, RunPurpose, Schedule, Settings};

const HOUR: Duration = Duration::from_secs(3600);
/// Far more than any scenario needs.
const MOST_STEPS: usize = 20_000;

#[expect(clippy::large_enum_variant, reason = "few are waiting at a time")]
enum Wait {
    Listen {
        slot: SlotId,
        until: Instant,
    },
    Reply {
        slot: SlotId,
        at: Instant,
        reply: Reply,
    },
    Probe {
        order: ProbeOrder,
        at: Instant,
    },
    Wake {
        at: Instant,
    },
    Reading {
        at: Instant,
    },
}

struct World<'a> {
    scenario: &'a Scenario,
    random: Rng,
    /// How many inputs the schedule has had.
    step: usize,
    /// The system's time counts pauses, and the time that processes have had does not.
    system_time: Duration,
    process_time: Duration,
    clock: Clock,
    now: Instant,
    processes: Vec<Option<Process>>,
    framework: Framework<'a>,
    inputs: VecDeque<Input>,
    waits: Vec<Wait>,
    has_told_stop: bool,
    has_read: bool,
    history: History,
}

pub(super) fn run(scenario: &Scenario) -> History {
    let lane = scenario.lane();
    let devices: Vec<_> = (0..scenario.device_deaths.len())
        .map(|device| device.to_string())
        .collect();
    let slots = lane.slots(scenario.slots, devices.len() * scenario.jobs_per_device);
    let units = scenario.planned_units();
    let usual = scenario.timings();
    let settings = Settings {
        slots,
        devices: &devices,
        jobs_per_device: scenario.jobs_per_device,
        bad_devices: 0,
        gives_every_device: false,
        origin: Instant::default(),
        repeat: 1,
        fail_fast: scenario.fail_fast,
        purpose: RunPurpose::Verdict,
        takes_unplanned_units: true,
        lane_units: &units,
        session_unit: "(session)",
        usual: &usual,
        packing: scenario.packing.unwrap_or(Packing::Off),
        pools: scenario.pools(),
        request_size: match scenario.kind {
            WorkerKind::Warm => RequestSize::ONE_TEST,
            WorkerKind::Batch => RequestSize {
                tests: 3,
                ..RequestSize::COMMAND_LINE
            },
        },
        failure_sets_exit_status: scenario.kind == WorkerKind::Batch,
    };
    let assignment = |unit: &UnitId| Assignment {
        dependencies: scenario.dependencies_of(unit),
        has_tests: scenario.unit(unit).quirk != Quirk::IsOneTest,
        ..Assignment::whole(unit.clone())
    };
    let assignments = units.iter().map(assignment).collect();
    let mut schedule = Schedule::new(&lane, settings, assignments, None);
    World::new(scenario, slots).drive(&mut schedule)
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, slots: usize) -> Self {
        Self {
            scenario,
            random: Rng::with_seed(!scenario.seed),
            step: 0,
            system_time: Duration::ZERO,
            process_time: Duration::ZERO,
            clock: Clock::default(),
            now: Instant::default(),
            processes: (0..slots).map(|_| None).collect(),
            framework: Framework::new(scenario),
            inputs: VecDeque::from([Input::Begin]),
            waits: Vec::new(),
            has_told_stop: false,
            has_read: false,
            history: History::default(),
        }
    }

    fn drive(mut self, policy: &mut dyn Policy) -> History {
        if self.scenario.packing.is_some() {
            let at = self.soon();
            self.waits.push(Wait::Reading { at });
        }
        loop {
            assert!(self.step < MOST_STEPS, "the run does not end");
            if self.scenario.cancelled_at == Some(self.step) {
                self.history
                    .stop
                    .get_or_insert(Reason::explained("cancelled".into()));
            }
            if self.scenario.pauses.contains(&self.step) {
                self.system_time += HOUR;
                self.now = self.clock.read(self.system_time);
            }
            if self.scenario.halted_at == Some(self.step) {
                self.inputs.push_back(Input::Halt("a hook asked".into()));
            }
            let input = self.next_input();
            self.history.played.extend(coverage::kinds_in(&input));
            self.step += 1;
            for effect in policy.on(self.now, input) {
                if let Effect::Over = effect {
                    assert!(
                        self.processes.iter().all(Option::is_none),
                        "a process outlives the run"
                    );
                    return self.history;
                }
                self.carry_out(effect);
            }
            oracle::check_step(self.scenario, &self.history);
        }
    }

    /// Of the waits that are over at the same time, any may come first.
    fn next_input(&mut self) -> Input {
        if self.history.stop.is_some() && !self.has_told_stop {
            self.has_told_stop = true;
            return Input::Stop;
        }
        if let Some(input) = self.inputs.pop_front() {
            return input;
        }
        // Only the first reading may be waited for.
        let can_end_a_wait = |wait: &Wait| !matches!(wait, Wait::Reading { .. }) || !self.has_read;
        assert!(
            self.waits.iter().any(can_end_a_wait),
            "the run is wedged: it waits for nothing"
        );
        loop {
            let over = (0..self.waits.len()).filter(|wait| self.is_over(&self.waits[*wait]));
            let over: Vec<_> = over.collect();
            if let Some(wait) = self.random.choice(over) {
                let wait = self.waits.swap_remove(wait);
                return self.complete(wait);
            }
            self.system_time += TICK;
            self.process_time += TICK;
            self.now = self.clock.read(self.system_time);
        }
    }

    fn process(&mut self, slot: SlotId) -> &mut Process {
        self.processes[slot.0]
            .as_mut()
            .expect("the slot has a process")
    }

    fn has_something_to_say(&self, slot: SlotId) -> bool {
        let process = self.processes[slot.0].as_ref();
        process.is_some_and(|process| process.busy_until <= self.process_time)
    }

    fn is_over(&self, wait: &Wait) -> bool {
        match wait {
            Wait::Listen { slot, until } => {
                self.has_told_stop || self.has_something_to_say(*slot) || self.now >= *until
            }
            Wait::Reply { at, .. }
            | Wait::Probe { at, .. }
            | Wait::Wake { at }
            | Wait::Reading { at } => self.now >= *at,
        }
    }

    fn complete(&mut self, wait: Wait) -> Input {
        match wait {
            Wait::Listen { slot, .. } => {
                let reply = match &self.history.stop {
                    Some(reason) => Reply::Stopped(reason.clone()),
                    None if self.has_something_to_say(slot) => self.act(slot),
                    None => {
                        let is_crashing = self.process(slot).is_in(Nature::CrashesSlowly);
                        let crash_ends_by = is_crashing.then_some(self.now + TEST_TIMEOUT);
                        Reply::Deadline { crash_ends_by }
                    }
                };
                Input::Reply(slot, reply)
            }
            Wait::Reply { slot, reply, .. } => {
                if let Reply::Ended(_) = reply {
                    self.processes[slot.0] = None;
                }
                Input::Reply(slot, reply)
            }
            Wait::Probe { order, .. } if self.has_told_stop || self.is_dead(order.device) => {
                Input::Probed(order, Err(Failure::new(Health::Broken, "no answer")))
            }
            Wait::Probe { order, .. } if self.random.usize(0..8) == 0 => {
                self.history.had_a_recovery = true;
                Input::Probed(order, Ok(ProbePassed::AfterRecovery))
            }
            Wait::Probe { order, .. } => Input::Probed(order, Ok(ProbePassed::AtOnce)),
            Wait::Wake { .. } => Input::Wake,
            Wait::Reading { .. } => {
                self.has_read = true;
                let at = self.soon() + TICK;
                self.waits.push(Wait::Reading { at });
                let is_blind = self.scenario.blind_from.is_some_and(|at| at <= self.step);
                self.history.was_blind |= is_blind;
                Input::Measured(Reading {
                    began: self.now,
                    has_headroom: Some(self.random.bool()),
                    ..memory::reading(self.scenario, &self.processes, is_blind)
                })
            }
        }
    }

    fn is_dead(&mut self, device: DeviceIndex) -> bool {
        let is_dead = self.scenario.device_deaths[device.0].is_some_and(|step| step <= self.step);
        self.history.lost_a_device |= is_dead;
        is_dead
    }

    /// Has the slot's process do the next thing in its script.
    fn act(&mut self, slot: SlotId) -> Reply {
        let act = self.process(slot).script.pop_front();
        let event = match act.expect("nobody listens to a process that has no request") {
            Act::Say(event) => event,
            Act::SayAndWork(event, work) => {
                self.process(slot).busy_until = self.process_time + work;
                event
            }
            Act::Start { position, test } => {
                let nature = self.start_test(slot, test);
                self.begin_attempt(slot, position, test, nature);
                Event::Test(TestEvent::Started(position))
            }
            Act::Finish { position } => return self.finish_test(slot, position),
            Act::Crash(cause) => {
                self.process(slot).cause_of_crash = Some(cause);
                death("SIGSEGV")
            }
            Act::Exit => self.process(slot).exit(),
        };
        Reply::Event(event)
    }

    fn begin_attempt(&mut self, slot: SlotId, position: usize, test: usize, nature: Nature) {
        let (scenario, now) = (self.scenario, self.process_time);
        let process = self.process(slot);
        process.running = Some((test, nature));
        process.busy_until = now + process.plan_test(position, &scenario.tests[test], nature);
    }

    fn finish_test(&mut self, slot: SlotId, position: usize) -> Reply {
        let scenario = self.scenario;
        let process = self.process(slot);
        let (test, nature) = process.running.expect("the test has started");
        let reply = process.finish(position, &scenario.tests[test]);
        // Where we have chosen the neighbours, a lack of memory beside them is no result.
        let is_put_off = nature == Nature::NeedsWholeDevice && scenario.packing.is_some();
        if process.running.is_none() && !is_put_off {
            self.history.finished.push((test, nature));
        }
        reply
    }

    /// Checks that the test may start, and returns what it will do.
    fn start_test(&mut self, slot: SlotId, position: usize) -> Nature {
        let test = &self.scenario.tests[position];
        let device = self.process(slot).devices.first().copied();
        oracle::check_order(self.scenario, &self.history, test);
        self.process(slot).running = Some((position, test.nature));
        assert_eq!(
            self.process(slot).has_variable,
            test.has_variable,
            "{test:?} has the wrong variables"
        );
        let is_crowded_out = !memory::allocate(self.scenario, &mut self.processes, slot, test);
        if is_crowded_out {
            oracle::check_crowding(self.scenario, &self.history, test);
        }
        let in_tests = self
            .processes
            .iter()
            .flatten()
            .filter(|process| process.running.is_some());
        let in_tests: Vec<_> = in_tests.collect();
        oracle::check_company(self.scenario, &in_tests);
        let on_its_device = in_tests
            .iter()
            .filter(|process| process.devices.first().copied() == device);
        let conditions = Conditions {
            is_crowded_out,
            has_neighbour: on_its_device.count() > 1,
            device_is_dead: device.is_some_and(|device| self.is_dead(device)),
            has_run_before: self.history.finished.contains(&(position, test.nature)),
        };
        nature_under(test, &conditions)
    }

    fn soon(&mut self) -> Instant {
        self.now + Duration::from_millis(self.random.u64(0..3) * 100)
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Record(record) => {
                if let Record::Collected { unit, tests, .. } = &record {
                    self.framework
                        .take_listing(unit.clone().into(), tests.len());
                }
                self.history.record(record);
            }
            Effect::Conclude(conclusion) => {
                self.history
                    .conclude(conclusion.finished, conclusion.retrying);
            }
            Effect::Do(slot, operation) => self.operate(slot, operation),
            Effect::ToMember(..) | Effect::Planned(_) => {
                unreachable!("only a followed line has these")
            }
            Effect::Probe(order) => {
                let at = self.soon();
                self.waits.push(Wait::Probe { order, at });
            }
            Effect::WakeAt(at) => self.waits.push(Wait::Wake { at }),
            Effect::Stop(reason) => {
                self.history.stop.get_or_insert(reason);
            }
            Effect::Error(error) => assert!(self.scenario.flaw.is_some(), "{error}"),
            Effect::Log(..)
            | Effect::Say(_)
            | Effect::UnitDone(_)
            | Effect::LiftLaneTimeout
            | Effect::Over => {}
        }
    }

    fn operate(&mut self, slot: SlotId, operation: Operation) {
        let is_the_slots = |wait: &Wait| match wait {
            Wait::Listen { slot: other, .. } | Wait::Reply { slot: other, .. } => *other == slot,
            Wait::Probe { .. } | Wait::Wake { .. } | Wait::Reading { .. } => false,
        };
        assert!(
            !self.waits.iter().any(is_the_slots),
            "a slot has two operations"
        );
        let reply = match operation {
            Operation::Request {
                request,
                devices,
                env,
            } => {
                let reply = self.request(slot, &request, devices, !env.is_empty());
                return self.inputs.push_back(Input::Reply(slot, reply));
            }
            Operation::Listen { until } => {
                let has_own_limit = self.process(slot).is_in(Nature::HasOwnLimit);
                let limit = if has_own_limit {
                    OWN_LIMIT
                } else {
                    TEST_TIMEOUT
                };
                assert!(until <= self.now + limit, "a wait outlasts its limit");
                return self.waits.push(Wait::Listen { slot, until });
            }
            Operation::Investigate { only_in_exit, .. } => {
                Reply::Evidence(self.evidence(slot, only_in_exit))
            }
            Operation::End(_) => Reply::Ended(self.leftovers()),
        };
        let at = self.soon();
        self.waits.push(Wait::Reply { slot, at, reply });
    }

    fn request(
        &mut self,
        slot: SlotId,
        request: &Request,
        devices: Vec<DeviceIndex>,
        has_variable: bool,
    ) -> Reply {
        let scenario = self.scenario;
        let starts_tests = matches!(request, Request::Run { .. });
        assert!(
            !(starts_tests && self.has_told_stop),
            "a test starts after the stop"
        );
        assert!(
            !(starts_tests && self.history.was_halted()),
            "a test starts after the suite's last failure"
        );
        let has_process = self.processes[slot.0].is_some();
        if matches!(request, Request::Leave { .. }) && one_in(&mut self.random, 10) {
            return Reply::NearMemoryLimit;
        }
        if let Some(events) = self.framework.answer_alone(request, has_process) {
            return Reply::Answered(events);
        }
        if !has_process {
            if scenario.flaw == Some(Flaw::CannotBeStarted) {
                self.history
                    .stop
                    .get_or_insert(Reason::plain("no such program"));
                return Reply::Failed;
            }
            if scenario.has_false_starts && one_in(&mut self.random, 4) {
                let false_start = RequestEnd::FalseStart("no room".into());
                return Reply::Answered(vec![Event::Ended(false_start)]);
            }
            let mut process = Process::new(scenario.kind, devices.clone(), has_variable);
            process.script.extend(self.framework.start_up());
            self.processes[slot.0] = Some(process);
        }
        let acts = self.framework.serve(request);
        let process = self.process(slot);
        assert_eq!(process.devices, devices, "a process has changed devices");
        // What a warm process had left to do for its last request no longer happens.
        if has_process {
            process.script.clear();
        }
        process.script.extend(acts);
        Reply::Underway
    }

    fn leftovers(&mut self) -> Leftovers {
        let mut maybe_one = || Vec::from_iter(one_in(&mut self.random, 30).then(|| "7".into()));
        Leftovers {
            leaks: maybe_one(),
            survivors: maybe_one(),
        }
    }

    fn evidence(&mut self, slot: SlotId, only_in_exit: bool) -> Option<Box<Evidence>> {
        let position = self.process(slot).position();
        if only_in_exit && position.phase != Phase::Exit {
            return None;
        }
        if let Some(Cause::Import(unit)) = self.process(slot).cause_of_crash.take() {
            self.framework.take_culprit(&unit);
        }
        if self.process(slot).is_in(Nature::IsKilledForMemory) && !self.has_told_stop {
            self.inputs.push_back(Input::Reply(slot, Reply::OomKill));
        }
        Some(Box::new(Evidence {
            position,
            findings: Findings::default(),
            late_events: Vec::from_iter(self.late_result(slot)),
        }))
    }

    /// A batch worker that has passed a limit runs on while evidence is taken.
    fn late_result(&mut self, slot: SlotId) -> Option<Event> {
        let scenario = self.scenario;
        let process = self.process(slot);
        let Some(&Act::Start { position, test }) = process.script.front() else {
            return None;
        };
        let next = &scenario.tests[test];
        let always_passes = next.nature == Nature::Passes && !next.needs_device;
        if !process.is_in(Nature::StartsTooManyProcesses) || !always_passes {
            return None;
        }
        process.running = Some((test, Nature::Passes));
        match self.finish_test(slot, position) {
            Reply::Event(event) => Some(event),
            _ => unreachable!("a pass is an event"),
        }
    }
}
