//! How a harness's round ends: in good order, or because its members are ended.

use std::time::Duration;

use shardwatch_reports::record::NoteKind;
use shardwatch_runners::{Closed, Closing, Directive, HarnessEnding, HarnessId, MemberId};
use shardwatch_watchdog::ProcessId;

use crate::follow::state::harness::Stage;
use crate::follow::state::line::{Line, find};
use crate::follow::state::member::Activity;
use crate::protocol::{Effect, MemberOrder};
use crate::verdict::Attempt;

/// How long a stuck test gets to show that it has heard an interrupt.
const INTERRUPT_WAIT: Duration = Duration::from_millis(300);
pub(super) const STARTING_AGAIN: &str =
    "shardwatch starts the harness again, for the tests that are left";

pub(in crate::follow) fn take_closing(line: &mut Line<'_>, id: MemberId, closing: Closing) {
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    member.give_back_test(harness);
    member.end_span(harness, &mut line.book);
    member.activity = Activity::Other;
    let is_leader = harness.round.leader == Some(id);
    let ending = Directive::Ending {
        has_another_round: is_leader && harness.close_round(&closing, &line.book),
        was_disturbed: harness.was_disturbed(),
    };
    for text in closing.unchecked_gates {
        line.book.outbox.note(NoteKind::Gate, text);
    }
    line.tell(id, ending);
}

/// A worker's status is its leader's business.
pub(in crate::follow) fn take_closed(line: &mut Line<'_>, id: MemberId, closed: Closed) {
    let Some((_, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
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
            line.book.judge_output_outside(&output);
        }
        match ending {
            _ if is_void => {}
            HarnessEnding::Success => {}
            HarnessEnding::Empty => line.has_empty_harness = true,
            HarnessEnding::Idle(option) => line.idle_option = Some(option),
            HarnessEnding::Mistake => line.mistake = Some(output),
            HarnessEnding::Failure(_) if harness.has_failure => {}
            HarnessEnding::Failure(report) | HarnessEnding::Trouble(report) => {
                line.book
                    .record_for_session(Attempt::of(report, output, 0.0));
            }
        }
    }
    line.tell(id, Directive::GoOn(true));
}

/// Answers a stand-in whose child has ended.
pub(in crate::follow) fn take_reaped(
    line: &mut Line<'_>,
    stand_in: ProcessId,
    was_signalled: bool,
) {
    let mut own = line
        .harnesses
        .values_mut()
        .filter(|harness| harness.round.stand_in == Some(stand_in));
    let mut is_wanted = false;
    for harness in &mut own {
        is_wanted |= harness.wants_another_round();
        // Each round answers once, so a process that dies before it joins is the last.
        harness.round.stand_in = None;
    }
    let stand_in = MemberId::Process(stand_in);
    let goes_on = is_wanted && !was_signalled && !line.book.outbox.is_winding_up();
    if goes_on {
        if line.members.is_empty() {
            line.order(stand_in, MemberOrder::KillOrphans);
        }
        line.book.outbox.push(Effect::Say(STARTING_AGAIN.into()));
    }
    line.tell(stand_in, Directive::GoOn(goes_on));
}

/// Gives a member whose test is stuck a moment to break that off, and to tear down.
pub(in crate::follow) fn interrupt(line: &mut Line<'_>, id: MemberId) {
    if let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) {
        harness.take_loss();
        member.activity = Activity::Leaving {
            until: line.book.outbox.now() + INTERRUPT_WAIT,
        };
        line.tell(id, Directive::Interrupt);
    }
}

/// Ends a member, and all that it has started. The others go on, unless it was their leader.
pub(in crate::follow) fn lose(line: &mut Line<'_>, id: MemberId) {
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    harness.take_loss();
    harness.last_event = line.book.outbox.now();
    let own = member.harness.clone();
    let mut lost = vec![id];
    if harness.round.leader == Some(id) {
        lost.extend(
            line.members_of(&own)
                .map(|(other, _)| *other)
                .filter(|other| *other != id),
        );
    }
    for id in lost {
        line.order(id, MemberOrder::Kill);
        line.remove(id);
    }
}

pub(in crate::follow) fn end_round(line: &mut Line<'_>, id: &HarnessId) {
    let leader = line.harnesses[id].round.leader;
    let members: Vec<_> = line.members_of(id).map(|(id, _)| *id).collect();
    if let (None, Some(job @ MemberId::Job(_))) = (leader, members.first()) {
        line.order(*job, MemberOrder::KillHarness);
    }
    for member in leader.into_iter().chain(members) {
        lose(line, member);
    }
}
