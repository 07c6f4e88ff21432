//! Plays the processes of one harness, round after round, as the Python observer has them act.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use shardwatch_reports::record::Phase;
use shardwatch_runners::{
    Closed, Closing, Directive, HarnessEnding, HarnessId, Joining, LineEvent, ListedUnit, Listing,
    MemberEvent, MemberId, Problem, Report, Status, SuiteLimit, TestKey, Treatment, UnitId,
};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{ProcessId, Termination};

use super::scenario::{AfterLoss, DEVICE_FAULT, HarnessPlan, Import, Nature, SUITE_TIMEOUT};

pub(super) struct PlayedHarness<'a> {
    plan: &'a HarnessPlan,
    /// Its processes' numbers count on from the stand-in's.
    stand_in: ProcessId,
    latest_number: usize,
    random: Rng,
    processes: BTreeMap<ProcessId, Process>,
    /// Where each process that has ended was then.
    last_phases: BTreeMap<ProcessId, Phase>,
    round: Round,
    has_listed: bool,
    /// How often each test has been started.
    pub starts: Vec<usize>,
    pub events: VecDeque<LineEvent>,
    /// Whether it has succeeded, once the script can see its end.
    pub status: Option<bool>,
}

struct Round {
    leader: ProcessId,
    /// The tests that no process has taken, once one has asked for work.
    queue: Option<VecDeque<usize>>,
    has_failure: bool,
    has_loss: bool,
    is_last: bool,
}

struct Process {
    steps: VecDeque<Step>,
    /// With none, it waits for an answer or is stuck.
    ready_at: Option<Instant>,
    phase: Phase,
    is_asking: bool,
    can_be_interrupted: bool,
    is_poisoned: bool,
}

enum Step {
    Join,
    Import(UnitId, Import),
    Tell(MemberEvent),
    Collect,
    TakeTest,
    AskOfFailure(Report),
    Finish(Report),
    AwaitWorkers,
    MissWorker(ProcessId),
    Close,
    Leave,
    Exit,
    Die,
}

impl Round {
    fn led_by(leader: ProcessId) -> Self {
        Self {
            leader,
            queue: None,
            has_failure: false,
            has_loss: false,
            is_last: false,
        }
    }
}

fn process_id(number: usize) -> ProcessId {
    serde_json::from_value(number.into()).expect("an id is a number")
}

fn failure(exit_code: Option<i32>) -> Report {
    Report::failed(Problem {
        exit_code,
        ..Problem::new(Phase::Call, "it failed")
    })
}

impl<'a> PlayedHarness<'a> {
    pub(super) fn start(plan: &'a HarnessPlan, position: usize, seed: u64, now: Instant) -> Self {
        let number = 1000 * (position + 1);
        let mut harness = Self {
            plan,
            stand_in: process_id(number),
            latest_number: number,
            random: Rng::with_seed(seed),
            processes: BTreeMap::new(),
            last_phases: BTreeMap::new(),
            round: Round::led_by(process_id(number)),
            has_listed: false,
            starts: vec![0; plan.tests.len()],
            events: VecDeque::new(),
            status: None,
        };
        harness.begin_round(now);
        harness
    }

    fn begin_round(&mut self, now: Instant) {
        self.round = Round::led_by(self.spawn(now));
    }

    fn spawn(&mut self, now: Instant) -> ProcessId {
        self.latest_number += 1;
        let id = process_id(self.latest_number);
        let process = Process {
            steps: VecDeque::from([Step::Join]),
            ready_at: Some(now + Duration::from_millis(self.random.u64(0..1500))),
            phase: Phase::StartUp,
            is_asking: false,
            can_be_interrupted: false,
            is_poisoned: false,
        };
        self.processes.insert(id, process);
        id
    }

    pub(super) fn phase_of(&self, id: ProcessId) -> Phase {
        let phase = self.processes.get(&id).map(|process| &process.phase);
        *phase.or(self.last_phases.get(&id)).unwrap_or(&Phase::Call)
    }

    /// The process that acts next, and when.
    pub(super) fn next_actor(&self) -> Option<(Instant, ProcessId)> {
        let ready = self
            .processes
            .iter()
            .filter_map(|(id, process)| Some((process.ready_at?, *id)));
        ready.min()
    }

    fn process(&mut self, id: ProcessId) -> &mut Process {
        self.processes.get_mut(&id).expect("it is alive")
    }

    fn tell(&mut self, id: ProcessId, event: MemberEvent) {
        self.events
            .push_back(LineEvent::Member(MemberId::Process(id), event.into()));
    }

    fn ask(&mut self, id: ProcessId, question: MemberEvent) {
        self.tell(id, question);
        self.process(id).is_asking = true;
        self.process(id).ready_at = None;
    }

    /// Has the process take these steps before its others.
    fn insert(&mut self, id: ProcessId, steps: Vec<Step>) {
        for step in steps.into_iter().rev() {
            self.process(id).steps.push_front(step);
        }
    }

    pub(super) fn act(&mut self, id: ProcessId, now: Instant) {
        let is_leader = id == self.round.leader;
        let pause = Duration::from_millis(self.random.u64(0..100));
        let process = self.process(id);
        process.ready_at = Some(now + pause);
        match process.steps.pop_front().expect("its last step ends it") {
            Step::Join => {
                let stand_in = Some(self.stand_in).filter(|_| is_leader && self.plan.has_stand_in);
                let joining = Joining {
                    harness: HarnessId(self.stand_in.to_string()),
                    is_leader,
                    stand_in,
                    can_retry: stand_in.is_some(),
                    worker: (!is_leader).then(|| id.to_string()),
                };
                self.ask(id, MemberEvent::Joined(joining));
            }
            Step::Import(unit, import) => {
                process.phase = Phase::Collection;
                match import {
                    Import::Works => self.insert(id, vec![Step::Tell(MemberEvent::InUnit(None))]),
                    Import::Hangs => process.ready_at = None,
                    Import::Crashes => self.insert(id, vec![Step::Die]),
                }
                self.tell(id, MemberEvent::InUnit(Some(unit)));
            }
            Step::Tell(event) => self.tell(id, event),
            Step::Collect => {
                let listing = self.take_listing();
                self.tell(id, MemberEvent::Listed(listing));
                self.ask(id, MemberEvent::WantsWork);
            }
            Step::TakeTest => match self.round.queue.as_mut().and_then(VecDeque::pop_front) {
                Some(test) => self.run_test(id, test, now),
                None => self.insert(id, vec![Step::Close]),
            },
            Step::AskOfFailure(report) => {
                let output = String::new();
                self.ask(id, MemberEvent::Failing { report, output });
            }
            Step::Finish(report) => {
                let waits = report.status == Status::Failed;
                let finished = MemberEvent::Finished {
                    report,
                    output: String::new(),
                    seconds: 0.1,
                    met: Vec::new(),
                    waits,
                };
                match waits {
                    true => self.ask(id, finished),
                    false => self.tell(id, finished),
                }
            }
            Step::AwaitWorkers => {
                let is_stalled = self.round.has_loss && self.plan.after_a_loss == AfterLoss::Stalls;
                if self.processes.len() == 1 && !is_stalled {
                    return self.insert(id, vec![Step::Close]);
                }
                self.insert(id, vec![Step::AwaitWorkers]);
                self.process(id).ready_at = None;
            }
            Step::MissWorker(worker) => {
                self.ask(id, MemberEvent::MissesWorker(worker.to_string()));
                let queue = self.round.queue.as_mut();
                match self.plan.after_a_loss {
                    AfterLoss::Stalls => return,
                    AfterLoss::ForgetsATest => drop(queue.and_then(VecDeque::pop_back)),
                    AfterLoss::GoesOn => {}
                }
                self.spawn(now);
            }
            Step::Close => {
                process.phase = Phase::Exit;
                let closing = Closing {
                    has_whole_reports: true,
                    ..Closing::default()
                };
                self.insert(id, vec![Step::Leave, Step::Exit]);
                self.ask(id, MemberEvent::Closing(closing));
            }
            Step::Leave => {
                let ending = match self.round.has_failure {
                    _ if self.fails_its_gate() && is_leader => {
                        HarnessEnding::Trouble(failure(None))
                    }
                    true => HarnessEnding::Failure(failure(None)),
                    false => HarnessEnding::Success,
                };
                let output = String::new();
                self.ask(id, MemberEvent::Closed(Closed { ending, output }));
            }
            Step::Exit => self.end(id, MemberEvent::Left, now),
            Step::Die => self.kill(id, now),
        }
    }

    fn fails_its_gate(&self) -> bool {
        self.plan.fails_a_gate && self.round.is_last
    }

    /// The session passes on only what is new.
    fn take_listing(&mut self) -> Listing {
        let mut listing = Listing::default();
        if std::mem::replace(&mut self.has_listed, true) {
            return listing;
        }
        for tests in self
            .plan
            .tests
            .chunk_by(|one, other| one.unit == other.unit)
        {
            listing.tests.extend(tests.iter().map(|test| {
                TestKey {
                    unit: test.unit.clone(),
                    name: Some(test.name.clone()),
                }
                .into()
            }));
            listing.units.push(ListedUnit {
                unit: tests[0].unit.clone(),
                tests: tests.iter().map(|test| test.name.clone()).collect(),
                module: None,
                traits: Default::default(),
            });
        }
        listing
    }

    fn run_test(&mut self, id: ProcessId, test: usize, now: Instant) {
        self.starts[test] += 1;
        let is_first = self.starts[test] == 1;
        let nature = self.plan.tests[test].nature;
        self.tell(id, MemberEvent::Started(test));
        let process = self.process(id);
        process.phase = Phase::Call;
        process.can_be_interrupted = nature == Nature::HangsInPython;
        process.is_poisoned |= nature == Nature::PoisonsDevice;
        let failing = |code| {
            vec![
                Step::AskOfFailure(failure(code)),
                Step::Finish(failure(code)),
            ]
        };
        let ending_as = |status| vec![Step::Finish(Report::with_status(status, ""))];
        let mut steps = match nature {
            _ if process.is_poisoned => failing(Some(DEVICE_FAULT)),
            Nature::Fails | Nature::PoisonsDevice => failing(None),
            Nature::FailsOnce if is_first => failing(None),
            Nature::Passes | Nature::FailsOnce => ending_as(Status::Passed),
            Nature::Skips => ending_as(Status::Skipped),
            Nature::Crashes => vec![Step::Die],
            Nature::Hangs | Nature::HangsInPython => return process.ready_at = None,
            Nature::TimesOut => {
                process.ready_at = Some(now + SUITE_TIMEOUT);
                let limit = Some(SuiteLimit {
                    after: Some(SUITE_TIMEOUT),
                    name: "its timer",
                    is_own: true,
                });
                self.tell(
                    id,
                    MemberEvent::Limit {
                        limit,
                        is_enforced: true,
                        spent: Duration::ZERO,
                    },
                );
                let mut steps = failing(None);
                steps.insert(0, Step::Tell(MemberEvent::TimedOut));
                steps
            }
        };
        steps.push(Step::TakeTest);
        self.insert(id, steps);
    }

    pub(super) fn obey(&mut self, id: ProcessId, directive: Directive, now: Instant) {
        if id == self.stand_in {
            return match directive {
                Directive::GoOn(true) => self.begin_round(now),
                _ => self.status = Some(self.has_succeeded()),
            };
        }
        let Some(process) = self.processes.get_mut(&id) else {
            return;
        };
        if let Directive::Interrupt = directive {
            if process.can_be_interrupted {
                process.ready_at = Some(now);
                self.insert(id, vec![Step::Tell(MemberEvent::Interrupted), Step::Die]);
            }
            return;
        }
        assert!(
            std::mem::take(&mut process.is_asking),
            "{id} has asked nothing"
        );
        process.ready_at = Some(now);
        match directive {
            Directive::Welcome(_) if id == self.round.leader && self.plan.workers > 0 => {
                self.insert(id, vec![Step::AwaitWorkers]);
                for _ in 0..self.plan.workers {
                    self.spawn(now);
                }
            }
            Directive::Welcome(welcome) => {
                let mut steps = Vec::new();
                for (unit, import) in &self.plan.units {
                    match welcome.unimportable.iter().find(|(other, _)| other == unit) {
                        Some((_, ruling)) => self.round.has_failure |= ruling.is_bad,
                        None => steps.push(Step::Import(unit.clone(), *import)),
                    }
                }
                steps.extend([Step::Collect, Step::TakeTest]);
                self.insert(id, steps);
            }
            Directive::Work(treatments, _) if self.round.queue.is_none() => {
                let mut queue = VecDeque::new();
                for (test, treatment) in treatments.into_iter().enumerate() {
                    match treatment {
                        Treatment::Run => queue.push_back(test),
                        Treatment::Replay(ruling) => self.round.has_failure |= ruling.is_bad,
                        Treatment::Unwanted | Treatment::PassOver => {}
                    }
                }
                self.round.queue = Some(queue);
            }
            Directive::Ruling(Some(ruling)) => {
                self.round.has_failure |= ruling.is_bad;
                if ruling.must_leave {
                    self.insert(id, vec![Step::Die]);
                }
            }
            Directive::Ending {
                has_another_round, ..
            } if id == self.round.leader => {
                self.round.is_last = !has_another_round;
            }
            _ => {}
        }
    }

    fn has_succeeded(&self) -> bool {
        self.round.is_last && !self.round.has_failure && !self.fails_its_gate()
    }

    pub(super) fn kill(&mut self, id: ProcessId, now: Instant) {
        if !self.processes.contains_key(&id) {
            return;
        }
        if id != self.round.leader {
            self.round.has_loss = true;
            // A leader that waits for an answer hears of the loss after that.
            let steps = &mut self.process(self.round.leader).steps;
            steps.insert(steps.len() - 1, Step::MissWorker(id));
        }
        let death = Termination::Lost;
        self.end(id, MemberEvent::Died(death), now);
    }

    fn end(&mut self, id: ProcessId, event: MemberEvent, now: Instant) {
        self.last_phases.insert(id, self.phase_of(id));
        self.processes.remove(&id);
        self.tell(id, event);
        if id != self.round.leader {
            let leader = self.process(self.round.leader);
            if !leader.is_asking {
                leader.ready_at.get_or_insert(now);
            }
            return;
        }
        self.processes.clear();
        if self.plan.has_stand_in {
            self.events.push_back(LineEvent::Reaped {
                stand_in: self.stand_in,
                was_signalled: false,
            });
        } else {
            self.status = Some(self.has_succeeded());
        }
    }
}
