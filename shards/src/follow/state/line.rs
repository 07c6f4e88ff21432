//! All that is known of a followed line.

use std::collections::BTreeMap;

use shardwatch_runners::{Directive, HarnessId, MemberId, Scope, UnitId};

use super::book::Book;
use super::harness::Harness;
use super::member::Member;
use super::wanted::Wanted;
use crate::protocol::{Effect, MemberOrder, SlotId};
use crate::timeouts::ExpectedDurations;

/// The line is the supervisor's only worker.
pub(in crate::follow) const LINE: SlotId = SlotId(0);

pub(in crate::follow) struct Line<'a> {
    pub book: Book<'a>,
    pub wanted: Wanted<'a>,
    pub harnesses: BTreeMap<HarnessId, Harness>,
    pub members: BTreeMap<MemberId, Member>,
    /// A harness has rejected its arguments, after printing this.
    pub mistake: Option<String>,
    /// A harness has been given this option, with which no test runs.
    pub idle_option: Option<String>,
    /// A harness has found no test.
    pub has_empty_harness: bool,
    /// A harness behind a stand-in has had a failure in any of its rounds.
    pub has_quoted_failure: bool,
    /// How often it has been retried as one test.
    pub retries_used: usize,
    pub only_units: Option<Vec<UnitId>>,
    pub durations: ExpectedDurations<'a>,
    member_count: u64,
}

impl<'a> Line<'a> {
    pub(in crate::follow) fn new(
        book: Book<'a>,
        wanted: Wanted<'a>,
        lane_units: &[UnitId],
    ) -> Self {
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
            has_quoted_failure: false,
            retries_used: 0,
            member_count: 0,
        }
    }

    pub(in crate::follow) fn order(&mut self, member: MemberId, order: MemberOrder) {
        self.book.outbox.push(Effect::ToMember(LINE, member, order));
    }

    pub(in crate::follow) fn tell(&mut self, member: MemberId, directive: Directive) {
        self.order(member, MemberOrder::Tell(directive));
    }

    pub(in crate::follow) fn members_of<'m>(
        &'m self,
        id: &'m HarnessId,
    ) -> impl Iterator<Item = (&'m MemberId, &'m Member)> {
        self.members
            .iter()
            .filter(move |(_, member)| member.harness == *id)
    }

    /// The harness, which may be new. Once there is one, the tests' own limits bound the line.
    pub(in crate::follow) fn meet(&mut self, id: &HarnessId) -> &mut Harness {
        let lane = self.book.lane;
        if self.harnesses.is_empty()
            && lane.line.is_some()
            && !lane.timeouts.lane.is_given
            && self.book.settings.scope != Scope::Trial
        {
            self.book.outbox.push(Effect::LiftLaneTimeout);
        }
        let harness = self.harnesses.entry(id.clone()).or_default();
        harness.last_event = self.book.outbox.now();
        harness
    }

    /// Adds a member of a harness that has been met. `worker` is what its leader calls it.
    pub(in crate::follow) fn admit(
        &mut self,
        id: MemberId,
        harness: HarnessId,
        worker: Option<String>,
    ) {
        // A leader that has workers or jobs runs no test, so the first may as well have its slot.
        let is_led = worker.is_some() || matches!(id, MemberId::Job(_));
        let leader = self.harnesses[&harness].round.leader.filter(|_| is_led);
        let is_taken = |slot: &usize| {
            let mut members = self.members.iter();
            members.any(|(other, member)| member.slot == *slot && Some(*other) != leader)
        };
        let slot = (0..).find(|slot| !is_taken(slot)).unwrap_or(0);
        self.member_count += 1;
        let member = Member::new(harness, worker, slot, self.member_count);
        self.members.insert(id, member);
    }

    pub(in crate::follow) fn remove(&mut self, id: MemberId) {
        if let Some((member, harness)) = find(&mut self.members, &mut self.harnesses, id) {
            member.give_back_test(harness);
            member.end_span(harness, &mut self.book);
            self.members.remove(&id);
        }
    }
}

/// A member and its harness. The line's other fields stay free to be used.
pub(in crate::follow) fn find<'m>(
    members: &'m mut BTreeMap<MemberId, Member>,
    harnesses: &'m mut BTreeMap<HarnessId, Harness>,
    id: MemberId,
) -> Option<(&'m mut Member, &'m mut Harness)> {
    let member = members.get_mut(&id)?;
    let harness = harnesses.get_mut(&member.harness)?;
    Some((member, harness))
}
