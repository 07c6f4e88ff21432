//! Says what is next to be overdue in a line.

use std::time::Duration;

use shardwatch_runners::{HarnessId, MemberId};
use shardwatch_watchdog::clock::Instant;

use crate::follow::state::harness::Stage;
use crate::follow::state::line::Line;
use crate::follow::state::member::{Activity, Member};

/// How long a harness that has lost a worker may have nothing running. A pool waits for ever for
/// the lost result, and so does xdist in some modes. A new round is never wrong, only slower.
const STALL_LIMIT: Duration = Duration::from_secs(4);

/// What a deadline is for.
#[derive(Clone)]
pub(in crate::follow) enum Due {
    Member(MemberId),
    /// None of its members is in a unit.
    Harness(HarnessId),
    Stall(HarnessId),
}

/// The earliest deadline. There is none while no harness is at work.
pub(in crate::follow) fn next_due(line: &Line<'_>) -> Option<(Instant, Due)> {
    let due_of = |(id, member): (&MemberId, &Member)| {
        if let Some(deadline) = member.deadline() {
            return Some((deadline, Due::Member(*id)));
        }
        let own = &member.harness;
        let harness = &line.harnesses[own];
        // One member of each harness answers for it.
        let speaker = harness
            .round
            .leader
            .filter(|leader| line.members.contains_key(leader));
        if speaker.is_some_and(|leader| leader != *id)
            || line
                .members_of(own)
                .any(|(_, other)| other.deadline().is_some())
        {
            return None;
        }
        let mut workers = line.members_of(own).filter(|(other, _)| *other != id);
        let may_stall = harness.round.has_loss
            && harness.round.stage == Stage::Testing
            && workers.all(|(_, worker)| matches!(worker.activity, Activity::Idle));
        Some(match may_stall {
            true => (harness.last_event + STALL_LIMIT, Due::Stall(own.clone())),
            false => (
                harness.last_event + line.book.lane.timeouts.test.after,
                Due::Harness(own.clone()),
            ),
        })
    };
    line.members
        .iter()
        .filter_map(due_of)
        .min_by_key(|(deadline, _)| *deadline)
}

/// The member to look at when a harness is stuck outside every unit: a worker that is at work,
/// or else the leader.
pub(in crate::follow) fn suspect_in(line: &Line<'_>, id: &HarnessId) -> Option<MemberId> {
    let leader = line.harnesses[id].round.leader;
    let rank = |(id, member): &(&MemberId, &Member)| match member.activity {
        _ if Some(**id) == leader => 1,
        Activity::Other => 0,
        _ => 2,
    };
    line.members_of(id).min_by_key(rank).map(|(id, _)| *id)
}
