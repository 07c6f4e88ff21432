//! What a followed line's exit means, given all that came before it.

use anyhow::anyhow;
use shardwatch_reports::record::{NoteKind, Phase};
use shardwatch_reports::{Outcome, text};
use shardwatch_runners::{HarnessId, LineKind, RoundEnd, Scope, Status};

use super::{jobs, steering};
use crate::follow::state::book::Entry;
use crate::follow::state::line::Line;
use crate::follow::state::wanted::Missing;
use crate::lane::config;
use crate::lane::selection::Tests;
use crate::protocol::Effect;
use crate::verdict::{Attempt, Trouble};

/// What pytest and unittest exit with if they find no test.
const NO_TESTS: i32 = 5;
/// Neither a Python harness's own, nor a shell's for a signal.
const FOREIGN_STATUSES: std::ops::Range<i32> = 7..128;
const QUOTED_LINES: usize = 8;

/// Whether some harness has had something to tell. Otherwise the line is one test.
pub(in crate::follow) fn was_seen(line: &Line<'_>) -> bool {
    let has_tests = line
        .harnesses
        .values()
        .any(|harness| harness.has_plan() || !harness.unit_rulings.is_empty());
    has_tests || line.has_empty_harness || line.book.has_results()
}

/// Takes in how the line has ended, as the `attempt` that it would be if it were one test.
/// Says whether it is to be started again.
pub(in crate::follow) fn take(line: &mut Line<'_>, attempt: Attempt, blames_tests: bool) -> bool {
    for member in Vec::from_iter(line.members.keys().copied()) {
        jobs::give_up(line, member);
        line.remove(member);
    }
    let has_failed = attempt.report.status != Status::Passed;
    // A harness that has failed for a red test passes its status on. A hang is news in any case.
    let is_news = attempt.trouble.is_some() && attempt.termination().is_none();
    let end = match has_failed {
        false => RoundEnd::Success,
        true if blames_tests => RoundEnd::FailedTests,
        true => RoundEnd::Other,
    };
    let whole_line = HarnessId::steered();
    if !is_news && steering::end_round(line, &whole_line, end) {
        return true;
    }
    if let Some(complaint) = complaint(line, has_failed, &attempt.output) {
        line.book.outbox.stop(text::single_spaced(&complaint));
        line.book.outbox.push(Effect::Error(anyhow!(complaint)));
        return false;
    }
    if line.retries_used > 0 || !was_seen(line) {
        return take_single_test(line, attempt);
    }
    let is_stopping = line.book.outbox.is_stopping();
    if !is_stopping {
        for harness in line.harnesses.values_mut() {
            harness.give_up(&mut line.book);
        }
        record_missing(line, has_failed);
    }
    if let Some(digest) = line.wanted.digest().filter(|_| !is_stopping) {
        line.book.outbox.record(digest);
    }
    // A harness quotes its failures, and those have been judged.
    let mut harnesses = line.harnesses.values();
    let has_quoted_failure =
        line.has_quoted_failure || harnesses.any(|harness| harness.round.has_seen_failure);
    if !line.book.has_red() && !has_quoted_failure {
        line.book.judge_output_outside(&attempt.output);
    }
    let status = attempt
        .report
        .problems
        .first()
        .and_then(|problem| problem.exit_code);
    let is_only_empty =
        status == Some(NO_TESTS) && line.has_empty_harness && !line.book.has_results();
    // No red test gives such a status, but a leak check does.
    let is_foreign = matches!(line.book.lane.line_kind(), LineKind::Harness { .. })
        && status.is_some_and(|status| FOREIGN_STATUSES.contains(&status));
    let is_explained = is_only_empty
        || (line.book.has_red() && !is_foreign)
        || steering::explains(line, &whole_line, end);
    if is_news || (has_failed && !is_explained) {
        line.book.record_for_session(at_exit(attempt));
    }
    false
}

/// What is wrong with the line or with our options, if anything. `last_output` is what the line has
/// printed since any harness closed.
fn complaint(line: &Line<'_>, has_failed: bool, last_output: &str) -> Option<String> {
    let book = &line.book;
    if let Some(output) = line
        .mistake
        .as_ref()
        .filter(|_| has_failed && !book.has_red())
    {
        let said = text::last_lines(&format!("{output}{last_output}"), QUOTED_LINES).join("\n");
        return Some(format!(
            "the harness rejects its arguments or settings:\n{said}"
        ));
    }
    if was_seen(line) || book.outbox.is_stopping() {
        return None;
    }
    if let Some(option) = line.idle_option.as_ref().filter(|_| !has_failed) {
        return Some(format!(
            "with {option} the line runs no test; run it without shardwatch"
        ));
    }
    (line.wanted.needs_a_harness() && book.settings.scope != Scope::Trial).then(|| {
        "no test could be seen in the line, so it is one test, which cannot be narrowed or sharded; \
         leave out --shard and any names, and give each job's run its own --out"
            .into()
    })
}

fn take_single_test(line: &mut Line<'_>, mut attempt: Attempt) -> bool {
    let book = &mut line.book;
    let entry = Entry::of_unit(book.settings.line_unit, 0);
    attempt.seconds = book.outbox.journal_time();
    let judgement = book.judge(&entry, &attempt);
    let retrying = judgement.outcome.is_red()
        && line.retries_used < book.rules_for(&entry).retries
        && !book.outbox.is_winding_up();
    book.record_matched_rules(&entry);
    book.record(&entry, attempt, &judgement, retrying);
    if judgement.outcome != Outcome::NotRun {
        let text = "no test could be seen in the line, so it is one test";
        book.outbox.note(NoteKind::Option, text.into());
    }
    line.retries_used += usize::from(retrying);
    retrying
}

fn at_exit(mut attempt: Attempt) -> Attempt {
    for problem in &mut attempt.report.problems {
        problem.phase = Phase::Exit;
    }
    attempt.trouble = attempt.trouble.map(|trouble| Trouble {
        phase: Phase::Exit,
        in_test: false,
        ..trouble
    });
    attempt
}

/// What was asked for and has not turned up did not run.
fn record_missing(line: &mut Line<'_>, has_failed: bool) {
    let book = &mut line.book;
    if book.settings.scope == Scope::Trial || !line.wanted.is_first_shard() {
        return;
    }
    for Missing { pick, listed } in line.wanted.missing() {
        let entry = Entry::of_unit(pick.unit.clone(), 0);
        let Some(listed) = listed else {
            if book.lane.line.is_some() {
                let reason = match has_failed && book.lane.line_kind() == LineKind::Script {
                    true => "it was named, but the script has failed without collecting it",
                    false => "it was named, but the test line does not collect it",
                };
                let reason = reason.into();
                book.record_status(&entry, Status::NotRun, reason);
            } else {
                book.collect(&pick.unit, Vec::new(), None);
            }
            continue;
        };
        for name in pick.tests.missing(listed) {
            if matches!(pick.tests, Tests::Typed(_)) && !listed.is_empty() {
                let hint = config::hint(&name, listed);
                let error = anyhow!(
                    "{} has no test `{name}`{}",
                    pick.unit,
                    text::shorten(&hint, 400)
                );
                book.outbox.push(Effect::Error(error));
            }
            book.collect(&pick.unit, Vec::new(), None);
            let entry = Entry {
                name: Some(name),
                ..entry.clone()
            };
            book.record_status(&entry, Status::NotRun, "the unit has no such test".into());
        }
    }
}
