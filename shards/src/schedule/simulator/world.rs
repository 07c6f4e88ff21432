//! Stands in for the supervisor: carries out effects on made-up processes, in made-up time.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use shardwatch_gpu_probes::{Failure, Health};
use shardwatch_reports::record::{Phase, Record};
use shardwatch_runners::{Event, Findings, Position, Request, RequestEnd, RequestSize, TestEvent};
use shardwatch_watchdog::clock::{Clock, Instant, TICK};
use shardwatch_watchdog::{Leftovers, Reason};

use super::oracle::{self, History};
use super::process::{Act, Conditions, Process, nature_under};
use super::scenario::{Nature, Scenario, TEST_TIMEOUT};
use crate::protocol::{
    DeviceIndex, Effect, Evidence, Input, Operation, Policy, ProbeOrder, ProbePassed, Reply, SlotId,
};
use crate::schedule::RunPurpose;
use crate::schedule::{Assignment, Schedule, Settings};

const HOUR: Duration = Duration::from_secs(3600);
/// Far more than any scenario needs.
const MOST_STEPS: usize = 100_000;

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
    /// For each test, what it did or is doing in its latest attempt.
    latest_attempts: Vec<Option<Nature>>,
    inputs: VecDeque<Input>,
    waits: Vec<Wait>,
    has_told_stop: bool,
    history: History,
}

pub(super) fn run(scenario: &Scenario) -> History {
    let lane = scenario.lane();
    let devices: Vec<_> = (0..scenario.device_deaths.len())
        .map(|device| device.to_string())
        .collect();
    let slots = lane.slots(scenario.slots, devices.len() * scenario.jobs_per_device);
    let units = scenario.units();
    let usual_times = Default::default();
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
        usual_times: &usual_times,
        pools: None,
        request_size: if scenario.has_warm_processes {
            RequestSize::ONE_TEST
        } else {
            RequestSize {
                tests: 3,
                ..RequestSize::COMMAND_LINE
            }
        },
        failure_sets_exit_status: true,
    };
    let assignment = |unit| Assignment {
        dependencies: scenario.dependencies_of(&unit),
        ..Assignment::whole(unit)
    };
    let assignments = scenario.units().into_iter().map(assignment).collect();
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
            latest_attempts: vec![None; scenario.tests.len()],
            inputs: VecDeque::from([Input::Begin]),
            waits: Vec::new(),
            has_told_stop: false,
            history: History::default(),
        }
    }

    fn drive(mut self, policy: &mut dyn Policy) -> History {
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
            let input = self.next_input();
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
        assert!(
            !self.waits.is_empty(),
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
            Wait::Reply { at, .. } | Wait::Probe { at, .. } | Wait::Wake { at } => self.now >= *at,
        }
    }

    fn complete(&mut self, wait: Wait) -> Input {
        match wait {
            Wait::Listen { slot, .. } => {
                let reply = match &self.history.stop {
                    Some(reason) => Reply::Stopped(reason.clone()),
                    None if self.has_something_to_say(slot) => Reply::Event(self.act(slot)),
                    None => Reply::Deadline {
                        crash_ends_by: None,
                    },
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
        }
    }

    fn is_dead(&mut self, device: DeviceIndex) -> bool {
        let is_dead = self.scenario.device_deaths[device.0].is_some_and(|step| step <= self.step);
        self.history.lost_a_device |= is_dead;
        is_dead
    }

    /// Has the slot's process do the next thing in its script.
    fn act(&mut self, slot: SlotId) -> Event {
        let act = self.process(slot).script.pop_front();
        match act.expect("nobody listens to a process that has no request") {
            Act::Say(event) => event,
            Act::Start { position, test } => {
                self.start_test(slot, test);
                Event::Test(TestEvent::Started(position))
            }
            Act::Finish { position, test } => {
                let nature = self.latest_attempts[test].expect("the test has started");
                if nature != Nature::Crashes {
                    self.history.finished.push((test, nature));
                    self.process(slot).running = None;
                }
                let prints_finding = self.scenario.tests[test].prints_finding;
                self.process(slot).finish(position, nature, prints_finding)
            }
            Act::Exit => self.process(slot).exit(),
        }
    }

    fn start_test(&mut self, slot: SlotId, position: usize) {
        let test = &self.scenario.tests[position];
        let device = self.process(slot).devices.first().copied();
        oracle::check_order(self.scenario, &self.history, test);
        self.process(slot).running = Some(position);
        assert_eq!(
            self.process(slot).has_variable,
            test.has_variable,
            "{test:?} has the wrong variables"
        );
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
            has_neighbour: on_its_device.count() > 1,
            device_is_dead: device.is_some_and(|device| self.is_dead(device)),
            has_failed_before: self
                .history
                .finished
                .contains(&(position, Nature::FailsOnce)),
        };
        let nature = nature_under(test, &conditions);
        self.latest_attempts[position] = Some(nature);
        self.process(slot).busy_until = match nature {
            Nature::Hangs => Duration::MAX,
            _ => self.process_time + test.duration,
        };
    }

    fn soon(&mut self) -> Instant {
        self.now + Duration::from_millis(self.random.u64(0..3) * 100)
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Record(record) => self.history.journal.push(record),
            Effect::Conclude(conclusion) => {
                self.history
                    .journal
                    .push(Record::Finished(conclusion.finished));
            }
            Effect::Do(slot, operation) => self.operate(slot, operation),
            Effect::Probe(order) => {
                let at = self.soon();
                self.waits.push(Wait::Probe { order, at });
            }
            Effect::WakeAt(at) => self.waits.push(Wait::Wake { at }),
            Effect::Stop(reason) => {
                self.history.stop.get_or_insert(reason);
            }
            Effect::Error(error) => panic!("the lane is sound, but: {error}"),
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
            Wait::Probe { .. } | Wait::Wake { .. } => false,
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
                assert!(
                    until <= self.now + TEST_TIMEOUT,
                    "a wait outlasts its limit"
                );
                return self.waits.push(Wait::Listen { slot, until });
            }
            Operation::Investigate { only_in_exit, .. } => {
                Reply::Evidence(self.evidence(slot, only_in_exit))
            }
            Operation::End(_) => Reply::Ended(Leftovers::default()),
            Operation::KillMember(_) => unreachable!("a lane's processes have no members"),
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
        if self.processes[slot.0].is_none() {
            if scenario.has_false_starts && self.random.usize(0..4) == 0 {
                return Reply::Answered(vec![Event::Ended(RequestEnd::FalseStart(
                    "no room".into(),
                ))]);
            }
            self.processes[slot.0] = Some(Process::new(devices.clone(), has_variable));
        }
        assert_eq!(
            self.process(slot).devices,
            devices,
            "a process has changed devices"
        );
        self.process(slot).take_request(scenario, request);
        Reply::Underway
    }

    fn evidence(&mut self, slot: SlotId, only_in_exit: bool) -> Option<Box<Evidence>> {
        let process = self.process(slot);
        let phase = match process.script.front() {
            _ if process.running.is_some() => Phase::Call,
            None | Some(Act::Exit) => Phase::Exit,
            Some(_) => Phase::Collection,
        };
        if only_in_exit && phase != Phase::Exit {
            return None;
        }
        Some(Box::new(Evidence {
            position: Position::new(phase, String::new()),
            findings: Findings::default(),
            late_events: Vec::new(),
        }))
    }
}
