//! Follows one request from when it is made until it ends, and turns what goes wrong into a result.

use std::time::Duration;

use anyhow::anyhow;
use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::text;
use shardwatch_runners::{Event, Isolation, Report, Request, Status, Subject, SuiteLimit};
use shardwatch_watchdog::Breach;

use super::occupancy::Standing;
use super::pass::Owner;
use super::slot::{Activity, Answer, FileDeadline, Serving, Stage};
use super::state::Schedule;
use crate::config::Limit;
use crate::protocol::{Effect, Evidence, Manner, Operation, Reply, SlotId};
use crate::verdict::{self, Attempt, TimeLimit, Trouble, TroubleKind};

/// The least that a process gets to tear down in once its word no longer counts.
pub(crate) const TEARDOWN_GRACE: Duration = Duration::from_secs(1);

/// Each restart follows something new that a process has shown, of which there are only a few kinds.
const MOST_RESTARTS: usize = 8;

/// How a request has ended.
enum End {
    /// Its process lives, or it needed none.
    Served,
    /// Its process has exited as the framework does.
    Exited {
        is_clean: bool,
    },
    /// Its process must go, and has a result that says why.
    Lost(Manner),
    Trouble(TroubleKind),
    FalseStart(String),
    /// Its process must go, and a new one is to serve it.
    StartOver,
}

impl Schedule<'_> {
    pub(super) fn ask(
        &mut self,
        slot: SlotId,
        owner: Owner,
        request: Request,
        file_deadline: Option<FileDeadline>,
    ) {
        let serving = Serving::new(owner, request, self.lane_limit(), file_deadline, self.now);
        self.make_request(slot, serving);
    }

    /// Makes a request whose trouble belongs to the last unit that the slot's process ran.
    pub(super) fn ask_about_last_unit(&mut self, slot: SlotId, request: Request) {
        let process = self.slots[slot.0].process.as_ref();
        if let Some(last) = process.and_then(|process| process.history.last()) {
            self.ask(slot, last.clone(), request, None);
        }
    }

    pub(super) fn make_request(&mut self, slot: SlotId, mut serving: Box<Serving>) {
        serving.made_at = self.now;
        let operation = Operation::Request {
            request: serving.request.clone(),
            devices: self.devices_of(slot),
            env: self.queue.env(serving.owner.terms.env),
        };
        self.effects.push(Effect::Do(slot, operation));
        self.slot(slot).activity = Activity::Serving(serving);
    }

    pub(super) fn follow_request(&mut self, slot: SlotId, mut serving: Box<Serving>, reply: Reply) {
        let end = match reply {
            reply if self.is_owed_a_new_process(slot, &serving, &reply) => Some(End::StartOver),
            Reply::Underway => {
                serving.had_a_process = true;
                if self.slots[slot.0].process.is_none() {
                    self.excuse_wait(slot, &mut serving);
                }
                self.hand_to_process(slot, &serving.owner);
                self.start_clock(slot, &mut serving, None);
                None
            }
            Reply::Answered(events) => {
                let mut ends = events
                    .into_iter()
                    .filter_map(|event| self.take_event(slot, &mut serving, event));
                Some(ends.next().unwrap_or(End::Served))
            }
            Reply::Event(event) => self.take_event(slot, &mut serving, event),
            Reply::Deadline => Some(End::Trouble(self.passed_deadline(&serving))),
            Reply::Breach(breach) => Some(End::Trouble(TroubleKind::Breach(breach))),
            Reply::Stopped(reason) => Some(End::Trouble(TroubleKind::Stopped(reason))),
            _ => Some(End::Lost(Manner::AtOnce)),
        };
        match end {
            Some(end) => self.end_request(slot, serving, end),
            None => {
                self.effects.push(Effect::Do(
                    slot,
                    Operation::Listen {
                        until: serving.deadline(),
                    },
                ));
                self.slot(slot).activity = Activity::Serving(serving);
            }
        }
    }

    /// Whether a unit has run out of memory as it was being opened after others.
    fn is_owed_a_new_process(&self, slot: SlotId, serving: &Serving, reply: &Reply) -> bool {
        if !matches!(serving.request, Request::Open { .. }) || !self.may_have_inherited_memory(slot)
        {
            return false;
        }
        match reply {
            Reply::Breach(Breach::Memory { .. }) => true,
            Reply::Event(Event::Finished { report, output, .. }) => report
                .problems
                .iter()
                .any(|problem| verdict::lacks_memory(problem, output, &self.lane.rules)),
            _ => false,
        }
    }

    /// Takes in one of a session's events, and says so if that ends the request.
    fn take_event(&mut self, slot: SlotId, serving: &mut Serving, event: Event) -> Option<End> {
        match event {
            Event::Ready => self.command_is_sound = true,
            Event::WarmedUp => {
                if let Some(job) = &mut self.slots[slot.0].job {
                    job.working_since = self.now;
                }
                self.start_clock(slot, serving, None);
            }
            Event::Listed {
                tests,
                module,
                traits,
            } => self.take_listing(slot, &serving.owner, tests, module, traits),
            Event::Unplanned { tests, traits } => {
                self.take_unplanned(slot, &serving.owner, &tests, &traits)
            }
            Event::Corrected {
                unit,
                tests,
                module,
                traits,
            } => self.take_correction(&unit, tests, module, traits),
            Event::Deselected(digest) => self.record(Record::Deselected { digest }),
            Event::Declined => serving.answer = Answer::Declined,
            Event::Strays(units) => self.take_strays(units),
            Event::StartOver => return Some(self.restart(serving)),
            Event::Unfollowed {
                termination,
                output,
            } => {
                self.keep_unexplained_end(&serving.owner, termination, output);
                return Some(self.restart(serving));
            }
            Event::Reordered(units) => serving.answer = Answer::Reordered(units),
            Event::Opened => serving.answer = Answer::Opened,
            Event::Absent(absence) => serving.answer = Answer::Absent(absence),
            Event::Banned(need) => serving.answer = Answer::Banned(need),
            Event::NotFound => serving.answer = Answer::NotFound,
            Event::Started(test) => self.start_clock(slot, serving, Some(test)),
            Event::Limit(limit) => self.take_suite_limit(serving, limit),
            Event::Met(needs) => self.strikes.met(&needs),
            Event::MostFailures { count, is_per_unit } => {
                self.failures.most = Some(count);
                self.failures.are_counted_per_unit = is_per_unit;
            }
            Event::Pools(pools) => self.claims.pools = Some(pools),
            Event::Halt {
                reason,
                is_per_unit: true,
            } => {
                self.failures
                    .ended_units
                    .insert(serving.owner.index, reason);
            }
            Event::Halt { reason, .. } => self.halt(reason),
            Event::Said(words) => {
                self.judge_output_outside(slot, serving, &words);
                self.effects.push(Effect::Say(words));
            }
            Event::Progress => {
                serving.progress = self.now;
                serving.teardown_deadline = None;
            }
            Event::SharedSetUp => {
                if let Some(limits) = &mut serving.relative_limits {
                    limits.now = limits.with_shared_set_up;
                }
            }
            Event::Failing { problem, output } => {
                if verdict::poisons_process(&problem, &output, &self.lane.rules) {
                    let grace = self.lane.timeouts.kill_grace.max(TEARDOWN_GRACE);
                    serving.teardown_deadline.get_or_insert(self.now + grace);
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
                let duration = self.now.since(serving.began);
                self.take_attempt(
                    slot,
                    serving,
                    test,
                    Attempt {
                        report,
                        output,
                        ..Attempt::default()
                    },
                    duration,
                );
                // Whatever such a process goes on to report is not to be believed.
                if serving.is_poisoned || self.occupancy.standing(slot) == Standing::Retired {
                    return Some(End::Lost(Manner::Politely));
                }
                self.start_clock(slot, serving, None);
            }
            Event::Log(output) if output.trim().is_empty() => {}
            Event::Log(output) => {
                if !self.judge_output_outside(slot, serving, &output) {
                    let unit = serving.owner.unit.clone();
                    self.effects.push(Effect::Log(unit, output));
                }
            }
            Event::Note(text) => self.note(NoteKind::Option, text),
            Event::Rejected(why) if !self.command_is_sound => return Some(self.refuse_run(why)),
            Event::Invalid(why) => return Some(self.refuse_run(why)),
            Event::Rejected(_)
            | Event::UncheckedGate(_)
            | Event::Member(..)
            | Event::Interrupted => {}
            Event::Served { is_spent } => {
                let has_had_its_test = self.lane.suite.isolation == Isolation::Test
                    && matches!(serving.request, Request::Run { .. });
                if let Some(process) = &mut self.slot(slot).process {
                    process.is_spent = is_spent || has_had_its_test || !process.held.is_empty();
                    serving.cannot_go_on = process.is_spent;
                }
                return Some(End::Served);
            }
            Event::Exited { is_clean } => return Some(End::Exited { is_clean }),
            Event::Died(termination) => return Some(End::Trouble(TroubleKind::Died(termination))),
            Event::Garbled(how) => return Some(End::Trouble(TroubleKind::Garbled(how))),
            Event::FalseStart(reason) => return Some(End::FalseStart(reason)),
        }
        None
    }

    /// Gives the unit a result if one of the lane's rules condemns what was printed outside its
    /// tests, and says whether one does.
    fn judge_output_outside(&mut self, slot: SlotId, serving: &mut Serving, output: &str) -> bool {
        let is_condemned = verdict::condemns(output, &self.lane.rules);
        if is_condemned {
            let attempt = Attempt {
                report: Report::with_status(Status::Passed, ""),
                output: output.into(),
                ..Attempt::default()
            };
            self.take_attempt(slot, serving, None, attempt, Duration::ZERO);
        }
        is_condemned
    }

    fn refuse_run(&mut self, why: String) -> End {
        self.stop(text::single_spaced(&why));
        self.effects.push(Effect::Error(anyhow!(why)));
        End::Lost(Manner::AtOnce)
    }

    fn restart(&mut self, serving: &mut Serving) -> End {
        serving.restarts += 1;
        if serving.restarts <= MOST_RESTARTS {
            return End::StartOver;
        }
        serving.outside = Some(format!("{MOST_RESTARTS} processes could not serve it"));
        End::Lost(Manner::AtOnce)
    }

    /// Starts the clock for a test or, with `None`, for whatever the process does between tests.
    fn start_clock(&mut self, slot: SlotId, serving: &mut Serving, test: Option<usize>) {
        let subject = serving.subject(test);
        let own_limit = self
            .rules_for(serving.owner.index, subject.name())
            .test_timeout;
        serving.current = test;
        serving.began = self.now;
        serving.progress = self.now;
        serving.teardown_deadline = None;
        serving.limit = self.lane_limit();
        serving.relative_limits = None;
        if let Some(after) = own_limit {
            serving.limit.after = after;
        }
        if !subject.is_test() {
            return;
        }
        if subject == Subject::WholeUnit && own_limit.is_none() {
            self.allow_whole_file_timeout(serving);
        }
        if own_limit.is_none() {
            serving.relative_limits = self.relative_limits(slot, &serving.owner, &subject);
        }
        self.occupancy.test_starts(slot);
        // No result follows in an audit, so in the journal the test would seem to run for ever.
        if !serving.owner.terms.is_audit() {
            let name = subject.name().map(ToString::to_string);
            self.record_step(
                serving.owner.index,
                Record::Started {
                    at: self.journal_time(),
                    slot: slot.0,
                    name,
                },
            );
        }
    }

    fn lane_limit(&self) -> TimeLimit {
        TimeLimit::fixed(self.lane.timeouts.test.after, "test-timeout")
    }

    /// For a unit that is one test, the default `test-timeout` would undercut a longer
    /// `file-timeout` that the user has given.
    fn allow_whole_file_timeout(&self, serving: &mut Serving) {
        let file_timeout = self.file_timeout_of(serving.owner.index);
        if let Some(after) = file_timeout.and_then(Limit::given)
            && self.lane.timeouts.test.would_undercut(after)
        {
            serving.limit = TimeLimit::fixed(after, "file-timeout");
        }
    }

    /// An override outranks the suite's own limits, and `--test-timeout` outranks its default.
    fn take_suite_limit(&mut self, serving: &mut Serving, limit: Option<SuiteLimit>) {
        let subject = serving.subject(serving.current);
        let has_override = self
            .rules_for(serving.owner.index, subject.name())
            .test_timeout
            .is_some();
        let is_own = limit.is_some_and(|limit| limit.is_own);
        if has_override || (self.lane.timeouts.test_is_forced && !is_own) {
            return;
        }
        if is_own {
            serving.relative_limits = None;
        }
        serving.progress = self.now;
        let Some(SuiteLimit { after, name, .. }) = limit else {
            serving.limit = self.lane_limit();
            if subject == Subject::WholeUnit {
                self.allow_whole_file_timeout(serving);
            }
            return;
        };
        // Every wait has a deadline, also where the suite wants none.
        serving.limit = match after {
            Some(after) => TimeLimit::fixed(after, name),
            None => TimeLimit::fixed(self.lane.unbounded_wait(), "lane-timeout"),
        };
        let unit = serving.owner.index;
        let file_timeout = self.file_timeout_of(unit);
        if file_timeout.is_some_and(|limit| limit.would_undercut(serving.limit.after)) {
            self.queue.lift_file_timeout(unit);
            serving.file_deadline = None;
        }
        // A trial's deadline may be that of `--budget`.
        if self.settings.proves_green
            && after.is_some_and(|after| self.lane.timeouts.lane.would_undercut(after))
        {
            self.effects.push(Effect::LiftLaneTimeout);
        }
    }

    /// The trouble of a request whose earliest deadline has passed.
    fn passed_deadline(&self, serving: &Serving) -> TroubleKind {
        if serving.teardown_deadline.is_some() {
            TroubleKind::Poisoned
        } else if let Some(deadline) = serving.file_deadline
            && deadline.at < serving.own_deadline()
        {
            TroubleKind::FileTimeout {
                after: deadline.limit,
                own_time: self.now.since(serving.progress),
            }
        } else {
            TroubleKind::Hang(serving.shortest_limit())
        }
    }

    fn end_request(&mut self, slot: SlotId, mut serving: Box<Serving>, end: End) {
        match end {
            End::Served => {}
            End::Exited { is_clean } => {
                if is_clean {
                    self.clear_held(slot);
                }
                if is_clean && let Some(process) = &mut self.slot(slot).process {
                    process.unproved.take_clean_exit();
                }
                let ties = self.queue.unit(serving.owner.index).ties();
                let manner = if ties.is_some_and(|ties| ties.starts_services) {
                    Manner::WithTheRun
                } else {
                    Manner::AtOnce
                };
                self.end_process(slot, manner);
            }
            End::Lost(manner) => {
                serving.cannot_go_on = true;
                self.end_process(slot, manner);
            }
            End::Trouble(kind) => return self.investigate(slot, serving, kind),
            End::FalseStart(reason) => return self.postpone(slot, serving, reason),
            End::StartOver => return self.start_over(slot, serving),
        }
        self.hand_answer_to_job(slot, serving);
    }

    /// A job waits only for its own requests, and not for one to leave or to exit.
    pub(super) fn hand_answer_to_job(&mut self, slot: SlotId, serving: Box<Serving>) {
        if let Some(job) = &mut self.slot(slot).job
            && matches!(serving.request, Request::Open { .. } | Request::Run { .. })
        {
            job.stage = Stage::Answered(serving);
        }
    }

    /// Has evidence taken while the tree is still there.
    fn investigate(&mut self, slot: SlotId, serving: Box<Serving>, kind: TroubleKind) {
        let mut only_in_exit = false;
        // Tests that are `not-run` already say that the run was cut short. A unit needs a result of
        // its own only if it is stuck in its listing, or if its exit is all that was left to do.
        if let TroubleKind::Stopped(reason) = &kind
            && serving.current.is_none()
        {
            let is_listing = matches!(serving.request, Request::Open { known: None, .. });
            only_in_exit = !(is_listing && reason.wants_evidence);
            if only_in_exit && !self.queue.is_nearly_finished() {
                return self.end_request(slot, serving, End::Lost(Manner::AtOnce));
            }
        }
        let operation = Operation::Investigate {
            kind: kind.clone(),
            member: None,
            only_in_exit,
        };
        self.effects.push(Effect::Do(slot, operation));
        let duration = self.now.since(serving.began);
        self.slot(slot).activity = Activity::Investigating {
            serving,
            kind,
            duration,
        };
    }

    /// Records the trouble of a request that had lasted for `duration`, and ends its process.
    pub(super) fn take_evidence(
        &mut self,
        slot: SlotId,
        mut serving: Box<Serving>,
        kind: TroubleKind,
        duration: Duration,
        evidence: Option<Box<Evidence>>,
    ) {
        let is_stuck_in_a_test = serving.current.is_some()
            && matches!(kind, TroubleKind::Hang(_) | TroubleKind::FileTimeout { .. });
        let manner = if is_stuck_in_a_test {
            Manner::AfterInterrupt
        } else {
            Manner::AtOnce
        };
        if let Some(evidence) = evidence {
            let Evidence {
                position,
                findings,
                late_events,
            } = *evidence;
            let current = serving.current;
            let is_stopped = matches!(kind, TroubleKind::Stopped(_));
            if position.is_beyond_request && !is_stopped {
                let end = self.restart(&mut serving);
                return self.end_request(slot, serving, end);
            }
            let trouble = Trouble {
                in_test: current.is_some(),
                need: position.needs.first().map(|need| need.what.clone()),
                on_ranks: position.on_ranks,
                findings,
                ..Trouble::new(kind, position.phase)
            };
            let attempt = Attempt {
                report: position.report,
                trouble: Some(trouble),
                output: position.output,
                before: self.earlier_work(slot),
                ..Attempt::default()
            };
            if let Some(culprit) = position.culprit {
                if !serving.culprits.insert(culprit.clone()) {
                    let reason = format!(
                        "a hook loads {culprit} in every process, and that hangs or crashes"
                    );
                    serving.outside = Some(reason.clone());
                    self.halt(reason);
                }
                self.blame(slot, &serving.owner, culprit, attempt);
                let end = if is_stopped || self.is_halted {
                    End::Lost(manner)
                } else {
                    End::StartOver
                };
                return self.end_request(slot, serving, end);
            }
            if self
                .take_attempt(slot, &mut serving, current, attempt, duration)
                .is_red()
            {
                self.strikes.strike(&position.needs);
            }
            // What the process finished after its trouble is judged afresh.
            serving.is_poisoned = false;
            self.take_late_results(slot, &mut serving, late_events);
        }
        self.end_request(slot, serving, End::Lost(manner));
    }

    /// A process that is not in step with us runs on while evidence is taken, and no finished test
    /// may run twice.
    fn take_late_results(&mut self, slot: SlotId, serving: &mut Serving, events: Vec<Event>) {
        for event in events {
            if let Event::Finished {
                test: Some(test),
                report,
                output,
            } = event
                && !serving.finished.contains(&test)
                && !serving.is_poisoned
            {
                let attempt = Attempt {
                    report,
                    output,
                    ..Attempt::default()
                };
                self.take_attempt(slot, serving, Some(test), attempt, Duration::ZERO);
            }
        }
    }
}
