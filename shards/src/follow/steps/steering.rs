//! A steered harness has listed its tests, and can be started for any part of them. Each start is a
//! round. It is either the whole line, or is started by a stand-in within a script.

use anyhow::anyhow;
use shardwatch_reports::text;
use shardwatch_runners::{Directive, HarnessId, Listing, MemberId, RoundEnd, Scope, Treatment};
use shardwatch_watchdog::ProcessId;

use super::jobs;
use super::rounds::STARTING_AGAIN;
use crate::follow::state::line::Line;
use crate::lane::config;
use crate::protocol::Effect;

pub(in crate::follow) fn take_plan(line: &mut Line<'_>, plan: Listing) {
    line.has_empty_harness = plan.tests.is_empty();
    let wanted = line.wanted.take_listing(&plan, &mut line.book.outbox);
    let unknown = line
        .wanted
        .missing()
        .find(|missing| missing.listed.is_none());
    if let Some(missing) = unknown.filter(|_| line.book.settings.scope == Scope::Selection) {
        let unit = &missing.pick.unit;
        let known: Vec<_> = plan.units.iter().map(|listed| &listed.unit).collect();
        let hint = config::hint(unit, &known);
        let text = format!("the line has no test `{unit}`{}", text::shorten(&hint, 400));
        line.book.outbox.stop(text.clone());
        line.book.outbox.push(Effect::Error(anyhow!(text)));
    }
    line.meet(&HarnessId::steered());
    if let Some(harness) = line.harnesses.get_mut(&HarnessId::steered()) {
        harness.take_listing(plan, &wanted, &mut line.book);
    }
}

/// For a harness behind a stand-in.
pub(in crate::follow) fn take_plan_within(
    line: &mut Line<'_>,
    stand_in: ProcessId,
    id: &HarnessId,
    plan: Listing,
    repeats_failures: bool,
) {
    // What has failed in an earlier step is this shard's already.
    let wanted = if repeats_failures && !line.harnesses.is_empty() {
        line.wanted.take_unlisted(&plan, &mut line.book.outbox)
    } else {
        line.wanted.take_listing(&plan, &mut line.book.outbox)
    };
    line.meet(id);
    let Some(harness) = line.harnesses.get_mut(id) else {
        return;
    };
    harness.take_listing(plan, &wanted, &mut line.book);
    // It is started even for no test, since the script may expect its reports.
    harness.begin_round(None, None, true);
    let work = Directive::Work(harness.treatments(&mut line.book), Default::default());
    line.tell(MemberId::Process(stand_in), work);
}

pub(in crate::follow) fn end_round_within(
    line: &mut Line<'_>,
    stand_in: ProcessId,
    id: &HarnessId,
    end: RoundEnd,
) {
    for job in Vec::from_iter(line.members_of(id).map(|(job, _)| *job)) {
        jobs::give_up(line, job);
        line.remove(job);
    }
    line.has_quoted_failure |= line.harnesses[id].round.has_seen_failure;
    let is_explained = end == RoundEnd::Success || explains(line, id, end);
    let goes_on = end_round(line, id, end);
    let directive = match goes_on.then(|| begin_round(line, id)).flatten() {
        Some(treatments) => Directive::Work(treatments, Default::default()),
        None => Directive::Dismiss {
            is_green: is_explained && line.harnesses[id].is_green(),
        },
    };
    line.tell(MemberId::Process(stand_in), directive);
}

/// What the harness is to do with each test of its plan, or `None` if it is to run none. A line that
/// is not steered has no plan.
pub(in crate::follow) fn begin_round(
    line: &mut Line<'_>,
    id: &HarnessId,
) -> Option<Vec<Treatment>> {
    let Some(harness) = line.harnesses.get_mut(id) else {
        return Some(Vec::new());
    };
    harness.begin_round(None, None, true);
    let treatments = harness.treatments(&mut line.book);
    (harness.has_tests_left() && !line.book.outbox.is_winding_up()).then_some(treatments)
}

/// Whether the harness has failed only for tests whose results we have, or because we have ended it.
pub(super) fn explains(line: &Line<'_>, id: &HarnessId, end: RoundEnd) -> bool {
    line.harnesses.get(id).is_some_and(|harness| match end {
        RoundEnd::Abandoned => false,
        RoundEnd::FailedTests => harness.round.has_loss || harness.round.has_seen_failure,
        RoundEnd::Success | RoundEnd::Other => harness.round.has_loss,
    })
}

/// Says whether the harness is to be started again.
pub(super) fn end_round(line: &mut Line<'_>, id: &HarnessId, end: RoundEnd) -> bool {
    let is_explained = explains(line, id, end);
    let Some(harness) = line.harnesses.get_mut(id) else {
        return false;
    };
    harness.end_round();
    if !(is_explained || end == RoundEnd::Success) || line.book.outbox.is_winding_up() {
        return false;
    }
    // A harness that stops at a failure is obeyed, as it would be without us.
    if !harness.round.has_loss && harness.has_ordinary_failure() {
        harness.give_up_on_unstarted("its harness stopped at a failure", &mut line.book);
    } else if !is_explained {
        harness.give_up_on_unstarted("its harness ended without running it", &mut line.book);
    }
    let goes_on = harness.round.has_progress && harness.has_tests_left();
    if goes_on {
        line.book.outbox.push(Effect::Say(STARTING_AGAIN.into()));
    }
    goes_on
}
