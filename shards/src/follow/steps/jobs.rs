//! A job is one attempt at a test, in processes of its own. Its harness waits for those and holds
//! their output, so an overdue job is killed first, and gets its result when the harness reports it.

use std::time::Duration;

use anyhow::anyhow;
use shardwatch_reports::record::{NoteKind, Phase};
use shardwatch_runners::{
    AbruptEnd, Directive, JobEnd, JobStart, Listing, MemberId, Position, Ruling, Status,
};

use super::results;
use crate::follow::state::line::{Line, find};
use crate::follow::state::running_test::{self, Killing, RunningTest, time_to_tear_down};
use crate::outbox::rounded_seconds;
use crate::protocol::{Effect, MemberOrder};
use crate::verdict::{Attempt, OomKill, TimeLimit, Trouble, TroubleKind};

/// A shell goes on to its next command when one is killed.
const TIME_BETWEEN_KILLS: Duration = Duration::from_millis(250);
const BEHIND_A_SCRIPT: &str = "ctest or nextest was started where shardwatch could only watch it";
const ADVICE: &str = "have the script call `ctest` or `cargo nextest run` by that name, with the PATH that it is given, \
                      or put shardwatch right before it";

pub(in crate::follow) fn begin(line: &mut Line<'_>, id: MemberId, start: JobStart) {
    let JobStart {
        harness: harness_id,
        test: key,
        is_retry,
    } = start;
    // A harness that is first heard of now has asked us nothing, and cannot be told anything.
    if !line.harnesses.contains_key(&harness_id) {
        if line.wanted.must_leave_tests_out(line.book.settings.scope) {
            let text = format!("{BEHIND_A_SCRIPT}, so it cannot be sharded or bisected; {ADVICE}");
            line.book.outbox.stop("the line was refused".into());
            return line.book.outbox.push(Effect::Error(anyhow!(text)));
        } else if line.wanted.needs_a_harness() {
            let text = format!("{BEHIND_A_SCRIPT}, so it runs all its tests; {ADVICE}");
            line.book.outbox.note(NoteKind::Selection, text);
        }
    }
    line.meet(&harness_id);
    line.admit(id, harness_id, None);
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    let number = harness.number_of(&key).unwrap_or_else(|| {
        let listing = Listing::of(vec![key.into()]);
        let wanted = line.wanted.take_unlisted(&listing, &mut line.book.outbox);
        harness.take_listing(listing, &wanted, &mut line.book)
    });
    if harness.is_borrowed(number) {
        member.borrow_test(number, harness, &line.durations, &line.book);
    } else {
        if is_retry {
            harness.allow_own_retry(number);
        }
        member.start_test(number, harness, &line.durations, &mut line.book);
    }
}

/// Takes in what the harness says of the job. `death` is the evidence, if that says that it died.
pub(in crate::follow) fn end(
    line: &mut Line<'_>,
    id: MemberId,
    end: JobEnd,
    death: Option<(Trouble, OomKill)>,
) {
    let ruling = record(line, id, end, death);
    line.tell(id, Directive::Ruling(ruling));
    line.remove(id);
}

fn record(
    line: &mut Line<'_>,
    id: MemberId,
    end: JobEnd,
    death: Option<(Trouble, OomKill)>,
) -> Option<Ruling> {
    let (member, harness) = find(&mut line.members, &mut line.harnesses, id)?;
    harness.last_event = line.book.outbox.now();
    let mut test = member.take_test()?;
    let status = end.report.status;
    harness.round.has_seen_failure |= !status.lets_process_succeed() && !end.may_be_retried;
    test.entry.may_be_retried = end.may_be_retried && !test.is_overdue;
    // What it needs may yet pass its retry.
    if status == Status::NotRun && end.abrupt.is_none() && harness.round.has_retry {
        harness.put_back(test.number, &test.entry);
        return None;
    }
    let time = Duration::try_from_secs_f64(end.seconds).unwrap_or_default();
    member.extend_span(time);
    let mut attempt = Attempt::of(end.report, end.output, rounded_seconds(time));
    match (end.abrupt, death) {
        _ if test.is_overdue => attempt = running_test::after_a_hang(attempt, test.trouble.take()),
        (Some(AbruptEnd::TimedOut(name)), _) => {
            attempt.trouble = Some(time_out(&mut test, time, name))
        }
        (_, Some((trouble, oom_kill))) => {
            attempt.trouble = Some(trouble);
            attempt.oom_kill = oom_kill;
        }
        _ => {}
    }
    let entry = &test.entry;
    let judgement = line.book.judge(entry, &attempt);
    if judgement.outcome.passed() {
        line.durations
            .add_passed_test(&entry.unit, entry.name.as_ref(), attempt.seconds);
    }
    let wants_retries = judgement.outcome.is_red() && line.book.rules_for(entry).retries > 0;
    if wants_retries && !harness.round.can_retry {
        let text = format!("{BEHIND_A_SCRIPT}, so no test of it is retried; {ADVICE}");
        line.book.outbox.note(NoteKind::Option, text);
    }
    let was_ended = test.is_overdue;
    Some(harness.finish(
        test.number,
        entry,
        attempt,
        &judgement,
        was_ended,
        &mut line.book,
    ))
}

/// The harness has ended the test after `time`. There is no evidence if that came unforeseen.
fn time_out(test: &mut RunningTest, time: Duration, limit_name: &'static str) -> Trouble {
    let kind = TroubleKind::Hang(TimeLimit::fixed(time, limit_name));
    test.trouble.take().unwrap_or(Trouble {
        in_test: true,
        ..Trouble::new(kind, Phase::Call)
    })
}

/// Ends the processes of a job that is overdue, and stood at `position` then.
pub(in crate::follow) fn kill(line: &mut Line<'_>, id: MemberId, position: Position) {
    let now = line.book.outbox.now();
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    let Some(test) = member.test().filter(|test| test.is_overdue) else {
        return;
    };
    if let Some(trouble) = &test.trouble {
        harness.take_trouble_in(&test.entry.unit, &trouble.kind);
    }
    test.killing = Some(Killing {
        again_at: now,
        until: now + time_to_tear_down(line.book.lane),
        position,
    });
    pursue(line, id);
}

/// Goes on with the end of an overdue job, which its harness has not reported yet.
pub(in crate::follow) fn pursue(line: &mut Line<'_>, id: MemberId) {
    let now = line.book.outbox.now();
    let test = line.members.get_mut(&id).and_then(|member| member.test());
    match test.and_then(|test| test.killing.as_mut()) {
        Some(killing) if now < killing.until => {
            killing.again_at = now + TIME_BETWEEN_KILLS;
            line.order(id, MemberOrder::Kill);
        }
        _ => {
            give_up(line, id);
            // A leader replaces the worker that is stuck with the job.
            let own = find(&mut line.members, &mut line.harnesses, id);
            if own.is_some_and(|(_, harness)| harness.round.leader.is_some()) {
                line.order(id, MemberOrder::KillHarness);
            }
        }
    }
}

/// Gives a job that is being killed its result without the harness's word. It stays a member, since
/// the harness may wait for it for ever.
pub(in crate::follow) fn give_up(line: &mut Line<'_>, id: MemberId) {
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    let Some(test) = member.test() else {
        return;
    };
    if let Some(killing) = test.killing.take()
        && let Some(trouble) = test.trouble.take()
    {
        harness.take_loss();
        harness.last_event = line.book.outbox.now();
        results::take_trouble(line, id, trouble, killing.position, OomKill::None);
    }
}
