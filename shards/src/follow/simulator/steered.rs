//! Plays ctest or nextest as its watcher tells of it, and any stand-in that it has.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use shardwatch_reports::record::Phase;
use shardwatch_runners::{
    AbruptEnd, Directive, HarnessId, JobEnd, JobId, JobStart, LineEvent, Listing, MemberEvent,
    MemberId, Problem, Report, RoundEnd, Status, SuiteLimit, TestKey, Treatment,
};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{ProcessId, Termination, parse_signal};

use super::scenario::{DEVICE_FAULT, HarnessPlan, Nature, SUITE_TIMEOUT, Scenario, Test};
use super::world::{self, PlayedLine};
use crate::protocol::MemberOrder;

pub(super) struct Steered<'a> {
    plan: &'a HarnessPlan,
    harness: HarnessId,
    stand_in: Option<ProcessId>,
    has_had_a_failing_round: bool,
    random: Rng,
    starts: Vec<usize>,
    job_count: u64,
    round: Round,
    events: VecDeque<LineEvent>,
}

#[derive(Default)]
struct Round {
    queue: VecDeque<usize>,
    jobs: BTreeMap<JobId, Job>,
    has_failure: bool,
    has_exited: bool,
}

struct Job {
    nature: Nature,
    /// With none, it is stuck.
    ends_at: Option<Instant>,
}

pub(super) fn plan(plan: &HarnessPlan) -> Listing {
    Listing::of(plan.tests.iter().map(|test| key(test).into()).collect())
}

fn key(test: &Test) -> TestKey {
    TestKey {
        unit: test.unit.clone(),
        name: Some(test.name.clone()),
    }
}

impl<'a> Steered<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        let plan = &scenario.harnesses[0];
        let process = || serde_json::from_str("1").expect("a process id");
        Self {
            plan,
            harness: match scenario.is_behind_a_script {
                true => HarnessId("within".into()),
                false => HarnessId::steered(),
            },
            stand_in: scenario.is_behind_a_script.then(process),
            has_had_a_failing_round: false,
            random: Rng::with_seed(scenario.seed),
            starts: vec![0; plan.tests.len()],
            job_count: 0,
            round: Round::default(),
            events: VecDeque::new(),
        }
    }

    fn tell(&mut self, job: JobId, event: MemberEvent) {
        self.events
            .push_back(LineEvent::Member(MemberId::Job(job), event.into()));
    }

    fn begin(&mut self, number: usize, now: Instant) {
        let test = &self.plan.tests[number];
        self.starts[number] += 1;
        self.job_count += 1;
        let job = JobId(self.job_count);
        let start = JobStart {
            harness: self.harness.clone(),
            test: key(test),
            is_retry: false,
        };
        self.tell(job, MemberEvent::JobBegan(start));
        let nature = match test.nature {
            Nature::FailsOnce if self.starts[number] > 1 => Nature::Passes,
            nature => nature,
        };
        let time = match nature {
            Nature::Hangs | Nature::HangsInPython => None,
            Nature::TimesOut => Some(SUITE_TIMEOUT),
            _ => Some(Duration::from_millis(self.random.u64(0..2000))),
        };
        if nature == Nature::TimesOut {
            let limit = SuiteLimit {
                after: time,
                name: "TIMEOUT",
                is_own: true,
            };
            let event = MemberEvent::Limit {
                limit: Some(limit),
                is_enforced: true,
                spent: Duration::ZERO,
            };
            self.tell(job, event);
        }
        let ends_at = time.map(|time| now + time);
        self.round.jobs.insert(job, Job { nature, ends_at });
    }

    fn end(&mut self, job: JobId) {
        let nature = self.round.jobs.remove(&job).expect("it is running").nature;
        let failure = |exit_code| {
            Report::failed(Problem {
                exit_code,
                ..Problem::new(Phase::Call, "wrong")
            })
        };
        let crash = || Termination::killed_by(parse_signal("SIGSEGV").expect("a signal"));
        let (report, abrupt) = match nature {
            // A script around the test hides that we have killed it.
            Nature::Passes | Nature::HangsInPython | Nature::Hangs => {
                (Report::with_status(Status::Passed, ""), None)
            }
            Nature::Skips => (Report::with_status(Status::Skipped, ""), None),
            Nature::Fails | Nature::FailsOnce => (failure(None), None),
            Nature::PoisonsDevice => (failure(Some(DEVICE_FAULT)), None),
            Nature::Crashes => (Report::default(), Some(AbruptEnd::Died(crash()))),
            Nature::TimesOut => (Report::default(), Some(AbruptEnd::TimedOut("TIMEOUT"))),
        };
        if !report.status.lets_process_succeed() {
            self.round.has_failure = true;
            self.round.queue.retain(|_| !self.plan.stops_at_a_failure);
        }
        let end = JobEnd {
            report,
            abrupt,
            output: String::new(),
            seconds: 1.0,
            may_be_retried: false,
        };
        self.tell(job, MemberEvent::JobEnded(end));
    }

    fn exit(&mut self, end: RoundEnd) {
        self.round = Round {
            has_exited: true,
            ..Round::default()
        };
        self.has_had_a_failing_round |= end != RoundEnd::Success;
        self.events.push_back(match self.stand_in {
            Some(stand_in) => LineEvent::RoundEnded {
                stand_in,
                harness: self.harness.clone(),
                end,
            },
            None => world::exit(end == RoundEnd::Success, end == RoundEnd::FailedTests),
        });
    }

    fn begin_round(&mut self, treatments: &[Treatment]) {
        let is_to_run = |number: &usize| matches!(treatments[*number], Treatment::Run);
        self.round = Round {
            queue: (0..self.plan.tests.len()).filter(is_to_run).collect(),
            ..Round::default()
        };
    }

    fn obey_as_stand_in(&mut self, order: MemberOrder) {
        match order {
            MemberOrder::Tell(Directive::Work(treatments, _)) => self.begin_round(&treatments),
            MemberOrder::Tell(Directive::Dismiss { is_green }) => {
                let has_succeeded = is_green || !self.has_had_a_failing_round;
                self.events.push_back(world::exit(has_succeeded, false));
            }
            _ => panic!("a stand-in only starts a round, or exits"),
        }
    }
}

impl PlayedLine for Steered<'_> {
    fn start(&mut self, treatments: &[Treatment]) {
        let Some(stand_in) = self.stand_in else {
            return self.begin_round(treatments);
        };
        self.round.has_exited = true;
        self.events.push_back(match self.plan.tests.is_empty() {
            // Such a harness is left as typed, and fails for having no test.
            true => world::exit(false, false),
            false => LineEvent::Planned {
                stand_in,
                harness: self.harness.clone(),
                listing: plan(self.plan),
                repeats_failures: false,
            },
        });
    }

    fn next_event(&mut self, now: &mut Instant, until: Instant) -> Option<LineEvent> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            }
            let round = &mut self.round;
            let has_room = round.jobs.len() < self.plan.workers.max(1);
            let ends = round
                .jobs
                .iter()
                .filter_map(|(id, job)| Some((job.ends_at?, *id)));
            let next_end = ends.min().filter(|(time, _)| *time <= until);
            if let Some(number) = round.queue.pop_front_if(|_| has_room) {
                self.begin(number, *now);
            } else if round.jobs.is_empty() && !round.has_exited {
                let has_failure = round.has_failure;
                self.exit(match has_failure {
                    _ if self.plan.fails_a_gate => RoundEnd::Other,
                    true => RoundEnd::FailedTests,
                    false => RoundEnd::Success,
                });
            } else if let Some((time, job)) = next_end {
                *now = time.max(*now);
                self.end(job);
            } else {
                *now = until.max(*now);
                return None;
            }
        }
    }

    fn obey(&mut self, member: MemberId, order: MemberOrder, now: Instant) {
        let MemberId::Job(id) = member else {
            return self.obey_as_stand_in(order);
        };
        match (order, self.round.jobs.get_mut(&id)) {
            // `Hangs` stands for a process that is stuck in a driver, and outlives SIGKILL.
            (MemberOrder::Kill, Some(job)) if job.nature != Nature::Hangs => {
                job.ends_at = Some(now)
            }
            (MemberOrder::KillHarness, Some(_)) => self.exit(RoundEnd::Other),
            _ => {}
        }
    }

    fn phase_of(&self, _member: MemberId) -> Phase {
        Phase::Call
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        vec![self.starts.clone()]
    }
}
