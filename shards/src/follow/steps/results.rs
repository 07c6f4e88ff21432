//! Turns what a member says of its test or unit, or the trouble that ends it, into a result.

use shardwatch_reports::Outcome;
use shardwatch_reports::record::Phase;
use shardwatch_runners::{Directive, MemberId, Position, Ruling, UnitId};

use crate::follow::state::book::{self, Book, Entry};
use crate::follow::state::harness::Stage;
use crate::follow::state::line::{Line, find};
use crate::follow::state::member::Activity;
use crate::follow::state::running_test::{self, time_to_tear_down};
use crate::follow::state::wanted::Wanted;
use crate::outbox::rounded_seconds;
use crate::verdict::{Attempt, OomKill, Trouble, TroubleKind};

pub(in crate::follow) fn take_unit_result(
    line: &mut Line<'_>,
    id: MemberId,
    unit: UnitId,
    attempt: Attempt,
) {
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    let ruling = harness.unit_rulings.entry(unit.clone()).or_insert_with(|| {
        record_for_unit(
            Entry::of_unit(unit, member.slot),
            attempt,
            &mut line.wanted,
            &mut line.book,
        )
    });
    harness.has_failure |= ruling.is_bad;
    let ruling = ruling.clone();
    line.tell(id, Directive::Ruling(Some(ruling)));
}

/// Says whether one failure of a running test is one to its harness too.
pub(in crate::follow) fn take_failure(line: &mut Line<'_>, id: MemberId, mut attempt: Attempt) {
    let now = line.book.outbox.now();
    let lane = line.book.lane;
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
        return;
    };
    let ruling = member.test().map(|test| {
        if test.has_hung(&attempt.report, now) {
            let trouble = test
                .trouble
                .as_ref()
                .map(|trouble| Trouble::new(trouble.kind.clone(), trouble.phase));
            attempt = running_test::after_a_hang(std::mem::take(&mut attempt), trouble);
        }
        if test.passed_limit(now).is_some() {
            test.clock.take_progress(now);
        }
        let judgement = line.book.judge(&test.entry, &attempt);
        if judgement.happened == Outcome::DeviceFault {
            test.clock.demand_teardown_by(now + time_to_tear_down(lane));
        }
        book::ruling(
            &judgement,
            harness.is_due_retry(test.number, &attempt, &judgement, &line.book),
        )
    });
    line.tell(id, Directive::Ruling(ruling));
}

/// Takes in a test that has ended by itself. Only a process that `waits` can be told to leave.
pub(in crate::follow) fn take_result(
    line: &mut Line<'_>,
    id: MemberId,
    mut attempt: Attempt,
    waits: bool,
) -> Option<Ruling> {
    let now = line.book.outbox.now();
    let (member, harness) = find(&mut line.members, &mut line.harnesses, id)?;
    let mut test = member.take_test()?;
    if test.has_hung(&attempt.report, now) {
        attempt = running_test::after_a_hang(attempt, test.trouble.take());
    }
    if let Some(step) = attempt.report.disabled_step.take() {
        attempt.report.reason = harness.set_up_failures.why_disabled(&step);
    }
    let judgement = line.book.judge(&test.entry, &attempt);
    if judgement.outcome.is_red() {
        attempt.before = member.earlier_work();
    } else if judgement.outcome.passed() {
        line.durations
            .add_passed_test(&test.entry.unit, test.entry.name.as_ref(), attempt.seconds);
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
        &mut line.book,
    );
    if is_poisoned && harness.has_tests_left() {
        let pause = line.book.pacing.pause(now);
        ruling.pause = pause.as_secs_f64();
        ruling.must_leave = true;
        harness.take_loss();
        member.activity = Activity::Leaving {
            until: now + pause + time_to_tear_down(line.book.lane),
        };
    }
    Some(ruling)
}

/// Whether the member's death calls for a result.
pub(in crate::follow) fn is_trouble_if_dead(line: &Line<'_>, id: MemberId) -> bool {
    line.members.get(&id).is_some_and(|member| {
        let round = &line.harnesses[&member.harness].round;
        let is_dismissed = round.stage != Stage::Testing && round.leader != Some(id);
        let has_its_result = match member.activity {
            Activity::Leaving { .. } => true,
            Activity::Idle => matches!(id, MemberId::Job(_)),
            _ => false,
        };
        !is_dismissed && !has_its_result
    })
}

/// Records what a member was doing when it hung, died or was stopped.
pub(in crate::follow) fn take_trouble(
    line: &mut Line<'_>,
    id: MemberId,
    mut trouble: Trouble,
    position: Position,
    oom_kill: OomKill,
) {
    let now = line.book.outbox.now();
    let Some((member, harness)) = find(&mut line.members, &mut line.harnesses, id) else {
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
            // A dump of its device ends the process of a test that is overdue.
            if test.is_overdue {
                trouble = test.trouble.take().unwrap_or(trouble);
            }
            // pytest-timeout's thread ends the process when the test's time is up.
            if let Some(limit) = test
                .passed_limit(now)
                .filter(|_| !is_stopped && !test.is_overdue)
            {
                trouble = match (test.trouble.take(), &trouble.kind) {
                    (Some(earlier), TroubleKind::Died(_)) => earlier,
                    _ => Trouble {
                        kind: TroubleKind::Hang(limit),
                        ..trouble
                    },
                };
            }
            harness.take_trouble_in(&test.entry.unit, &trouble.kind);
            attempt.trouble = Some(trouble);
            let judgement = line.book.judge(&test.entry, &attempt);
            if judgement.outcome.is_red() {
                harness.set_up_failures.count(&position.steps);
            }
            let ruling = harness.finish(
                test.number,
                &test.entry,
                attempt,
                &judgement,
                true,
                &mut line.book,
            );
            harness
                .round
                .lost_tests
                .extend(member.worker.clone().map(|name| (name, ruling)));
        }
        Activity::InUnit(unit, _) if !harness.unimportable.contains_key(&unit) => {
            let was_importing = trouble.phase == Phase::Collection;
            member.begin_span(&unit, harness, &mut line.book);
            attempt.trouble = Some(trouble);
            let entry = Entry::of_unit(unit.clone(), member.slot);
            let ruling = record_for_unit(entry, attempt, &mut line.wanted, &mut line.book);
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
            line.book.record_for_session(Attempt {
                trouble: Some(trouble),
                ..attempt
            });
        }
    }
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
