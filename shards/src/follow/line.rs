//! All that is known of a followed line, and how its members' events change that.

use std::collections::BTreeMap;
use std::time::Duration;

use shardwatch_reports::Outcome;
use shardwatch_reports::record::{NoteKind, Phase};
use shardwatch_runners::{
    Absence, Closed, Closing, Directive, HarnessEnding, HarnessId, Joining, MemberEvent, Position,
    Ruling, Scope, Status, UnitId, Welcome,
};
use shardwatch_watchdog::ProcessId;
use shardwatch_watchdog::clock::Instant;

use super::book::{self, Book, Entry};
use super::harness::{Harness, Stage};
use super::member::{self, Activity, Member, time_to_tear_down};
use super::wanted::Wanted;
use crate::outbox::rounded_seconds;
use crate::protocol::{Effect, MemberOrder, SlotId};
use crate::timeouts::ExpectedDurations;
use crate::verdict::{Attempt, OomKill, Trouble, TroubleKind};

/// The line is the supervisor's only worker.
pub(super) const LINE: SlotId = SlotId(0);
/// How long a stuck test gets to show that it has heard an interrupt.
const INTERRUPT_WAIT: Duration = Duration::from_millis(300);
/// How long a harness that has lost a worker may have nothing running. A pool waits for ever for
/// the lost result, and so does xdist in some modes. A new round is never wrong, only slower.
const STALL_LIMIT: Duration = Duration::from_secs(4);

pub(super) struct Line<'a> {
    pub book: Book<'a>,
    pub wanted: Wanted<'a>,
    pub harnesses: BTreeMap<HarnessId, Harness>,
    pub members: BTreeMap<ProcessId, Member>,
    /// A harness has rejected its arguments, after printing this.
    pub mistake: Option<String>,
    /// A harness has been given this option, with which no test runs.
    pub idle_option: Option<String>,
    /// A harness has found no test.
    pub has_empty_harness: bool,
    only_units: Option<Vec<UnitId>>,
    durations: ExpectedDurations<'a>,
    process_count: u64,
}

/// What a deadline is for.
#[derive(Clone)]
pub(super) enum Due {
    Member(ProcessId),
    /// None of its members is in a unit.
    Harness(HarnessId),
    Stall(HarnessId),
}

impl<'a> Line<'a> {
    pub(super) fn new(book: Book<'a>, wanted: Wanted<'a>, lane_units: &[UnitId]) -> Self {
        Self {
            only_units: wanted.only_units(book.settings.scope, lane_units),
            durations: ExpectedDurations::new(book.lane, book.settings.usual_times),
            book,
            wanted,
            harnesses: BTreeMap::new(),
            members: BTreeMap::new(),
            mistake: None,
            idle_option: None,
            has_empty_harness: false,
            process_count: 0,
        }
    }

    fn order(&mut self, member: ProcessId, order: MemberOrder) {
        self.book.outbox.push(Effect::ToMember(LINE, member, order));
    }

    fn tell(&mut self, member: ProcessId, directive: Directive) {
        self.order(member, MemberOrder::Tell(directive));
    }

    fn members_of<'m>(
        &'m self,
        id: &'m HarnessId,
    ) -> impl Iterator<Item = (&'m ProcessId, &'m Member)> {
        self.members
            .iter()
            .filter(move |(_, member)| member.harness == *id)
    }

    /// The earliest deadline. There is none while no harness is at work.
    pub(super) fn next_due(&self) -> Option<(Instant, Due)> {
        let due_of = |(id, member): (&ProcessId, &Member)| {
            if let Some(deadline) = member.deadline() {
                return Some((deadline, Due::Member(*id)));
            }
            let own = &member.harness;
            let harness = &self.harnesses[own];
            // One member of each harness answers for it.
            let speaker = harness
                .round
                .leader
                .filter(|leader| self.members.contains_key(leader));
            if speaker.is_some_and(|leader| leader != *id)
                || self
                    .members_of(own)
                    .any(|(_, other)| other.deadline().is_some())
            {
                return None;
            }
            let mut workers = self.members_of(own).filter(|(other, _)| *other != id);
            let may_stall = harness.round.has_loss
                && harness.round.stage == Stage::Testing
                && workers.all(|(_, worker)| matches!(worker.activity, Activity::Idle));
            Some(match may_stall {
                true => (harness.last_event + STALL_LIMIT, Due::Stall(own.clone())),
                false => (
                    harness.last_event + self.book.lane.timeouts.test.after,
                    Due::Harness(own.clone()),
                ),
            })
        };
        self.members
            .iter()
            .filter_map(due_of)
            .min_by_key(|(deadline, _)| *deadline)
    }

    /// The member to look at when a harness is stuck outside every unit: a worker that is at work,
    /// or else the leader.
    pub(super) fn suspect_in(&self, id: &HarnessId) -> Option<ProcessId> {
        let leader = self.harnesses[id].round.leader;
        let rank = |(id, member): &(&ProcessId, &Member)| match member.activity {
            _ if Some(**id) == leader => 1,
            Activity::Other => 0,
            _ => 2,
        };
        self.members_of(id).min_by_key(rank).map(|(id, _)| *id)
    }

    pub(super) fn take_event(&mut self, id: ProcessId, event: MemberEvent) {
        if let MemberEvent::Joined(joining) = event {
            return self.take_joining(id, joining);
        }
        let now = self.book.outbox.now();
        let lane = self.book.lane;
        let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        harness.last_event = now;
        if let Activity::Leaving { until } = &mut member.activity {
            match event {
                MemberEvent::Interrupted => *until = now + time_to_tear_down(lane),
                MemberEvent::Died(_) | MemberEvent::Left => self.remove(id),
                _ => {}
            }
            return;
        }
        match event {
            MemberEvent::InUnit(Some(unit)) => member.enter_unit(unit, &self.book),
            // A process of a pool has nothing to do but tests.
            MemberEvent::InUnit(None) if member.worker.is_none() => {
                member.activity = Activity::Idle
            }
            MemberEvent::InUnit(None) => member.activity = Activity::Other,
            MemberEvent::UnitResult {
                unit,
                report,
                output,
            } => self.take_unit_result(id, unit, Attempt::of(report, output, 0.0)),
            MemberEvent::Absent(unit, absence) => self.take_absence(&unit, absence),
            MemberEvent::Listed(listing) if listing.tests.is_empty() => {}
            MemberEvent::Listed(listing) => {
                let wanted = self.wanted.take_listing(&listing, &mut self.book.outbox);
                harness.take_listing(listing, &wanted, &mut self.book);
            }
            MemberEvent::WantsWork => {
                member.activity = Activity::Idle;
                let work = Directive::Work(
                    harness.treatments(&mut self.book),
                    harness.set_up_failures.for_request(),
                );
                self.tell(id, work);
            }
            MemberEvent::Started(number) => {
                if let Some(unfinished) = member.take_test() {
                    harness.put_back(unfinished.number);
                }
                member.start_test(number, harness, &self.durations, &mut self.book);
            }
            MemberEvent::Limit { limit, is_enforced } => {
                if let Some(test) = member.test() {
                    test.take_limit(limit, is_enforced, now, lane);
                }
                let longest = limit.and_then(|limit| limit.after).unwrap_or_default();
                if self.book.settings.scope != Scope::Trial
                    && lane.timeouts.lane.would_undercut(longest)
                {
                    self.book.outbox.push(Effect::LiftLaneTimeout);
                }
            }
            MemberEvent::TimedOut => {
                if let Some(test) = member.test() {
                    test.take_time_out(now);
                }
            }
            MemberEvent::Progress => member
                .clock()
                .into_iter()
                .for_each(|clock| clock.take_progress(now)),
            MemberEvent::SharedSetUp => member
                .clock()
                .into_iter()
                .for_each(|clock| clock.allow_shared_set_up()),
            MemberEvent::Failing { report, output } => {
                self.take_failure(id, Attempt::of(report, output, 0.0))
            }
            MemberEvent::Finished {
                report,
                output,
                seconds,
                met,
                waits,
            } => {
                harness.set_up_failures.forgive(&met);
                let seconds =
                    rounded_seconds(Duration::try_from_secs_f64(seconds).unwrap_or_default());
                let ruling = self.take_result(id, Attempt::of(report, output, seconds), waits);
                if waits {
                    self.tell(id, Directive::Ruling(ruling));
                }
            }
            MemberEvent::MissesWorker(name) => {
                let ruling = harness.round.lost_tests.remove(&name);
                self.tell(id, Directive::Ruling(ruling));
            }
            MemberEvent::Closing(closing) => self.take_closing(id, closing),
            MemberEvent::Closed(closed) => self.take_closed(id, closed),
            MemberEvent::Left => self.remove(id),
            // The policy takes evidence on a death before it comes here.
            MemberEvent::Died(_) => self.lose(id),
            MemberEvent::Joined(_) | MemberEvent::Interrupted => {}
        }
    }

    fn take_joining(&mut self, id: ProcessId, joining: Joining) {
        // One process may run several harnesses in turn.
        self.remove(id);
        let is_first = self.harnesses.is_empty();
        if is_first
            && self.book.lane.line.is_some()
            && !self.book.lane.timeouts.lane.is_given
            && self.book.settings.scope != Scope::Trial
        {
            self.book.outbox.push(Effect::LiftLaneTimeout);
        }
        if joining.is_leader && self.members.is_empty() {
            self.order(id, MemberOrder::RememberOthers);
        }
        let harness = self.harnesses.entry(joining.harness.clone()).or_default();
        harness.last_event = self.book.outbox.now();
        if joining.is_leader {
            harness.begin_round(id, &joining);
        }
        let welcome = Welcome {
            is_first,
            is_resumed: harness.was_disturbed(),
            only_units: self.only_units.clone(),
            unimportable: harness.unimportable.clone().into_iter().collect(),
        };
        // xdist's controller runs no test, so its first worker may as well have its slot.
        let is_taken = |slot: &usize| {
            let leader = self.harnesses[&joining.harness].round.leader;
            self.members.iter().any(|(other, member)| {
                member.slot == *slot && (joining.worker.is_none() || Some(*other) != leader)
            })
        };
        let slot = (0..).find(|slot| !is_taken(slot)).unwrap_or(0);
        self.process_count += 1;
        self.members.insert(
            id,
            Member::new(joining.harness, joining.worker, slot, self.process_count),
        );
        self.tell(id, Directive::Welcome(welcome));
    }

    fn take_unit_result(&mut self, id: ProcessId, unit: UnitId, attempt: Attempt) {
        let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        let ruling = harness.unit_rulings.entry(unit.clone()).or_insert_with(|| {
            record_for_unit(
                Entry::of_unit(unit, member.slot),
                attempt,
                &mut self.wanted,
                &mut self.book,
            )
        });
        harness.has_failure |= ruling.is_bad;
        let ruling = ruling.clone();
        self.tell(id, Directive::Ruling(Some(ruling)));
    }

    fn take_absence(&mut self, unit: &UnitId, absence: Absence) {
        if !self.wanted.take_unit(unit) {
            return;
        }
        match absence {
            Absence::LeftOut(why) => {
                self.book.collect(unit, Vec::new(), None);
                self.book
                    .outbox
                    .note(NoteKind::Ignored, format!("{unit} has no tests: {why}"));
            }
            Absence::Missing(why) => drop(self.book.record_status(
                &Entry::of_unit(unit.clone(), 0),
                Status::NotRun,
                why,
            )),
        }
    }

    /// Says whether one failure of a running test is one to its harness too.
    fn take_failure(&mut self, id: ProcessId, mut attempt: Attempt) {
        let now = self.book.outbox.now();
        let lane = self.book.lane;
        let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        let ruling = member.test().map(|test| {
            if test.has_hung(&attempt.report, now) {
                let trouble = test
                    .trouble
                    .as_ref()
                    .map(|trouble| Trouble::new(trouble.kind.clone(), trouble.phase));
                attempt = member::after_a_hang(std::mem::take(&mut attempt), trouble);
            }
            if test.passed_limit(now).is_some() {
                test.clock.take_progress(now);
            }
            let judgement = self.book.judge(&test.entry, &attempt);
            if judgement.happened == Outcome::DeviceFault {
                test.clock.demand_teardown_by(now + time_to_tear_down(lane));
            }
            book::ruling(
                &judgement,
                harness.is_due_retry(test.number, &judgement, &self.book),
            )
        });
        self.tell(id, Directive::Ruling(ruling));
    }

    /// Takes in a test that has ended by itself. Only a process that `waits` can be told to leave.
    fn take_result(&mut self, id: ProcessId, mut attempt: Attempt, waits: bool) -> Option<Ruling> {
        let now = self.book.outbox.now();
        let (member, harness) = find(&mut self.members, &mut self.harnesses, id)?;
        let mut test = member.take_test()?;
        if test.has_hung(&attempt.report, now) {
            attempt = member::after_a_hang(attempt, test.trouble.take());
        }
        if let Some(step) = attempt.report.disabled_step.take() {
            attempt.report.reason = harness.set_up_failures.why_disabled(&step);
        }
        let judgement = self.book.judge(&test.entry, &attempt);
        if judgement.outcome.is_red() {
            attempt.before = member.earlier_work();
        } else if judgement.outcome.passed() {
            self.durations.add_passed_test(
                &test.entry.unit,
                test.entry.name.as_ref(),
                attempt.seconds,
            );
        }
        member.count_test(&test.entry);
        let is_poisoned =
            waits && judgement.happened == Outcome::DeviceFault && harness.round.stand_in.is_some();
        let mut ruling = harness.finish(
            test.number,
            &test.entry,
            attempt,
            &judgement,
            is_poisoned,
            &mut self.book,
        );
        if is_poisoned && harness.has_tests_left() {
            ruling.must_leave = true;
            note_loss(harness);
            member.activity = Activity::Leaving {
                until: now + time_to_tear_down(self.book.lane),
            };
        }
        Some(ruling)
    }

    fn take_closing(&mut self, id: ProcessId, closing: Closing) {
        let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        if let Some(unfinished) = member.take_test() {
            harness.put_back(unfinished.number);
        }
        member.end_span(harness, &mut self.book);
        member.activity = Activity::Other;
        let is_leader = harness.round.leader == Some(id);
        let ending = Directive::Ending {
            has_another_round: is_leader && harness.close_round(&closing, &self.book),
            was_disturbed: harness.was_disturbed(),
        };
        for text in closing.unchecked_gates {
            self.book.outbox.note(NoteKind::Gate, text);
        }
        self.tell(id, ending);
    }

    /// A worker's status is its leader's business.
    fn take_closed(&mut self, id: ProcessId, closed: Closed) {
        let Some((_, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        if harness.round.leader == Some(id) {
            let Closed { ending, output } = closed;
            if harness.round.stage == Stage::Testing {
                harness.round.stage = Stage::Closing {
                    has_another_round: false,
                };
            }
            // What a round makes of a lost worker is put right by the next.
            let is_void = harness.round.has_loss && harness.wants_another_round();
            // A harness quotes its failures, and those have been judged.
            if !harness.has_failure {
                self.book.judge_output_outside(&output);
            }
            match ending {
                _ if is_void => {}
                HarnessEnding::Success => {}
                HarnessEnding::Empty => self.has_empty_harness = true,
                HarnessEnding::Idle(option) => self.idle_option = Some(option),
                HarnessEnding::Mistake => self.mistake = Some(output),
                HarnessEnding::Failure(_) if harness.has_failure => {}
                HarnessEnding::Failure(report) | HarnessEnding::Trouble(report) => {
                    self.book
                        .record_for_session(Attempt::of(report, output, 0.0));
                }
            }
        }
        self.tell(id, Directive::GoOn(true));
    }

    /// Answers a stand-in whose child has ended.
    pub(super) fn take_reaped(&mut self, stand_in: ProcessId, was_signalled: bool) {
        let mut own = self
            .harnesses
            .values_mut()
            .filter(|harness| harness.round.stand_in == Some(stand_in));
        let mut is_wanted = false;
        for harness in &mut own {
            is_wanted |= harness.wants_another_round();
            // Each round answers once, so a process that dies before it joins is the last.
            harness.round.stand_in = None;
        }
        let goes_on = is_wanted && !was_signalled && !self.book.outbox.is_winding_up();
        if goes_on {
            if self.members.is_empty() {
                self.order(stand_in, MemberOrder::KillOrphans);
            }
            let text = "shardwatch starts the harness again; no finished test will run twice";
            self.book.outbox.push(Effect::Say(text.into()));
        }
        self.tell(stand_in, Directive::GoOn(goes_on));
    }

    /// Whether the member's death calls for a result.
    pub(super) fn is_trouble_if_dead(&self, id: ProcessId) -> bool {
        self.members.get(&id).is_some_and(|member| {
            let round = &self.harnesses[&member.harness].round;
            let is_dismissed = round.stage != Stage::Testing && round.leader != Some(id);
            !is_dismissed && !matches!(member.activity, Activity::Leaving { .. })
        })
    }

    /// Records what a member was doing when it hung, died or was stopped.
    pub(super) fn take_trouble(
        &mut self,
        id: ProcessId,
        mut trouble: Trouble,
        position: Position,
        oom_kill: OomKill,
    ) {
        let now = self.book.outbox.now();
        let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        let is_stopped = matches!(trouble.kind, TroubleKind::Stopped(_));
        let seconds = member
            .clock()
            .map_or(0.0, |clock| rounded_seconds(clock.time_since_start(now)));
        let mut attempt = Attempt {
            oom_kill,
            before: member.earlier_work(),
            ..Attempt::of(position.report, position.output, seconds)
        };
        match std::mem::replace(&mut member.activity, Activity::Idle) {
            Activity::InTest(mut test) => {
                trouble.in_test = true;
                // pytest-timeout's thread ends the process when the test's time is up.
                if let Some(limit) = test.passed_limit(now).filter(|_| !is_stopped) {
                    trouble = match (test.trouble.take(), &trouble.kind) {
                        (Some(earlier), TroubleKind::Died(_)) => earlier,
                        _ => Trouble {
                            kind: TroubleKind::Hang(limit),
                            ..trouble
                        },
                    };
                }
                if let TroubleKind::FileTimeout { .. } = trouble.kind {
                    harness
                        .time_in_units
                        .entry(test.entry.unit.clone())
                        .or_default()
                        .is_used_up = true;
                }
                attempt.trouble = Some(trouble);
                let judgement = self.book.judge(&test.entry, &attempt);
                if judgement.outcome.is_red() {
                    harness.set_up_failures.count(&position.steps);
                }
                let ruling = harness.finish(
                    test.number,
                    &test.entry,
                    attempt,
                    &judgement,
                    true,
                    &mut self.book,
                );
                harness
                    .round
                    .lost_tests
                    .extend(member.worker.clone().map(|name| (name, ruling)));
            }
            Activity::InUnit(unit, _) if !harness.unimportable.contains_key(&unit) => {
                let was_importing = trouble.phase == Phase::Collection;
                member.begin_span(&unit, harness, &mut self.book);
                attempt.trouble = Some(trouble);
                let entry = Entry::of_unit(unit.clone(), member.slot);
                let ruling = record_for_unit(entry, attempt, &mut self.wanted, &mut self.book);
                harness.has_failure |= ruling.is_bad;
                if was_importing {
                    harness.round.has_progress = true;
                    harness.unimportable.insert(unit, ruling);
                }
            }
            Activity::InUnit(..) | Activity::Leaving { .. } => {}
            Activity::Other | Activity::Idle => {
                // What a process last wrote down may be of a test that it has finished.
                if trouble.phase != Phase::StartUp {
                    trouble.phase = if harness.has_plan() {
                        Phase::Exit
                    } else {
                        Phase::Collection
                    };
                }
                trouble.set_up_step = None;
                harness.has_failure = true;
                self.book.record_for_session(Attempt {
                    trouble: Some(trouble),
                    ..attempt
                });
            }
        }
    }

    /// Gives a member whose test is stuck a moment to break that off, and to tear down.
    pub(super) fn interrupt(&mut self, id: ProcessId) {
        if let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) {
            note_loss(harness);
            member.activity = Activity::Leaving {
                until: self.book.outbox.now() + INTERRUPT_WAIT,
            };
            self.tell(id, Directive::Interrupt);
        }
    }

    /// Ends a member, and all that it has started. The others go on, unless it was their leader.
    pub(super) fn lose(&mut self, id: ProcessId) {
        let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) else {
            return;
        };
        note_loss(harness);
        harness.last_event = self.book.outbox.now();
        let own = member.harness.clone();
        let mut lost = vec![id];
        if harness.round.leader == Some(id) {
            lost.extend(
                self.members_of(&own)
                    .map(|(other, _)| *other)
                    .filter(|other| *other != id),
            );
        }
        for id in lost {
            self.order(id, MemberOrder::Kill);
            self.remove(id);
        }
    }

    pub(super) fn end_round(&mut self, id: &HarnessId) {
        let leader = self.harnesses[id].round.leader;
        let members: Vec<_> = self.members_of(id).map(|(id, _)| *id).collect();
        for member in leader.into_iter().chain(members) {
            self.lose(member);
        }
    }

    pub(super) fn remove(&mut self, id: ProcessId) {
        if let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) {
            if let Some(unfinished) = member.take_test() {
                harness.put_back(unfinished.number);
            }
            member.end_span(harness, &mut self.book);
            self.members.remove(&id);
        }
    }
}

fn find<'m>(
    members: &'m mut BTreeMap<ProcessId, Member>,
    harnesses: &'m mut BTreeMap<HarnessId, Harness>,
    id: ProcessId,
) -> Option<(&'m mut Member, &'m mut Harness)> {
    let member = members.get_mut(&id)?;
    let harness = harnesses.get_mut(&member.harness)?;
    Some((member, harness))
}

fn note_loss(harness: &mut Harness) {
    harness.round.has_loss = true;
    harness.mark_as_disturbed();
}

/// Every shard imports the file. Each must say why its harness fails, and one may say that it skips.
fn record_for_unit(
    entry: Entry,
    attempt: Attempt,
    wanted: &mut Wanted<'_>,
    book: &mut Book<'_>,
) -> Ruling {
    let judgement = book.judge(&entry, &attempt);
    let is_wanted = wanted.take_unit(&entry.unit) && wanted.is_first_shard();
    book.record_matched_rules(&entry);
    if !is_wanted && judgement.outcome.allows_green() {
        return book::ruling(&judgement, false);
    }
    book.collect(&entry.unit, Vec::new(), None);
    book.record(&entry, attempt, &judgement, false)
}
