//! Works out what a followed line is to run. Its units are known only once it has listed them.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use shardwatch_reports::Name;
use shardwatch_reports::record::Start;
use shardwatch_reports::results::Results;
use shardwatch_reports::timings::{self, Timings};
use shardwatch_runners::{LineKind, Scope, UnitId};
use shardwatch_watchdog::Host;

use super::choice::{Choice, typed};
use super::options::Options;
use super::rerun::EarlierRun;
use super::{identity, rerun};
use crate::follow::{Cut, Narrowing, WHOLE_LINE};
use crate::lane::config::Lane;
use crate::lane::selection::{self, Pick, Tests};

/// `None` if `--rerun` finds nothing red or unfinished.
pub(super) fn choose(
    host: &Host,
    lane: &Lane,
    options: &Options,
    given_timings: Timings,
    earlier: Option<&EarlierRun>,
) -> Result<Option<Choice>> {
    let mut picks = selection::typed(lane, &[], &options.folder, &typed(host, lane, options))?;
    let mut settled = HashSet::new();
    let first_selection = identity::selection(host, lane, &picks, &[]);
    if let Some(EarlierRun { results, .. }) = earlier {
        if results.is_complete() && results.tests.iter().all(|test| test.outcome.allows_green()) {
            return Ok(None);
        }
        narrow_to_unfinished(results, lane, &mut picks, &mut settled);
    }
    let is_whole_line = picks.is_empty() && settled.is_empty();
    let identity = identity::of_run(host, lane, &picks, &[])?;
    let known_timings = timings::load(&options.out)
        .unwrap_or_default()
        .updated_by(&given_timings);
    let is_narrowed = |unit: &&str| {
        let is_in_part = |pick: &Pick| *pick.unit == **unit && pick.tests != Tests::All;
        !settled.is_empty() || picks.iter().any(is_in_part)
    };
    let timed_units = known_timings.units.iter().map(|(unit, _)| unit.as_str());
    let narrowed_picks = picks.iter().map(|pick| &*pick.unit);
    let shard = options.shard;
    // Shards that are given the same timings will split the same units alike.
    let timed: Vec<_> = given_timings
        .units
        .iter()
        .map(|(unit, _)| UnitId::from(unit.as_str()))
        .collect();
    let mut start = Start {
        fingerprint: lane
            .plan(&timed, shard.count, &given_timings)
            .fingerprint(&lane.name),
        partial: !options.selection.is_empty() || earlier.is_some(),
        identity: Some(identity),
        min_tests: if is_whole_line {
            lane.rules.min_tests
        } else {
            0
        },
        narrowed: timed_units
            .chain(narrowed_picks)
            .filter(is_narrowed)
            .map(Name::from)
            .collect(),
        timings: known_timings.units,
        test_timings: known_timings.tests,
        device_bytes: known_timings.device_bytes,
        ..identity::start(lane, options)
    };
    if let Some(earlier) = earlier {
        start.rerun_of = earlier.lineage_for(&start, &first_selection);
        let results = &earlier.results;
        let label = shard.to_string();
        ensure!(
            shard.count == 1
                || !results.has_only_shard(&label)
                || results.has_unplanned_shard()
                || results.is_of_shard(&label, &start.fingerprint),
            "shard {label} was split by other timings in that run; give --rerun the same --timings"
        );
    }
    let scope = match shard.count {
        2.. => Scope::Shard,
        _ if is_whole_line => Scope::Whole,
        _ if earlier.is_some() => Scope::Rerun,
        _ => Scope::Selection,
    };
    if picks.is_empty() {
        picks.push(Pick::whole(WHOLE_LINE));
    }
    let cut = (shard.count > 1).then_some(Cut {
        shard,
        timings: given_timings,
    });
    Ok(Some(Choice {
        picks,
        scope,
        takes_unplanned_units: false,
        start,
        other_shards: None,
        narrowing: Narrowing { cut, settled },
        notes: Vec::new(),
    }))
}

/// One harness has listed all its tests, so those that are left can be named. A script may have
/// stopped before a later harness, so there only those that are done with can.
fn narrow_to_unfinished(
    results: &Results,
    lane: &Lane,
    picks: &mut Vec<Pick>,
    settled: &mut HashSet<String>,
) {
    if rerun::needs_whole_run(lane, results) || rerun::was_cut_short(results) {
        return;
    }
    let unfinished = selection::unfinished(results, false);
    if unfinished.is_empty() {
        return;
    }
    if lane.line_kind() != LineKind::Script && picks.is_empty() {
        *picks = unfinished;
    } else {
        let green = results
            .tests
            .iter()
            .filter(|test| test.outcome.allows_green());
        settled.extend(green.map(|test| test.id.to_string()));
    }
}
