//! Takes in what processes say of units and their tests. A unit's first listing is its plan, which
//! later processes must match.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::anyhow;
use shardwatch_reports::record::{NoteKind, Record};
use shardwatch_reports::{Name, Outcome, text};
use shardwatch_runners::{ListingEvent, Subject, TestName, Traits, UnitId};

use crate::lane::config;
use crate::lane::selection::Tests;
use crate::plan::Part;
use crate::protocol::{Effect, SlotId};
use crate::schedule::queue::{Assignment, BatchId, UnitIndex};
use crate::schedule::run_state::RunState;

/// The process in `slot` has been asked to open the unit of `batch`.
pub(super) fn take_event(
    slot: SlotId,
    batch: &BatchId,
    event: ListingEvent,
    run: &mut RunState<'_>,
) {
    match event {
        ListingEvent::Listed {
            tests,
            module,
            traits,
        } => take_first(slot, batch, tests, module, traits, run),
        ListingEvent::UnplannedTests { tests, traits } => {
            take_unplanned_tests(slot, batch, &tests, &traits, run)
        }
        ListingEvent::Corrected {
            unit,
            tests,
            module,
            traits,
        } => {
            if let Some(index) = run.queue.find(&unit) {
                let listed: Rc<[TestName]> = tests.into();
                let corrected = BatchId {
                    index,
                    unit,
                    options: batch.options,
                };
                doubt_removals(slot, &corrected, &listed, run);
                run.queue.correct_listing(index, listed.clone(), traits);
                record_listing(index, &listed, module, run);
                run.outbox.wake_slots();
            }
        }
        ListingEvent::UnplannedUnits(units) => take_unplanned_units(units, run),
        ListingEvent::Deselected(digest) => run.outbox.record(Record::Deselected { digest }),
    }
}

/// The process that has corrected a unit's listing may have lacked tests for want of a device.
fn doubt_removals(slot: SlotId, batch: &BatchId, listed: &[TestName], run: &mut RunState<'_>) {
    if listed.is_empty() {
        return run.add_skip(slot, batch, Subject::Outside, Outcome::Skip);
    }
    let unit = run.queue.unit(batch.index);
    let kept: HashSet<_> = listed.iter().collect();
    let earlier = unit
        .contents
        .listed
        .iter()
        .flat_map(|earlier| earlier.iter());
    let removed = earlier.filter(|name| !kept.contains(name) && unit.runs(name));
    for name in Vec::from_iter(removed.cloned()) {
        run.add_skip(slot, batch, Subject::Test(name), Outcome::Skip);
    }
}

/// Adds units that only a worker has found, unless another run has to.
pub(super) fn take_unplanned_units(units: Vec<UnitId>, run: &mut RunState<'_>) {
    for unit in units {
        if run.settings.takes_unplanned_units && run.queue.find(&unit).is_none() {
            run.queue.add(Assignment::whole(unit));
            run.queue.line_up();
            run.outbox.wake_slots();
        }
    }
}

pub(super) fn take_first(
    slot: SlotId,
    batch: &BatchId,
    listed: Vec<TestName>,
    module: Option<String>,
    traits: Traits,
    run: &mut RunState<'_>,
) {
    let listed: Rc<[TestName]> = listed.into();
    run.queue.take_listing(batch.index, listed.clone(), traits);
    record_division(batch, &listed, run);
    record_listing(batch.index, &listed, module, run);
    record_missing_tests(slot, batch, &listed, run);
    // A file may define its tests only if it finds a device.
    if listed.is_empty() {
        run.add_skip(slot, batch, Subject::Outside, Outcome::Skip);
    }
}

fn record_listing(
    index: UnitIndex,
    listed: &[TestName],
    module: Option<String>,
    run: &mut RunState<'_>,
) {
    let unit = run.queue.unit(index);
    let id = unit.id.to_string();
    let planned: Vec<_> = listed.iter().filter(|name| unit.runs(name)).collect();
    for name in &planned {
        run.record_matched_rules(index, Some(name));
    }
    run.outbox.record(Record::Collected {
        tests: planned.into_iter().map(Name::from).collect(),
        module: module.filter(|module| !module.is_empty() && *module != id),
        unit: id,
    });
}

/// A unit is listed with its own options. An override that gives only some tests more devices or
/// other variables may make more of those tests exist, and nothing would run them.
fn take_unplanned_tests(
    slot: SlotId,
    batch: &BatchId,
    tests: &[TestName],
    traits: &Traits,
    run: &mut RunState<'_>,
) {
    let of_unit = run.rules_for(batch.index, None);
    let wanted = &run.queue.unit(batch.index).contents.wanted;
    let has_own_options = |name: &&TestName| {
        let markers = traits
            .of_tests
            .get(*name)
            .map_or(&[][..], |test| &test.markers);
        let own = run.lane.rules.for_test(&batch.unit, Some(name), markers);
        (own.devices, own.alone, &own.env) != (of_unit.devices, of_unit.alone, &of_unit.env)
    };
    let mut asked_for = tests.iter().filter(|name| wanted.includes(name));
    if let Some(name) = asked_for.find(has_own_options) {
        let reason = format!(
            "tests such as {name} exist only with what an override gives them, so they were \
             not planned; let the override's `test` name the whole file"
        );
        run.record_not_run(slot, batch, Subject::Outside, reason);
    }
}

/// If this run has only a part of the unit, tells `merge` what all the parts must add up to.
fn record_division(batch: &BatchId, listed: &[TestName], run: &mut RunState<'_>) {
    let contents = &run.queue.unit(batch.index).contents;
    if contents.part.is_none() {
        return;
    }
    let wanted = listed.iter().filter(|name| contents.wanted.includes(name));
    run.outbox
        .record(Part::record(&batch.unit, wanted, listed, &contents.traits));
    if contents.traits.is_indivisible {
        let unit = &batch.unit;
        let text =
            format!("the tests of {unit} build on each other, so its first shard runs them all");
        run.outbox.note(NoteKind::Option, text);
    }
}

/// A test that was asked for and is not listed did not run.
fn record_missing_tests(
    slot: SlotId,
    batch: &BatchId,
    listed: &[TestName],
    run: &mut RunState<'_>,
) {
    let contents = run.queue.unit(batch.index).contents.clone();
    if contents.part.as_ref().is_some_and(|part| !part.is_first()) {
        return;
    }
    for name in contents.wanted.missing(listed) {
        if matches!(contents.wanted, Tests::Typed(_)) && !listed.is_empty() {
            let hint = config::hint(&name, listed);
            let error = anyhow!(
                "{} has no test `{name}`{}",
                batch.unit,
                text::shorten(&hint, 400)
            );
            run.outbox.push(Effect::Error(error));
        }
        let reason = "the unit has no such test".into();
        run.record_not_run(slot, batch, Subject::Test(name), reason);
    }
}
