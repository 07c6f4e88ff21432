//! Puts off what has run out of memory beside others, until it can have its device to itself.
//!
//! Such an attempt gives no result. With a fixed number of jobs, a test is the exception: the user
//! has chosen its neighbours, so its `oom` is recorded, and `Worker` plans a retry.

use shardwatch_reports::Outcome;
use shardwatch_reports::record::{NoteKind, Record, test_id};
use shardwatch_runners::Subject;

use crate::protocol::SlotId;
use crate::schedule::queue::{BatchId, Neighbours};
use crate::schedule::results::Judged;
use crate::schedule::run_state::RunState;
use crate::schedule::settings::RunPurpose;
use crate::verdict;

pub(super) fn is_crowded_out(judged: &Judged, slot: SlotId, run: &RunState<'_>) -> bool {
    let is_ours_to_mend = match run.placement.memory.is_packing() {
        true => true,
        false => !judged.subject.is_test() && run.settings.purpose == RunPurpose::Verdict,
    };
    is_ours_to_mend
        && judged.judgement.happened == Outcome::Oom
        && run.had_neighbours(slot, &judged.batch)
        && !judged.attempt.has_broken_a_limit()
        && !verdict::has_failed_an_assertion(&judged.attempt, &run.lane.rules)
}

/// The rest of the batch goes with it. So do the `earlier` tests of its unit and process, which may
/// have left it state or a leak: they are returned, and are to run first. If another slot is on the
/// batch, that one takes it over.
pub(super) fn put_off(
    judged: &Judged,
    earlier: &[Subject],
    run: &mut RunState<'_>,
) -> Vec<Subject> {
    let BatchId {
        index,
        unit,
        options,
    } = &judged.batch;
    let mut preludes = Vec::new();
    if run.queue.unit(*index).leases == 1 {
        let alone = Neighbours::NoneOnItsDevices(1);
        run.queue.tolerate_only(*index, alone);
        preludes.extend_from_slice(earlier);
        run.queue.batch_mut(*index).preludes = earlier.iter().cloned().collect();
    }
    let name = judged.subject.name().map(ToString::to_string);
    let id = test_id(unit, name.as_deref());
    let reason = "ran out of memory beside others";
    let text = format!("{id} {reason}, and so runs again with its device to itself");
    run.outbox.note(NoteKind::Memory, text);
    // In an exit check, the test has a result already.
    if judged.subject.is_test() && !options.is_exit_check() {
        let withdrawn = Record::Withdrawn {
            unit: unit.to_string(),
            name,
            sample: options.sample,
            reason: format!("it {reason}"),
        };
        run.record_step(*index, withdrawn);
    }
    preludes
}
