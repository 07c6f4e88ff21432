//! Has a slot's worker serve one request, under the deadlines, and turns what goes wrong into a
//! result.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use shardwatch_reports::record::Phase;

use super::Update;
use super::launch;
use super::matching::Found;
use super::results::Recorded;
use super::seats::Standing;
use super::slot::{Slot, TEARDOWN_GRACE};
use super::state::Owner;
use super::worker::Interruption;
use crate::clock::Instant;
use crate::runners::{Absence, Event, Request, Status, Target};
use crate::trouble::{Trouble, TroubleKind};
use crate::verdict::{self, Attempt, Judgement, OomKill};

/// One request, and what has come of it so far.
pub(super) struct Serving<'a> {
    owner: &'a Owner,
    file_deadline: Option<Instant>,
    /// The id that the test has in this process, if that differs from the one it was planned under.
    pub alias: Option<Rc<str>>,
    pub found: Option<Found>,
    /// Why the unit has no tests.
    pub absence: Option<Absence>,
    /// The positions of the tests that have a result.
    pub finished: HashSet<usize>,
    /// What happened outside any test.
    outside: Option<String>,
    current: Option<usize>,
    began: Instant,
    progress: Instant,
    limit: (&'static str, Duration),
    /// The process, or its device, can no longer be trusted.
    poisoned: bool,
    /// The running test has had a failure that poisons the process, and must have torn down by
    /// then.
    last_moment: Option<Instant>,
    /// The kernel's count of processes killed for want of memory, as far as no result accounts for
    /// it.
    oom_kills: u64,
}

/// How one try at a request ended.
enum Served {
    Done,
    /// With the reason. Nothing ran.
    FalseStart(String),
}

impl<'a> Serving<'a> {
    pub(super) fn new(owner: &'a Owner, file_deadline: Option<Instant>) -> Self {
        let now = Instant::now();
        Self {
            owner,
            file_deadline,
            alias: None,
            found: None,
            absence: None,
            finished: HashSet::new(),
            outside: None,
            current: None,
            began: now,
            progress: now,
            limit: ("test-timeout", Duration::ZERO),
            poisoned: false,
            last_moment: None,
            oom_kills: 0,
        }
    }

    pub(super) fn why_nothing_ran(&self) -> String {
        format!(
            "its unit did not get that far: {}",
            self.outside
                .as_deref()
                .unwrap_or("the process never started it")
        )
    }

    fn own_deadline(&self) -> Instant {
        self.progress + self.limit.1
    }

    fn deadline(&self) -> Instant {
        [self.file_deadline, self.last_moment]
            .into_iter()
            .flatten()
            .fold(self.own_deadline(), Instant::min)
    }
}

impl Slot<'_, '_> {
    /// Afterwards, the slot has a worker only if that can take another request.
    pub(super) async fn serve(
        &mut self,
        serving: &mut Serving<'_>,
        request: &Request<'_>,
    ) -> Result<()> {
        let mut hopeless_since = Instant::now();
        let mut tried_at = Instant::now();
        while let Served::FalseStart(why) = self.try_to_serve(serving, request).await? {
            self.wait_for_room(&why, &mut hopeless_since).await;
            if self.shared.setting.stop.get().is_some() {
                break;
            }
            // The wait is not the unit's doing, so it counts against none of its limits.
            let waited = std::mem::replace(&mut tried_at, Instant::now()).elapsed();
            self.working_since += waited;
            self.state()
                .queue
                .put_off_deadline(serving.owner.index, waited);
            serving.file_deadline = serving.file_deadline.map(|deadline| deadline + waited);
        }
        Ok(())
    }

    async fn try_to_serve(
        &mut self,
        serving: &mut Serving<'_>,
        request: &Request<'_>,
    ) -> Result<Served> {
        let shared = self.shared;
        let setting = self.shared.setting;
        let tests = if let Request::Run { tests, .. } = request {
            *tests
        } else {
            &[]
        };
        self.state().waiting_for_room.remove(&self.index);
        serving.oom_kills = shared.oom_kills.count();
        match self.hand_over(serving.owner, request) {
            Err(error) if self.worker.is_none() && launch::may_pass(&error) => {
                return Ok(Served::FalseStart(format!("{error:#}")));
            }
            other => other?,
        }
        self.turn_to(
            serving,
            tests,
            (setting.runner.is_resident() && !tests.is_empty()).then_some(0),
        );
        let echo = |bytes: &[u8]| {
            if setting.stream_output && !bytes.is_empty() {
                shared.state.borrow_mut().tell(Update::Output(bytes));
            }
        };
        while let Some(worker) = &mut self.worker {
            // Whatever a poisoned process goes on to report is not to be believed.
            if serving.poisoned {
                self.dismiss_quietly().await;
                break;
            }
            let next = worker.next(serving.deadline(), setting.stop, echo).await;
            if let Some(why) = worker.false_start() {
                self.discard().await;
                return Ok(Served::FalseStart(why));
            }
            match next {
                Ok(Event::Done { last })
                    if setting.runner.is_resident() && !matches!(request, Request::Exit { .. }) =>
                {
                    if last {
                        self.dismiss().await?;
                    }
                    break;
                }
                Ok(Event::Done { .. }) => {
                    if worker.exited_cleanly() && !worker.unproved.had_teardown_trouble {
                        worker.unproved = Default::default();
                    }
                    self.discard().await;
                }
                Ok(Event::Rejected(why)) if !self.state().any_ready => return Err(anyhow!(why)),
                Ok(event) => self.take_in(serving, tests, event),
                Err(interruption) => {
                    self.account_for(serving, tests, interruption).await;
                    self.discard().await;
                }
            }
        }
        Ok(Served::Done)
    }

    /// Starts the clock for a test or, with `None`, for whatever the process does between tests.
    fn turn_to(&mut self, serving: &mut Serving<'_>, tests: &[Target], test: Option<usize>) {
        let lane = self.shared.setting.lane;
        let name = test.map(|test| &tests[test].name);
        let own = lane
            .rules(&serving.owner.name, name.and_then(|name| name.as_deref()))
            .test_timeout;
        serving.current = test;
        serving.limit = ("test-timeout", own.unwrap_or(lane.test_timeout));
        serving.began = Instant::now();
        serving.progress = Instant::now();
        serving.last_moment = None;
        if let Some(name) = name {
            self.state().started(self.index, serving.owner, name);
        }
    }

    fn take_in(&mut self, serving: &mut Serving<'_>, tests: &[Target], event: Event) {
        let lane = self.shared.setting.lane;
        let owner = serving.owner;
        match event {
            Event::Ready => {
                self.state().any_ready = true;
                if self.shared.setting.runner.is_resident() {
                    self.working_since = Instant::now();
                    self.turn_to(serving, tests, None);
                }
            }
            Event::Collected { tests, module } => {
                serving.found = Some(self.state().collected(self.index, owner, tests, module))
            }
            Event::Absent(absence) => serving.absence = Some(absence),
            Event::Note(text) => self.state().note("option", text),
            Event::Started(test) => self.turn_to(serving, tests, Some(test)),
            Event::Limit { limit, own } => {
                let name = serving.current.and_then(|test| tests[test].name.as_deref());
                if lane.rules(&owner.name, name).test_timeout.is_none()
                    && (own || !lane.test_timeout_is_forced)
                {
                    serving.limit = limit.map_or(("test-timeout", lane.test_timeout), |limit| {
                        ("pytest-timeout", limit)
                    });
                    serving.progress = Instant::now();
                }
            }
            Event::Met(needs) => self.state().strikes.met(&needs),
            Event::Progress => {
                serving.progress = Instant::now();
                serving.last_moment = None;
            }
            Event::Failing { problem, output } => {
                if verdict::poisons_process(&problem, &output, lane) {
                    serving
                        .last_moment
                        .get_or_insert(Instant::now() + lane.kill_grace.max(TEARDOWN_GRACE));
                }
            }
            // What was known before a false start is known again after it.
            Event::Finished {
                test: Some(test), ..
            } if serving.finished.contains(&test) => {}
            Event::Finished {
                test,
                report,
                output,
            } => {
                let judgement = self.record(
                    serving,
                    tests,
                    test,
                    Attempt {
                        report,
                        output,
                        ..Attempt::default()
                    },
                );
                serving.poisoned |= judgement.happened.poisons_process();
                serving.poisoned |= self.state().seats.standing(self.index) == Standing::Retired;
                self.turn_to(serving, tests, None);
            }
            Event::Log(text) if !text.trim().is_empty() => {
                let text = format!(
                    "=== outside any test\n{}\n\n",
                    shardwatch_reports::text::plain(text.trim_matches('\n'))
                );
                self.state().tell(Update::Log {
                    unit: &owner.name,
                    text: &text,
                    red: false,
                });
            }
            Event::Log(_) | Event::Rejected(_) | Event::Done { .. } => {}
        }
    }

    fn record(
        &mut self,
        serving: &mut Serving<'_>,
        tests: &[Target],
        test: Option<usize>,
        mut attempt: Attempt,
    ) -> Judgement {
        if attempt.trouble.is_none() {
            attempt.seconds = serving.began.elapsed().as_secs_f64();
        }
        if let Some(alias) = &serving.alias {
            attempt
                .output
                .insert_str(0, &format!("(in this process its id was {alias})\n"));
        }
        if serving.owner.audit > 0 {
            attempt.output.insert_str(
                0,
                "(its tests ran again, without a failure that is not red)\n",
            );
        }
        let had_trouble =
            attempt.trouble.is_some() || !attempt.report.status.lets_process_succeed();
        if had_trouble {
            attempt.oom_kill = self.oom_kill(serving, &attempt);
        }
        let name = test.map(|test| tests[test].name.clone());
        let in_teardown = test.is_some() && attempt.went_wrong_in_teardown();
        let spoils_status = had_trouble
            && (attempt.trouble.is_some()
                || test.is_none()
                || attempt.report.status == Status::NotRun
                || self.shared.setting.runner.failure_sets_exit_status());
        let Recorded {
            judgement,
            stays_red,
        } = self
            .state()
            .finish(self.index, serving.owner, name.clone(), attempt);
        if let Some(worker) = &mut self.worker {
            worker.had_red |= stays_red;
            worker.unproved.had_teardown_trouble |= in_teardown;
            let is_left_out = spoils_status || in_teardown || judgement.happened.poisons_process();
            worker.unproved.add(serving.owner, name, is_left_out);
        }
        match test {
            Some(test) => _ = serving.finished.insert(test),
            None => serving.outside = Some(format!("{}, {}", judgement.outcome, judgement.message)),
        }
        judgement
    }

    /// Whether the kernel's OOM killer has struck since the request began. Its counter does not say
    /// whom.
    fn oom_kill(&self, serving: &mut Serving<'_>, attempt: &Attempt) -> OomKill {
        let before = std::mem::replace(&mut serving.oom_kills, self.shared.oom_kills.count());
        let was_killed = attempt
            .trouble
            .as_ref()
            .is_some_and(Trouble::was_killed_outright);
        let has_failed = attempt.trouble.is_none() && attempt.report.status == Status::Failed;
        if serving.oom_kills <= before {
            OomKill::None
        } else if was_killed || (has_failed && !self.state().seats.had_company(self.index)) {
            OomKill::Here
        } else {
            OomKill::Somewhere
        }
    }

    /// Gathers evidence while the tree is still there, and records the result before it is killed.
    async fn account_for(
        &mut self,
        serving: &mut Serving<'_>,
        tests: &[Target],
        interruption: Interruption,
    ) {
        let setting = self.shared.setting;
        let lane = self.shared.setting.lane;
        let Some(worker) = &mut self.worker else {
            return;
        };
        let seconds = serving.began.elapsed().as_secs_f64();
        let position = worker.decoder.position();
        let kind = match interruption {
            Interruption::Deadline if serving.last_moment.is_some() => TroubleKind::Poisoned,
            Interruption::Deadline if serving.deadline() < serving.own_deadline() => {
                TroubleKind::FileTimeout {
                    after: lane.file_timeout_of(&serving.owner.name),
                    own_time: serving.progress.elapsed(),
                }
            }
            Interruption::Deadline => TroubleKind::Hang {
                limit: serving.limit.0,
                after: serving.limit.1,
            },
            Interruption::Other(kind) => kind,
        };
        if let (TroubleKind::Stopped(reason), None) = (&kind, serving.current) {
            // Tests that are not-run already say that the run was cut short. Only a unit with none
            // needs a result.
            let mut state = self.shared.state.borrow_mut();
            let is_collecting = serving.file_deadline.is_some()
                && tests.is_empty()
                && state.queue.pass(serving.owner.index).uncollected;
            if !((is_collecting && reason.wants_evidence)
                || (position.phase == Phase::Exit && state.queue.is_nearly_finished()))
            {
                return;
            }
        }

        let members = || worker.tree.members();
        let trouble = Trouble::investigate(
            kind,
            position.phase,
            &members,
            position.dump.as_ref(),
            (setting.host, lane, setting.stop),
        )
        .await;
        let current = serving.current;
        let need = position.needs.first().map(|need| need.what.clone());
        let trouble = Trouble {
            in_test: current.is_some(),
            need,
            before: worker.earlier_units(),
            ..trouble
        };
        let late = worker.catch_up();
        let attempt = Attempt {
            report: position.report,
            trouble: Some(trouble),
            output: position.output,
            seconds,
            ..Attempt::default()
        };
        if self
            .record(serving, tests, current, attempt)
            .outcome
            .is_red()
        {
            self.state().strikes.strike(&position.needs);
        }
        // A process that is not in step with us runs on while evidence is taken, and no finished
        // test may run twice.
        for event in late {
            if let Event::Finished {
                test: Some(test),
                report,
                output,
            } = event
                && Some(test) != current
                && !serving.poisoned
            {
                serving.began = Instant::now();
                let attempt = Attempt {
                    report,
                    output,
                    ..Attempt::default()
                };
                serving.poisoned = self
                    .record(serving, tests, Some(test), attempt)
                    .happened
                    .poisons_process();
            }
        }
    }
}
