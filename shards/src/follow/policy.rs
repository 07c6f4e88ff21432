//! Starts a line, listens to it until something is overdue, and has evidence taken.

use std::collections::VecDeque;

use anyhow::anyhow;
use shardwatch_reports::record::NoteKind;
use shardwatch_reports::text;
use shardwatch_runners::{
    Event, LineEvent, LineKind, MemberEvent, Position, Request, RequestEnd, RunEvent, SetUpAdvice,
    UnitId,
};
use shardwatch_watchdog::clock::Instant;
use shardwatch_watchdog::{Leftovers, ProcessId, Reason, Termination};

use super::book::Book;
use super::ending;
use super::line::{Due, LINE, Line};
use super::member::Activity;
use super::settings::{Narrowing, Settings, WHOLE_LINE};
use super::wanted::Wanted;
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
    /// For a line that is one test.
    retries_used: usize,
    starts_again: bool,
    /// How the line has ended by itself, and its last words.
    exit: Option<(Termination, String)>,
}

enum Task {
    Take(Event),
    Investigate(Investigation),
    /// Ends a test that was overdue, unless the events that came during the evidence have.
    EndIfStuck(ProcessId, Box<Position>),
    End,
}

struct Investigation {
    /// With none, it is about the whole line.
    member: Option<ProcessId>,
    kind: TroubleKind,
    then: Sequel,
}

#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    /// The suite's own timer is about to fire.
    LetItRun,
    EndMember,
    EndRound,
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
            Input::Halt(_) | Input::Wake | Input::Probed(..) => {}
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
            retries_used: 0,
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
        let request = Request::Open {
            unit: WHOLE_LINE.into(),
            known: None,
            set_up: SetUpAdvice::default(),
        };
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
                        self.line.remove(member);
                    }
                    return Operation::End(Shutdown::AtOnce);
                }
            }
        }
        let until = match self.line.next_due() {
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
    fn investigate(&mut self, member: Option<ProcessId>, kind: TroubleKind, then: Sequel) {
        self.tasks
            .push_front(Task::Investigate(Investigation { member, kind, then }));
    }

    fn take_event(&mut self, event: Event) {
        match event {
            Event::Line(LineEvent::Printed) if self.line.book.settings.output_is_progress => {
                self.last_output = self.now();
            }
            Event::Line(LineEvent::Member(id, event)) => match *event {
                MemberEvent::Died(death) if self.line.is_trouble_if_dead(id) => {
                    self.investigate(Some(id), TroubleKind::Died(death), Sequel::EndMember);
                }
                event => self.line.take_event(id, event),
            },
            Event::Line(LineEvent::Reaped {
                stand_in,
                was_signalled,
            }) => {
                self.unwatched_since = self.now();
                self.line.take_reaped(stand_in, was_signalled);
            }
            Event::Line(LineEvent::Exited {
                termination,
                report,
                output,
            }) => {
                self.exit = Some((termination.clone(), text::last_lines(&output, 6).join("\n")));
                match report {
                    Some(report) => self.take_ending(Attempt::of(*report, output, 0.0)),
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

    fn take_ending(&mut self, attempt: Attempt) {
        self.starts_again = ending::take(&mut self.line, attempt, self.retries_used);
        self.tasks.push_front(Task::End);
    }

    fn take_deadline(&mut self, crash_ends_by: Option<Instant>) {
        let now = self.now();
        let lane = self.line.book.lane;
        let limit = TimeLimit::fixed(lane.timeouts.test.after, "test-timeout");
        match self.line.next_due() {
            Some((deadline, _)) if deadline > now => {}
            Some((_, Due::Member(id))) => self.take_deadline_of(id, crash_ends_by),
            Some((_, Due::Stall(harness))) => self.line.end_round(&harness),
            Some((_, Due::Harness(harness))) => {
                let suspect = self.line.suspect_in(&harness);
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

    fn take_deadline_of(&mut self, id: ProcessId, crash_ends_by: Option<Instant>) {
        let now = self.now();
        let Some(member) = self.line.members.get_mut(&id) else {
            return;
        };
        if let Some(limit) = member.test().and_then(|test| test.take_evidence_due(now)) {
            return self.investigate(Some(id), TroubleKind::Hang(limit), Sequel::LetItRun);
        }
        let Some(clock) = member.clock() else {
            return self.line.lose(id);
        };
        // A crash whose stacks are being taken is no hang.
        if !crash_ends_by.is_some_and(|end| clock.wait_for_crash(end)) {
            let kind = clock.trouble_at_deadline(now);
            self.investigate(Some(id), kind, Sequel::EndMember);
        }
    }

    fn members_in_units(&self) -> Vec<ProcessId> {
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
        let is_stuck = matches!(kind, TroubleKind::Hang(_));
        let was_killed = matches!(&kind, TroubleKind::Died(death) if death.is_outright_kill() || *death == Termination::Lost);
        let oom_kill = match std::mem::take(&mut self.saw_oom_kill) {
            true if was_killed => OomKill::Here,
            true => OomKill::Somewhere,
            false => OomKill::None,
        };
        // A diagnostic run starts the whole line again, so that must be all that has crashed.
        let is_alone = match &kind {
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
        let Some(id) = member else {
            let trouble = Trouble {
                in_test: true,
                ..trouble
            };
            return self.take_ending(Attempt {
                trouble: Some(trouble),
                oom_kill,
                ..Attempt::of(position.report, position.output, 0.0)
            });
        };
        let own = self.line.members.get_mut(&id);
        let harness = own.as_ref().map(|member| member.harness.clone());
        if let Some(test) = own.and_then(|member| member.test()).filter(|_| is_stuck) {
            test.trouble = Some(Trouble {
                in_test: true,
                ..trouble
            });
            test.is_overdue = then == Sequel::EndMember;
            return self
                .tasks
                .push_back(Task::EndIfStuck(id, Box::new(position)));
        }
        self.line.take_trouble(id, trouble, position, oom_kill);
        match (then, harness) {
            (Sequel::EndMember, _) => self.line.lose(id),
            (Sequel::EndRound, Some(harness)) => self.line.end_round(&harness),
            _ => {}
        }
    }

    fn end_if_stuck(&mut self, id: ProcessId, position: Position) {
        let test = self
            .line
            .members
            .get_mut(&id)
            .and_then(|member| member.test());
        if let Some(trouble) = test
            .filter(|test| test.is_overdue)
            .and_then(|test| test.trouble.take())
        {
            self.line.take_trouble(id, trouble, position, OomKill::None);
            self.line.interrupt(id);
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
            self.retries_used += 1;
            self.start();
        } else {
            self.push(Effect::Over);
        }
    }
}
