//! Has a slot's worker serve one request, under the deadlines, and turns what goes wrong into a result.

use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use shardwatch_reports::Outcome;
use shardwatch_reports::record::Phase;

use super::Update;
use super::matching::Found;
use super::seats::Standing;
use super::slot::Slot;
use super::state::Owner;
use super::worker::{Interruption, Worker};
use crate::probe;
use crate::runners::{Event, Request, Seat, Target};
use crate::trouble::{Trouble, TroubleKind};
use crate::verdict::Attempt;
use crate::watchdog::{Limits, Meter};

/// One request, and what has come of it so far.
pub(super) struct Errand<'a> {
    owner: &'a Owner,
    file_deadline: Option<Instant>,
    /// The id that the test has in this process, if that differs from the one it was planned under.
    pub alias: Option<Rc<str>>,
    pub found: Option<Found>,
    /// Why the unit has no tests.
    pub absence: Option<String>,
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
}

impl<'a> Errand<'a> {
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
        }
    }

    pub(super) fn why_nothing_ran(&self) -> String {
        format!("its unit did not get that far: {}", self.outside.as_deref().unwrap_or("the process never started it"))
    }

    fn deadline(&self) -> (Instant, bool) {
        let own = self.progress + self.limit.1;
        self.file_deadline.filter(|file| *file < own).map_or((own, false), |file| (file, true))
    }
}

impl Slot<'_, '_> {
    /// Afterwards, the slot has a worker only if that can take another request.
    pub(super) async fn serve(&mut self, errand: &mut Errand<'_>, request: &Request<'_>) -> Result<()> {
        let (shared, setting) = (self.shared, self.shared.setting);
        let tests = if let Request::Run { tests, .. } = request { *tests } else { &[] };
        self.hand_over(errand.owner, request)?;
        self.turn_to(errand, tests, (setting.runner.is_resident() && !tests.is_empty()).then_some(0));
        let echo = |bytes: &[u8]| {
            if setting.stream_output && !bytes.is_empty() {
                shared.state.borrow_mut().tell(Update::Output(bytes));
            }
        };
        while let Some(worker) = &mut self.worker {
            match worker.next(errand.deadline().0, setting.stop, echo).await {
                // Whatever a poisoned process goes on to report is not to be believed.
                Ok(_) | Err(_) if errand.poisoned => self.dismiss_quietly().await,
                Ok(Event::Done { last })
                    if setting.runner.is_resident() && !matches!(request, Request::Exit { .. }) =>
                {
                    return if last { self.dismiss().await } else { Ok(()) };
                }
                Ok(Event::Done { .. }) => self.discard().await,
                Ok(Event::Rejected(why)) if !self.state().any_ready => return Err(anyhow!(why)),
                Ok(event) => self.take_in(errand, tests, event),
                Err(interruption) => {
                    self.account_for(errand, tests, interruption).await;
                    self.discard().await;
                }
            }
        }
        Ok(())
    }

    fn hand_over(&mut self, owner: &Owner, request: &Request<'_>) -> Result<()> {
        let (setting, lane) = (self.shared.setting, self.shared.setting.lane);
        let worker = match &mut self.worker {
            Some(worker) => worker.decoder.send(request).map(|()| worker)?,
            None => {
                let mut env = lane.env.clone();
                env.push(("SHARDWATCH_SLOT".into(), self.index.to_string()));
                env.extend(probe::device_env(lane, &self.shared.state.borrow().device_ids(self.index)));
                let (keepers, slots) = (&setting.host.keepers, self.shared.slots);
                let seat = Seat {
                    slot: self.index,
                    slots,
                    scratch: keepers.scratch(),
                    env,
                    watched: self.shared.watched.clone(),
                };
                let meter = Meter::new(Limits { processes: lane.max_processes, bytes: lane.max_memory }, slots);
                self.worker.insert(Worker::start(keepers, setting.runner.launch(request, &seat)?, meter)?)
            }
        };
        if worker.history.last().is_none_or(|last| last.index != owner.index) {
            worker.history.push(owner.clone());
        }
        worker.left_open = false;
        Ok(())
    }

    /// Starts the clock for a test or, with `None`, for whatever the process does between tests.
    fn turn_to(&mut self, errand: &mut Errand<'_>, tests: &[Target], test: Option<usize>) {
        let (lane, name) = (self.shared.setting.lane, test.map(|test| &tests[test].name));
        let own = lane.rules(&errand.owner.name, name.and_then(|name| name.as_deref())).test_timeout;
        (errand.current, errand.limit) = (test, ("test-timeout", own.unwrap_or(lane.test_timeout)));
        (errand.began, errand.progress) = (Instant::now(), Instant::now());
        name.into_iter().for_each(|name| self.state().started(self.index, name));
    }

    fn take_in(&mut self, errand: &mut Errand<'_>, tests: &[Target], event: Event) {
        let (lane, owner) = (self.shared.setting.lane, errand.owner);
        match event {
            Event::Ready => {
                self.state().any_ready = true;
                if self.shared.setting.runner.is_resident() {
                    self.working_since = Instant::now();
                    self.turn_to(errand, tests, None);
                }
            }
            Event::Collected { tests, module } => {
                errand.found = Some(self.state().collected(self.index, owner, tests, module))
            }
            Event::Ignored => {
                errand.absence = Some("pytest ignores it; see python_files, collect_ignore and --ignore".into())
            }
            Event::Started(test) => self.turn_to(errand, tests, Some(test)),
            Event::Limit { limit, own } => {
                let name = errand.current.and_then(|test| tests[test].name.as_deref());
                if lane.rules(&owner.name, name).test_timeout.is_none() && (own || !lane.test_timeout_is_forced) {
                    errand.limit = limit.map_or(("test-timeout", lane.test_timeout), |limit| ("pytest-timeout", limit));
                    errand.progress = Instant::now();
                }
            }
            Event::Met(needs) => self.state().strikes.met(&needs),
            Event::Progress => errand.progress = Instant::now(),
            Event::Finished { test, report, output } => {
                errand.poisoned |= self.record(errand, tests, test, Attempt { report, output, ..Attempt::default() }).0
                    >= Outcome::Oom;
                errand.poisoned |= self.state().seats.standing(self.index) == Standing::Retired;
                self.turn_to(errand, tests, None);
            }
            Event::Log(text) if !text.trim().is_empty() => {
                let text =
                    format!("=== outside any test\n{}\n\n", shardwatch_reports::text::plain(text.trim_matches('\n')));
                self.state().tell(Update::Log { unit: &owner.name, text: &text, red: false });
            }
            Event::Log(_) | Event::Rejected(_) | Event::Done { .. } => {}
        }
    }

    /// Returns what happened, and the outcome that the lane's rules make of it.
    fn record(
        &mut self,
        errand: &mut Errand<'_>,
        tests: &[Target],
        test: Option<usize>,
        mut attempt: Attempt,
    ) -> (Outcome, Outcome) {
        if attempt.trouble.is_none() {
            attempt.seconds = errand.began.elapsed().as_secs_f64();
        }
        if let Some(alias) = &errand.alias {
            attempt.output.insert_str(0, &format!("(in this process its id was {alias})\n"));
        }
        let judgement =
            self.state().finish(self.index, errand.owner, test.map(|test| tests[test].name.clone()), attempt);
        self.worker.iter_mut().for_each(|worker| worker.had_red |= judgement.outcome.is_red());
        match test {
            Some(test) => _ = errand.finished.insert(test),
            None => errand.outside = Some(format!("{}, {}", judgement.outcome, judgement.message)),
        }
        (judgement.happened, judgement.outcome)
    }

    /// Gathers evidence while the tree is still there, and records the result before it is killed.
    async fn account_for(&mut self, errand: &mut Errand<'_>, tests: &[Target], interruption: Interruption) {
        let (setting, lane) = (self.shared.setting, self.shared.setting.lane);
        let Some(worker) = &mut self.worker else { return };
        let (seconds, position) = (errand.began.elapsed().as_secs_f64(), worker.decoder.position());
        let kind = match interruption {
            Interruption::Deadline if errand.deadline().1 => {
                TroubleKind::Hang { limit: "file-timeout", after: lane.file_timeout_of(&errand.owner.name) }
            }
            Interruption::Deadline => TroubleKind::Hang { limit: errand.limit.0, after: errand.limit.1 },
            Interruption::Other(kind) => kind,
        };
        if let (TroubleKind::Stopped(reason), None) = (&kind, errand.current) {
            // Tests that are not-run already say that the run was cut short. Only a unit with none needs a result.
            let mut state = self.shared.state.borrow_mut();
            let is_collecting =
                errand.file_deadline.is_some() && tests.is_empty() && state.queue.pass(errand.owner.index).uncollected;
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
        let (current, need) = (errand.current, position.needs.first().map(|need| need.what.clone()));
        let trouble = Trouble { in_test: current.is_some(), need, before: worker.earlier_units(), ..trouble };
        let late = worker.catch_up();
        let attempt = Attempt { report: position.report, trouble: Some(trouble), output: position.output, seconds };
        if self.record(errand, tests, current, attempt).1.is_red() {
            self.state().strikes.strike(&position.needs);
        }
        // A process that is not in step with us runs on while evidence is taken, and no finished test may run twice.
        for event in late {
            if let Event::Finished { test: Some(test), report, output } = event
                && Some(test) != current
                && !errand.poisoned
            {
                errand.began = Instant::now();
                let attempt = Attempt { report, output, ..Attempt::default() };
                errand.poisoned = self.record(errand, tests, Some(test), attempt).0 >= Outcome::Oom;
            }
        }
    }
}
