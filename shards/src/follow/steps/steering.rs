//! A steered line is one harness that has listed its tests, and can be started for any part of them.
//! Each start is a round.

use anyhow::anyhow;
use shardwatch_reports::text;
use shardwatch_runners::{HarnessId, Listing, Scope, Treatment};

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

/// What the harness is to do with each test of its plan, or `None` if it is to run none. A line that
/// is not steered has no plan.
pub(in crate::follow) fn begin_round(line: &mut Line<'_>) -> Option<Vec<Treatment>> {
    let Some(harness) = line.harnesses.get_mut(&HarnessId::steered()) else {
        return Some(Vec::new());
    };
    harness.begin_round(None, None, true);
    let treatments = harness.treatments(&mut line.book);
    (harness.has_tests_left() && !line.book.outbox.is_winding_up()).then_some(treatments)
}

/// How a line's exit has come about.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::follow) enum Exit {
    Success,
    /// Its harness has failed for its tests, and for nothing else.
    FailedTests,
    Other,
}

/// Whether the line has failed only for tests whose results we have, or because we have ended it.
pub(super) fn explains(line: &Line<'_>, exit: Exit) -> bool {
    let harness = line.harnesses.get(&HarnessId::steered());
    harness.is_some_and(|harness| {
        harness.round.has_loss || (exit == Exit::FailedTests && harness.round.has_seen_failure)
    })
}

/// Says whether the line is to be started again.
pub(super) fn end_round(line: &mut Line<'_>, exit: Exit) -> bool {
    let is_explained = explains(line, exit);
    let Some(harness) = line.harnesses.get_mut(&HarnessId::steered()) else {
        return false;
    };
    harness.end_round();
    if !(is_explained || exit == Exit::Success) || line.book.outbox.is_winding_up() {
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
