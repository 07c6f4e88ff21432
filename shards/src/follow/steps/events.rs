//! Hands each event of a member to whatever it changes.

use std::time::Duration;

use shardwatch_reports::record::NoteKind;
use shardwatch_runners::{
    Absence, Directive, Joining, LineKind, MemberEvent, MemberId, Scope, Status, UnitId, Welcome,
};

use super::{jobs, results, rounds};
use crate::follow::state::book::Entry;
use crate::follow::state::line::{Line, find};
use crate::follow::state::member::Activity;
use crate::follow::state::running_test::time_to_tear_down;
use crate::outbox::rounded_seconds;
use crate::protocol::{Effect, MemberOrder};
use crate::timeouts::RequestClock;
use crate::verdict::Attempt;

pub(in crate::follow) fn take_event(line: &mut Line<'_>, id: MemberId, event: MemberEvent) {
    match event {
        MemberEvent::Joined(joining) => take_joining(line, id, joining),
        MemberEvent::JobBegan(start) => jobs::begin(line, id, start),
        // The policy takes evidence on a death before it comes here.
        MemberEvent::JobEnded(end) => jobs::end(line, id, end, None),
        event => take_event_of_member(line, id, event),
    }
}

fn take_event_of_member(line: &mut Line<'_>, id: MemberId, event: MemberEvent) {
    let now = line.book.outbox.now();
    let lane = line.book.lane;
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    harness.last_event = now;
    if let Activity::Leaving { until } = &mut member.activity {
        match event {
            MemberEvent::Interrupted => *until = now + time_to_tear_down(lane),
            MemberEvent::Died(_) | MemberEvent::Left => line.remove(id),
            _ => {}
        }
        return;
    }
    match event {
        MemberEvent::InUnit(Some(unit)) => member.enter_unit(unit, &line.book),
        // A process of a pool has nothing to do but tests.
        MemberEvent::InUnit(None) if member.worker.is_none() => member.activity = Activity::Idle,
        MemberEvent::InUnit(None) => member.activity = Activity::Other,
        MemberEvent::UnitResult {
            unit,
            report,
            output,
        } => results::take_unit_result(line, id, unit, Attempt::of(report, output, 0.0)),
        MemberEvent::Absent(unit, absence) => take_absence(line, &unit, absence),
        MemberEvent::Listed(listing) if listing.tests.is_empty() => {
            // A script may have other tests, of a kind that we cannot see.
            line.has_empty_harness |= line.book.lane.line_kind() != LineKind::Script;
        }
        MemberEvent::Listed(listing) => {
            let wanted = line.wanted.take_listing(&listing, &mut line.book.outbox);
            harness.take_listing(listing, &wanted, &mut line.book);
        }
        MemberEvent::WantsWork => {
            member.activity = Activity::Idle;
            let work = Directive::Work(
                harness.treatments(&mut line.book),
                harness.set_up_failures.for_request(),
            );
            line.tell(id, work);
        }
        MemberEvent::Started(number) => {
            member.give_back_test(harness);
            member.start_test(number, harness, &line.durations, &mut line.book);
        }
        MemberEvent::Limit {
            limit,
            is_enforced,
            spent,
        } => {
            if let Some(test) = member.test() {
                test.take_limit(limit, is_enforced, now - spent, lane);
            }
            let longest = limit.and_then(|limit| limit.after).unwrap_or_default();
            if line.book.settings.scope != Scope::Trial
                && lane.timeouts.lane.would_undercut(longest)
            {
                line.book.outbox.push(Effect::LiftLaneTimeout);
            }
        }
        MemberEvent::TimedOut => {
            if let Some(test) = member.test() {
                test.take_time_out(now);
            }
        }
        MemberEvent::Progress => {
            // A job's progress is only a guess from outside, and so must not go on for ever.
            let is_believed = |clock: &&mut RequestClock| {
                matches!(id, MemberId::Process(_))
                    || clock.time_since_start(now) < lane.unbounded_wait()
            };
            if let Some(clock) = member.clock().filter(is_believed) {
                clock.take_progress(now);
            }
        }
        MemberEvent::SharedSetUp => member
            .clock()
            .into_iter()
            .for_each(|clock| clock.allow_shared_set_up()),
        MemberEvent::Failing { report, output } => {
            results::take_failure(line, id, Attempt::of(report, output, 0.0))
        }
        MemberEvent::Finished {
            report,
            output,
            seconds,
            met,
            waits,
        } => {
            harness.set_up_failures.forgive(&met);
            let seconds = rounded_seconds(Duration::try_from_secs_f64(seconds).unwrap_or_default());
            let ruling =
                results::take_result(line, id, Attempt::of(report, output, seconds), waits);
            if waits {
                line.tell(id, Directive::Ruling(ruling));
            }
        }
        MemberEvent::MissesWorker(name) => {
            let ruling = harness.round.lost_tests.remove(&name);
            line.tell(id, Directive::Ruling(ruling));
        }
        MemberEvent::Closing(closing) => rounds::take_closing(line, id, closing),
        MemberEvent::Closed(closed) => rounds::take_closed(line, id, closed),
        MemberEvent::Left => {
            jobs::give_up(line, id);
            line.remove(id);
        }
        MemberEvent::Died(_) => rounds::lose(line, id),
        MemberEvent::Joined(_)
        | MemberEvent::JobBegan(..)
        | MemberEvent::JobEnded(_)
        | MemberEvent::Interrupted => {}
    }
}

fn take_joining(line: &mut Line<'_>, id: MemberId, joining: Joining) {
    // One process may run several harnesses in turn.
    line.remove(id);
    let is_first = line.harnesses.is_empty();
    if joining.is_leader && line.members.is_empty() {
        line.order(id, MemberOrder::RememberOthers);
    }
    let only_units = line.only_units.clone();
    let has_retries = line.book.lane.rules.has_retries();
    let harness = line.meet(&joining.harness);
    if joining.is_leader {
        harness.begin_round(Some(id), joining.stand_in, joining.can_retry);
    }
    let welcome = Welcome {
        is_first,
        is_resumed: harness.was_disturbed(),
        has_retries,
        only_units,
        unimportable: harness.unimportable.clone().into_iter().collect(),
    };
    line.admit(id, joining.harness, joining.worker);
    line.tell(id, Directive::Welcome(welcome));
}

fn take_absence(line: &mut Line<'_>, unit: &UnitId, absence: Absence) {
    if !line.wanted.take_unit(unit) {
        return;
    }
    match absence {
        Absence::LeftOut(why) => {
            line.book.collect(unit, Vec::new(), None);
            line.book
                .outbox
                .note(NoteKind::Ignored, format!("{unit} has no tests: {why}"));
        }
        Absence::Missing(why) => drop(line.book.record_status(
            &Entry::of_unit(unit.clone(), 0),
            Status::NotRun,
            why,
        )),
    }
}
