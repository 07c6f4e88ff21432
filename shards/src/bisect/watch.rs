//! The policy for one run of a user's own command. It reports in the records that a lane would
//! give.
//!
//! Each test process below the command is a member, with a time limit of its own while it is in a
//! file. Until there is one, the command is a black box, and the limit is for all of it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::anyhow;
use shardwatch_reports::Outcome;
use shardwatch_reports::record::{Finished, Record};
use shardwatch_runners::{
    Event, MemberChange, Request, RequestEnd, RunEvent, SetUpAdvice, TestName, UnitId,
};
use shardwatch_watchdog::ProcessId;
use shardwatch_watchdog::clock::Instant;

use crate::protocol::{
    Conclusion, Effect, Evidence, Input, Operation, Policy, Reply, Shutdown, SlotId,
};
use crate::verdict::{self, Attempt, TimeLimit, Trouble, TroubleKind};

/// The command is the supervisor's only worker.
const COMMAND: SlotId = SlotId(0);

pub(super) struct Watch {
    limit: Duration,
    origin: Instant,
    now: Instant,
    effects: Vec<Effect>,
    /// For the command as a whole, while no member is in a file.
    deadline: Instant,
    members: BTreeMap<ProcessId, Member>,
    members_seen: usize,
    /// Events that have come and not been taken in.
    unread: VecDeque<Event>,
    /// The trouble that evidence is being taken on, and the member that has it.
    investigated: Option<(TroubleKind, Option<ProcessId>)>,
    /// The command is to start again once it has been ended.
    starts_again: bool,
}

struct Member {
    /// Its number in the records, as a slot and as a process.
    number: usize,
    /// The file that it is in, and the test.
    unit: Option<UnitId>,
    test: Option<TestName>,
    deadline: Instant,
    /// The unit that its last `Began` record named.
    begun: Option<UnitId>,
}

impl Policy for Watch {
    fn on(&mut self, now: Instant, input: Input) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::Begin => self.start(),
            Input::Reply(_, reply) => self.take_reply(reply),
            // A stop ends the wait that is under way, and so comes as a reply too.
            Input::Stop | Input::Halt(_) | Input::Wake | Input::Probed(..) => {}
        }
        std::mem::take(&mut self.effects)
    }
}

impl Watch {
    /// `limit` is the longest time without progress.
    pub(super) fn new(limit: Duration, origin: Instant) -> Self {
        Self {
            limit,
            origin,
            now: origin,
            effects: Vec::new(),
            deadline: origin,
            members: BTreeMap::new(),
            members_seen: 0,
            unread: VecDeque::new(),
            investigated: None,
            starts_again: false,
        }
    }

    fn operate(&mut self, operation: Operation) {
        self.effects.push(Effect::Do(COMMAND, operation));
    }

    fn start(&mut self) {
        self.deadline = self.now + self.limit;
        // The command names its own files.
        let request = Request::Run {
            next_unit: None,
            is_whole_unit: true,
            unit: "".into(),
            tests: Vec::new(),
            next: None,
            grants: Vec::new(),
            set_up: SetUpAdvice::default(),
        };
        self.operate(Operation::Request {
            env: Default::default(),
            request,
            devices: Vec::new(),
        });
    }

    fn end(&mut self) {
        self.unread.clear();
        self.operate(Operation::End(Shutdown::AtOnce));
    }

    fn take_reply(&mut self, reply: Reply) {
        match reply {
            Reply::Underway => self.read_on(),
            Reply::Event(event) => {
                self.unread.push_back(event);
                self.read_on();
            }
            Reply::Deadline { .. } => {
                let limit = TimeLimit::fixed(self.limit, "--timeout");
                self.investigate(
                    TroubleKind::Hang(limit),
                    self.first_due().map(|(_, member)| member),
                );
            }
            Reply::Evidence(Some(evidence)) => self.take_evidence(*evidence),
            // The other members' files still get their turn, and the one that is sought may be
            // among them.
            Reply::Killed(true) if !self.members.is_empty() => {
                self.deadline = self.now + self.limit;
                self.read_on();
            }
            Reply::Answered(events) => {
                if let Some(Event::Ended(RequestEnd::FalseStart(why))) = events.into_iter().next() {
                    self.effects.push(Effect::Error(anyhow!(why)));
                }
                self.effects.push(Effect::Over);
            }
            Reply::Ended(_) if std::mem::take(&mut self.starts_again) => self.start(),
            Reply::Ended(_) | Reply::Failed => self.effects.push(Effect::Over),
            Reply::OomKill | Reply::NearMemoryLimit => {}
            Reply::Evidence(None) | Reply::Killed(_) | Reply::Breach(_) | Reply::Stopped(_) => {
                self.end()
            }
        }
    }

    /// Takes in the events that have come, until one calls for an operation, or else listens for
    /// more.
    fn read_on(&mut self) {
        while let Some(event) = self.unread.pop_front() {
            match event {
                Event::Member(member, MemberChange::Died(termination))
                    if self.members.contains_key(&member) =>
                {
                    return self.investigate(TroubleKind::Died(termination), Some(member));
                }
                Event::Member(member, change) => self.take_change(member, change),
                Event::Ended(RequestEnd::Died(termination)) => {
                    return self.investigate(TroubleKind::Died(termination), None);
                }
                Event::Ended(RequestEnd::Exited { .. }) => return self.end(),
                Event::Ended(RequestEnd::FalseStart(_)) => {
                    self.starts_again = true;
                    return self.end();
                }
                Event::Run(RunEvent::Rejected(why)) | Event::Ended(RequestEnd::Garbled(why)) => {
                    self.effects.push(Effect::Error(anyhow!(why)));
                    return self.end();
                }
                _ => {}
            }
        }
        let until = self
            .first_due()
            .map_or(self.deadline, |(deadline, _)| deadline);
        self.operate(Operation::Listen { until });
    }

    /// Of the members that are in a file, the one whose time is up first.
    fn first_due(&self) -> Option<(Instant, ProcessId)> {
        let in_a_file = self
            .members
            .iter()
            .filter(|(_, member)| member.unit.is_some());
        in_a_file.map(|(id, member)| (member.deadline, *id)).min()
    }

    fn take_change(&mut self, id: ProcessId, change: MemberChange) {
        let (unit, test) = match change {
            MemberChange::Gone | MemberChange::Died(_) => {
                self.members.remove(&id);
                return;
            }
            MemberChange::Limit(own) => {
                if let Some(member) = self.members.get_mut(&id) {
                    member.deadline = self.now + self.limit.max(own);
                }
                return;
            }
            MemberChange::Between => (None, None),
            MemberChange::Collecting(unit) => (Some(unit), None),
            MemberChange::Testing(unit, test) => (Some(unit), Some(test)),
        };
        self.deadline = self.now + self.limit;
        let mut member = self.members.remove(&id).unwrap_or_else(|| {
            self.members_seen += 1;
            Member {
                number: self.members_seen - 1,
                unit: None,
                test: None,
                deadline: self.deadline,
                begun: None,
            }
        });
        // Any end of a test but a hang or a crash is all the same to a bisection.
        if member.test.is_some() {
            self.conclude(Some(&member), Outcome::Pass, "", Attempt::default());
        }
        member.unit = unit;
        member.test = test;
        member.deadline = self.deadline;
        if let Some(name) = member.test.as_ref().map(ToString::to_string) {
            self.begin(&mut member);
            self.effects.push(Effect::Record(Record::Started {
                at: self.time(),
                slot: member.number,
                name: Some(name),
            }));
        }
        self.members.insert(id, member);
    }

    /// Records that the member has taken up its unit, unless that is known.
    fn begin(&mut self, member: &mut Member) {
        if let Some(unit) = &member.unit
            && member.begun != member.unit
        {
            member.begun = Some(unit.clone());
            self.effects.push(Effect::Record(Record::Began {
                at: self.time(),
                slot: member.number,
                process: member.number as u64,
                unit: unit.to_string(),
                device: None,
            }));
        }
    }

    fn investigate(&mut self, kind: TroubleKind, member: Option<ProcessId>) {
        self.investigated = Some((kind.clone(), member));
        self.operate(Operation::Investigate {
            kind,
            member,
            only_in_exit: false,
        });
    }

    fn take_evidence(&mut self, evidence: Evidence) {
        let Some((kind, id)) = self.investigated.take() else {
            return self.end();
        };
        let mut member = id.and_then(|id| self.members.remove(&id));
        if let Some(member) = &mut member {
            self.begin(member);
        }
        let outcome = if matches!(kind, TroubleKind::Hang(_)) {
            Outcome::Hang
        } else {
            Outcome::Crash
        };
        let Evidence {
            position,
            findings,
            late_events,
        } = evidence;
        let trouble = Trouble {
            findings,
            ..Trouble::new(kind, position.phase)
        };
        let message = verdict::headline(&trouble);
        let attempt = Attempt {
            trouble: Some(trouble),
            output: position.output,
            ..Attempt::default()
        };
        self.conclude(member.as_ref(), outcome, &message, attempt);
        self.unread.extend(late_events);
        // What that member went on to say would make it a new one.
        self.unread
            .retain(|event| !matches!(event, Event::Member(other, _) if Some(*other) == id));
        match id {
            Some(id) if outcome == Outcome::Hang => self.operate(Operation::KillMember(id)),
            Some(_) => self.read_on(),
            None => self.end(),
        }
    }

    /// Gives a result of the member's test or file, or of no file at all.
    fn conclude(
        &mut self,
        member: Option<&Member>,
        outcome: Outcome,
        message: &str,
        attempt: Attempt,
    ) {
        let unit = member
            .and_then(|member| member.unit.as_deref())
            .unwrap_or_default();
        let finished = Finished {
            at: self.time(),
            slot: member.map_or(0, |member| member.number),
            name: member
                .and_then(|member| member.test.as_ref())
                .map(ToString::to_string),
            ending: attempt.ending(),
            ..Finished::of_unit(unit, outcome, message)
        };
        self.effects.push(Effect::Conclude(Box::new(Conclusion {
            finished,
            attempt,
            retrying: false,
        })));
    }

    /// The time for the records.
    fn time(&self) -> f64 {
        self.now.since(self.origin).as_secs_f64()
    }
}
