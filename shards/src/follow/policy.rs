//! Starts a line, listens to it until something is overdue, and has evidence taken.

use std::collections::VecDeque;

use anyhow::anyhow;
use shardwatch_reports::record::NoteKind;
use shardwatch_reports::text;
use shardwatch_runners::{
    AbruptEnd, Event, HarnessId, JobEnd, LineEvent, LineKind, MemberEvent, MemberId, Position,
    Report, Request, RequestEnd, RunEvent, Status, UnitId, UserMessage,
};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Leftovers, Reason, Termination};

use super::settings::{Narrowing, Settings};
use super::state::book::Book;
use super::state::line::{LINE, Line};
use super::state::member::Activity;
use super::state::wanted::Wanted;
use super::steps::deadlines::{self, Due};
use super::steps::{ending, events, jobs, results, rounds, steering};
use crate::lane::config::Lane;
use crate::lane::selection::Pick;
use crate::protocol::{Effect, Evidence, Input, Operation, Policy, Reply, Shutdown};
use crate::verdict::{Attempt, OomKill, TimeLimit, Trouble, TroubleKind};

const MOST_NAMED: usize = 5;

pub(crate) struct Follow<'a> {
    line: Line<'a>,
    /// What is to be done before the line is listened to again.
    tasks: VecDeque<Task>,
    /// What the evidence that is being taken is for.
    investigation: Option<Investigation>,
    /// While no harness is at work: when that began, and when the line last printed.
    unwatched_since: Instant,
    last_output: Instant,
    saw_oom_kill: bool,
    starts_again: bool,
    /// How the line has ended by itself, and its last words.
    exit: Option<(Termination, String)>,
}

enum Task {
    Take(Event),
    Investigate(Investigation),
    /// Ends a test that was overdue, unless the events that came during the evidence have.
    EndIfStuck(MemberId, Box<Position>),
    End,
}

struct Investigation {
    /// With none, it is about the whole line.
    member: Option<MemberId>,
    kind: TroubleKind,
    then: Sequel,
}

enum Sequel {
    /// The suite's own timer is about to fire.
    LetItRun,
    EndMember,
    EndRound,
    /// The job has died, and its harness has said this of it.
    EndJob(Box<JobEnd>),
    /// The line is about to be ended.
    Nothing,
}

impl Policy for Follow<'_> {
    fn on(&mut self, now: Instant, input: Input) -> Vec<Effect> {
        self.line.book.outbox.set_time(now);
        match input {
            Input::Begin => self.start(),
            // The wait that is under way ends too, and so gives a reply.
            Input::Stop => self.line.book.outbox.take_stop(),
            Input::Reply(_, reply) => self.take_reply(reply),
            Input::Halt(_) | Input::Wake | Input::Probed(..) | Input::Measured(_) => {}
        }
        self.line.book.outbox.take_effects()
    }
}

impl<'a> Follow<'a> {
    pub(crate) fn new(
        lane: &'a Lane,
        settings: Settings<'a>,
        picks: Vec<Pick>,
        narrowing: &'a Narrowing,
        lane_units: &[UnitId],
    ) -> Self {
        let origin = settings.origin;
        Self {
            line: Line::new(
                Book::new(lane, settings),
                Wanted::new(lane, picks, narrowing),
                lane_units,
            ),
            tasks: VecDeque::new(),
            investigation: None,
            unwatched_since: origin,
            last_output: origin,
            saw_oom_kill: false,
            starts_again: false,
            exit: None,
        }
    }

    /// How the line has ended by itself, and the last that it printed.
    pub(crate) fn into_exit(self) -> Option<(Termination, String)> {
        self.exit
    }

    fn now(&self) -> Instant {
        self.line.book.outbox.now()
    }

    fn push(&mut self, effect: Effect) {
        self.line.book.outbox.push(effect);
    }

    fn start(&mut self) {
        self.unwatched_since = self.now();
        self.last_output = self.now();
        if let Some(plan) = self.line.book.settings.plan.take() {
            steering::take_plan(&mut self.line, plan);
        }
        let Some(treatments) = steering::begin_round(&mut self.line, &HarnessId::steered()) else {
            let passed = Report::with_status(Status::Passed, "");
            ending::take(
                &mut self.line,
                Attempt::of(passed, String::new(), 0.0),
                false,
            );
            return self.push(Effect::Over);
        };
        let request = Request::Line(treatments);
        let operation = Operation::Request {
            request,
            devices: Vec::new(),
            env: Default::default(),
        };
        self.push(Effect::Do(LINE, operation));
    }

    fn take_reply(&mut self, reply: Reply) {
        if !self.line.members.is_empty() {
            self.unwatched_since = self.now();
        }
        match reply {
            Reply::Underway | Reply::NearMemoryLimit | Reply::Evidence(None) => {}
            Reply::Event(event) => self.tasks.push_back(Task::Take(event)),
            Reply::Answered(events) => {
                self.tasks.extend(events.into_iter().map(Task::Take));
                self.tasks.push_back(Task::End);
            }
            Reply::Deadline { crash_ends_by } => self.take_deadline(crash_ends_by),
            Reply::Breach(breach) => self.take_breach(TroubleKind::Breach(breach)),
            Reply::Stopped(reason) => self.take_stop(reason),
            Reply::Evidence(Some(evidence)) => self.take_evidence(*evidence),
            Reply::OomKill => return self.saw_oom_kill = true,
            Reply::Ended(leftovers) => return self.take_end(&leftovers),
            Reply::Failed => return self.push(Effect::Over),
        }
        let operation = self.next_operation();
        self.push(Effect::Do(LINE, operation));
    }

    /// Does the tasks that need no operation.
    fn next_operation(&mut self) -> Operation {
        while let Some(task) = self.tasks.pop_front() {
            match task {
                Task::Take(event) => self.take_event(event),
                Task::EndIfStuck(member, position) => self.end_if_stuck(member, *position),
                Task::Investigate(investigation) => {
                    let operation = Operation::Investigate {
                        kind: investigation.kind.clone(),
                        member: investigation.member,
                        only_in_exit: false,
                    };
                    self.investigation = Some(investigation);
                    return operation;
                }
                Task::End => {
                    self.tasks.clear();
                    for member in Vec::from_iter(self.line.members.keys().copied()) {
                        jobs::give_up(&mut self.line, member);
                        self.line.remove(member);
                    }
                    return Operation::End(Shutdown::AtOnce);
                }
            }
        }
        let until = match deadlines::next_due(&self.line) {
            Some((deadline, _)) => deadline,
            None => self.quiet_deadline().min(self.unwatched_deadline()),
        };
        Operation::Listen { until }
    }

    fn quiet_deadline(&self) -> Instant {
        self.last_output.max(self.unwatched_since) + self.line.book.lane.timeouts.test.after
    }

    /// Output is progress outside harnesses, so nothing else would end a step that prints for ever.
    fn unwatched_deadline(&self) -> Instant {
        self.unwatched_since + self.line.book.lane.unbounded_wait()
    }

    /// Has this done before the events that have come since.
    fn investigate(&mut self, member: Option<MemberId>, kind: TroubleKind, then: Sequel) {
        self.tasks
            .push_front(Task::Investigate(Investigation { member, kind, then }));
    }

    fn take_event(&mut self, event: Event) {
        match event {
            Event::Line(LineEvent::Printed) if self.line.book.settings.output_is_progress => {
                self.last_output = self.now();
            }
            Event::Line(LineEvent::Member(id, event)) => self.take_event_of(id, *event),
            Event::Message(UserMessage::Note(text)) => {
                self.line.book.outbox.note(NoteKind::Option, text);
            }
            Event::Line(LineEvent::Reaped {
                stand_in,
                was_signalled,
            }) => {
                self.unwatched_since = self.now();
                rounds::take_reaped(&mut self.line, stand_in, was_signalled);
            }
            Event::Line(LineEvent::Planned {
                stand_in,
                harness,
                listing,
                repeats_failures,
            }) => {
                self.unwatched_since = self.now();
                let line = &mut self.line;
                steering::take_plan_within(line, stand_in, &harness, listing, repeats_failures);
            }
            Event::Line(LineEvent::RoundEnded {
                stand_in,
                harness,
                end,
            }) => steering::end_round_within(&mut self.line, stand_in, &harness, end),
            Event::Line(LineEvent::Exited {
                termination,
                report,
                output,
                blames_tests,
            }) => {
                self.exit = Some((termination.clone(), text::last_lines(&output, 6).join("\n")));
                match report {
                    Some(report) => {
                        self.take_ending(Attempt::of(*report, output, 0.0), blames_tests)
                    }
                    None => self.investigate(None, TroubleKind::Died(termination), Sequel::Nothing),
                }
            }
            Event::Ended(RequestEnd::Garbled(how)) => {
                self.investigate(None, TroubleKind::Garbled(how), Sequel::Nothing)
            }
            Event::Run(RunEvent::Rejected(why)) | Event::Ended(RequestEnd::FalseStart(why)) => {
                self.line.book.outbox.stop(text::single_spaced(&why));
                self.push(Effect::Error(anyhow!(why)));
                self.tasks.push_front(Task::End);
            }
            // All else is about a lane's requests.
            _ => {}
        }
    }

    fn take_event_of(&mut self, id: MemberId, event: MemberEvent) {
        match event {
            MemberEvent::Died(death) => {
                jobs::give_up(&mut self.line, id);
                if results::is_trouble_if_dead(&self.line, id) {
                    self.investigate(Some(id), TroubleKind::Died(death), Sequel::EndMember);
                } else {
                    events::take_event(&mut self.line, id, MemberEvent::Died(death));
                }
            }
            MemberEvent::JobEnded(end) => match &end.abrupt {
                Some(AbruptEnd::Died(death)) => {
                    let kind = TroubleKind::Died(death.clone());
                    self.investigate(Some(id), kind, Sequel::EndJob(end.into()));
                }
                _ => events::take_event(&mut self.line, id, MemberEvent::JobEnded(end)),
            },
            event => events::take_event(&mut self.line, id, event),
        }
    }

    fn take_ending(&mut self, attempt: Attempt, blames_tests: bool) {
        self.starts_again = ending::take(&mut self.line, attempt, blames_tests);
        self.tasks.push_front(Task::End);
    }

    fn take_deadline(&mut self, crash_ends_by: Option<Instant>) {
        let now = self.now();
        let lane = self.line.book.lane;
        let limit = TimeLimit::fixed(lane.timeouts.test.after, "test-timeout");
        match deadlines::next_due(&self.line) {
            Some((deadline, _)) if deadline > now => {}
            Some((_, Due::Member(id))) => self.take_deadline_of(id, crash_ends_by),
            Some((_, Due::Stall(harness))) => rounds::end_round(&mut self.line, &harness),
            Some((_, Due::Harness(harness))) => {
                let suspect = deadlines::suspect_in(&self.line, &harness);
                self.investigate(suspect, TroubleKind::Hang(limit), Sequel::EndRound);
            }
            None if now >= self.unwatched_deadline() => {
                let limit = text::seconds(lane.unbounded_wait().as_secs_f64());
                let reason = Reason::explained(format!("lane-timeout ({limit}) was reached"));
                self.push(Effect::Stop(reason.clone()));
                self.take_stop(reason);
            }
            None if now >= self.quiet_deadline() => {
                self.investigate(None, TroubleKind::Hang(limit), Sequel::Nothing)
            }
            None => {}
        }
    }

    fn take_deadline_of(&mut self, id: MemberId, crash_ends_by: Option<Instant>) {
        let now = self.now();
        let Some(member) = self.line.members.get_mut(&id) else {
            return;
        };
        if member.test().is_some_and(|test| test.killing.is_some()) {
            return jobs::pursue(&mut self.line, id);
        }
        if let Some(limit) = member.test().and_then(|test| test.take_evidence_due(now)) {
            return self.investigate(Some(id), TroubleKind::Hang(limit), Sequel::LetItRun);
        }
        let Some(clock) = member.clock() else {
            return rounds::lose(&mut self.line, id);
        };
        // A crash whose stacks are being taken is no hang.
        if !crash_ends_by.is_some_and(|end| clock.wait_for_crash(end)) {
            let kind = clock.trouble_at_deadline(now);
            self.investigate(Some(id), kind, Sequel::EndMember);
        }
    }

    fn members_in_units(&self) -> Vec<MemberId> {
        let members = self.line.members.iter();
        let busy = members.filter(|(_, member)| {
            matches!(member.activity, Activity::InTest(_) | Activity::InUnit(..))
        });
        busy.map(|(id, _)| *id).collect()
    }

    /// The limit is for the whole line, so a test is blamed only if no other is running.
    fn take_breach(&mut self, kind: TroubleKind) {
        match self.members_in_units()[..] {
            [only] => self.investigate(Some(only), kind, Sequel::EndMember),
            _ => self.investigate(None, kind, Sequel::Nothing),
        }
    }

    fn take_stop(&mut self, reason: Reason) {
        self.line.book.outbox.take_stop();
        self.tasks.push_front(Task::End);
        for member in self.members_in_units() {
            jobs::give_up(&mut self.line, member);
        }
        let kind = TroubleKind::Stopped(reason);
        for member in self.members_in_units() {
            self.investigate(Some(member), kind.clone(), Sequel::Nothing);
        }
        if self.line.harnesses.is_empty() {
            self.investigate(None, kind, Sequel::Nothing);
        }
    }

    fn take_evidence(&mut self, evidence: Evidence) {
        let Some(Investigation { member, kind, then }) = self.investigation.take() else {
            return;
        };
        let Evidence {
            position,
            mut findings,
            late_events,
        } = evidence;
        self.tasks.extend(late_events.into_iter().map(Task::Take));
        // A job that is to be ended for whatever reason has to wait for its harness's word.
        let is_stuck = match kind {
            TroubleKind::Hang(_) => true,
            TroubleKind::FileTimeout { .. } | TroubleKind::Breach(_) => {
                matches!(member, Some(MemberId::Job(_)))
            }
            _ => false,
        };
        let was_killed = matches!(&kind, TroubleKind::Died(death) if death.is_outright_kill() || *death == Termination::Lost);
        let oom_kill = match std::mem::take(&mut self.saw_oom_kill) {
            true if was_killed => OomKill::Here,
            true => OomKill::Somewhere,
            false => OomKill::None,
        };
        // A diagnostic run starts a job's harness again. For anything else it starts the whole line,
        // so that must be all that has crashed.
        let is_alone = match &kind {
            _ if matches!(member, Some(MemberId::Job(_))) => true,
            _ if member.is_some() => self.line.book.lane.line_kind() != LineKind::Script,
            TroubleKind::Died(death) => death.status().is_none() && self.line.harnesses.is_empty(),
            _ => false,
        };
        findings.needs_tracing &= is_alone;
        let trouble = Trouble {
            set_up_step: position.steps.first().map(|step| step.what.clone()),
            findings,
            ..Trouble::new(kind, position.phase)
        };
        let in_test = |trouble| Trouble {
            in_test: true,
            ..trouble
        };
        let Some(id) = member else {
            let attempt = Attempt {
                trouble: Some(in_test(trouble)),
                oom_kill,
                ..Attempt::of(position.report, position.output, 0.0)
            };
            return self.take_ending(attempt, false);
        };
        if let Sequel::EndJob(end) = then {
            let death = (in_test(trouble), oom_kill);
            return jobs::end(&mut self.line, id, *end, Some(death));
        }
        let own = self.line.members.get_mut(&id);
        let harness = own.as_ref().map(|member| member.harness.clone());
        if let Some(test) = own.and_then(|member| member.test()).filter(|_| is_stuck) {
            test.trouble = Some(in_test(trouble));
            test.is_overdue = matches!(then, Sequel::EndMember);
            return self
                .tasks
                .push_back(Task::EndIfStuck(id, Box::new(position)));
        }
        results::take_trouble(&mut self.line, id, trouble, position, oom_kill);
        match (then, harness) {
            (Sequel::EndMember, _) => rounds::lose(&mut self.line, id),
            (Sequel::EndRound, Some(harness)) => rounds::end_round(&mut self.line, &harness),
            _ => {}
        }
    }

    fn end_if_stuck(&mut self, id: MemberId, position: Position) {
        if let MemberId::Job(_) = id {
            return jobs::kill(&mut self.line, id, position);
        }
        let test = self
            .line
            .members
            .get_mut(&id)
            .and_then(|member| member.test());
        if let Some(trouble) = test
            .filter(|test| test.is_overdue)
            .and_then(|test| test.trouble.take())
        {
            results::take_trouble(&mut self.line, id, trouble, position, OomKill::None);
            rounds::interrupt(&mut self.line, id);
        }
    }

    fn take_end(&mut self, leftovers: &Leftovers) {
        let outbox = &mut self.line.book.outbox;
        if !leftovers.leaks.is_empty() {
            let leaks = text::some_of(&leftovers.leaks, MOST_NAMED);
            outbox.note(
                NoteKind::Leak,
                format!("killed {leaks}, left running by the line"),
            );
        }
        if !leftovers.survivors.is_empty() {
            let survivors = text::some_of(&leftovers.survivors, MOST_NAMED);
            outbox.note(
                NoteKind::Unkillable,
                format!("abandoned after SIGKILL: {survivors}"),
            );
        }
        if std::mem::take(&mut self.starts_again) && !outbox.is_winding_up() {
            self.start();
        } else {
            self.push(Effect::Over);
        }
    }
}
