//! Works out what this shard is to run, and the journal's first record, which says so.

use std::collections::HashSet;

use anyhow::Result;
use shardwatch_reports::opening::Opening;
use shardwatch_reports::other_shards::OtherShards;
use shardwatch_reports::record::{Note, NoteKind, Start};
use shardwatch_reports::timings::{self, Timings};
use shardwatch_reports::{Name, journal};
use shardwatch_runners::{Scope, UnitId};
use shardwatch_watchdog::Host;

use super::identity;
use super::options::Options;
use super::rerun::{EarlierRun, Rerun};
use crate::follow::Narrowing;
use crate::lane::config::Lane;
use crate::lane::selection::{self, Pick, Tests};
use crate::plan;

pub(super) struct Choice {
    /// This shard's units, in the order in which they are to start.
    pub picks: Vec<Pick>,
    pub scope: Scope,
    /// Units that turn up only in a worker belong to the first shard of a whole lane.
    pub takes_unplanned_units: bool,
    pub start: Start,
    /// Absent if there is one shard.
    pub other_shards: Option<OtherShards>,
    pub narrowing: Narrowing,
    pub notes: Vec<Note>,
}

impl Choice {
    /// `units` are those of the whole lane. `None` if `--rerun` finds nothing red or unfinished.
    pub(super) fn make(
        host: &Host,
        lane: &Lane,
        options: &Options,
        opening: &Opening,
        units: &[UnitId],
        given_timings: Timings,
        earlier: Option<&EarlierRun>,
    ) -> Result<Option<Self>> {
        let mut notes = Vec::new();
        let mut plan = lane.plan(units, options.shard.count, &given_timings);
        if !given_timings.units.is_empty() && plan.seconds.is_none() {
            notes.push(Note::new(
                NoteKind::Timings,
                "the --timings file names no unit of this lane, so it has no effect",
            ));
        }
        let own_units = plan.shards[options.shard.number - 1].clone();
        let is_own: HashSet<_> = own_units.iter().map(Name::as_str).collect();

        let mut picks = match options.selection.is_empty() {
            true => units.iter().cloned().map(Pick::whole).collect(),
            false => selection::typed(lane, units, &options.folder, &typed(host, lane, options))?,
        };
        let is_everything = |picks: &[Pick]| {
            picks.len() == units.len() && picks.iter().all(|pick| pick.tests == Tests::All)
        };
        let asked_for = if is_everything(&picks) {
            &[]
        } else {
            &picks[..]
        };
        let first_selection = identity::selection(host, lane, asked_for, &options.arguments);
        let asked_units: HashSet<_> = asked_for.iter().map(|pick| pick.unit.clone()).collect();
        let reruns_own_part = earlier.is_some_and(|earlier| earlier.results.is_one_shard());
        if let Some((earlier, folder)) = earlier.zip(options.rerun.as_ref()) {
            let rerun = Rerun {
                lane,
                options,
                folder,
                results: &earlier.results,
                plan: &plan,
            };
            let Some(unfinished) = rerun.narrow(picks, units, &is_own, &mut notes)? else {
                return Ok(None);
            };
            picks = unfinished;
        }
        let is_whole_lane = is_everything(&picks);
        if lane.rules.min_tests > 0 && !is_whole_lane {
            notes.push(Note::new(
                NoteKind::Selection,
                "min-tests is for the whole lane, and only a part of it was asked for",
            ));
        }
        if !lane.suite.has_workers && lane.workers.jobs.is_some_and(|jobs| jobs > 1) {
            notes.push(Note::new(
                NoteKind::Option,
                "the lane has xdist = false, and so one job",
            ));
        }
        let selected = if is_whole_lane { &[] } else { &picks[..] };
        let identity = identity::of_run(host, lane, selected, &options.arguments)?;

        // A unit stays in its shard whatever else is selected.
        // One shard's rerun tells nothing of what the other shards have to run.
        let label = options.shard.to_string();
        let is_same_shard = earlier.is_some_and(|earlier| earlier.results.has_only_shard(&label));
        let picked: HashSet<_> = match is_same_shard {
            true => asked_units.iter().map(|unit| &**unit).collect(),
            false => selected.iter().map(|pick| &*pick.unit).collect(),
        };
        if !picked.is_empty() {
            for shard in &mut plan.shards {
                shard.retain(|unit| picked.contains(unit.as_str()));
            }
        }
        let is_stray = |pick: &Pick| pick.is_named && !units.contains(&pick.unit);
        picks.retain(|pick| {
            is_own.contains(&*pick.unit) || (options.shard.number == 1 && is_stray(pick))
        });

        for pick in &mut picks {
            // What this very shard left unfinished is run here, even if the unit's list has changed.
            if !(reruns_own_part && matches!(pick.tests, Tests::Exactly(_))) {
                pick.part = plan.part(&pick.unit, options.shard.number).map(Box::new);
            }
        }

        let last_timings = timings::load(&options.out).unwrap_or_default();
        let known_timings = last_timings.updated_by(&given_timings);
        let own_timings = known_timings.of_units(own_units.iter());
        let has_new_filter = has_new_filter(lane, options, opening);
        let narrowed = picks
            .iter()
            .filter(|pick| has_new_filter || pick.tests != Tests::All);
        let mut start = Start {
            fingerprint: plan.fingerprint(&lane.name),
            units: picks.iter().map(|pick| Name::from(&pick.unit)).collect(),
            units_hold_tests: lane.framework.has_divisible_units(),
            partial: !options.selection.is_empty() || earlier.is_some(),
            arguments: host.secrets.mark_words(&options.arguments),
            identity: Some(identity),
            min_tests: if is_whole_lane {
                lane.rules.min_tests
            } else {
                0
            },
            timings: own_timings.units,
            test_timings: own_timings.tests,
            device_bytes: own_timings.device_bytes,
            narrowed: narrowed.map(|pick| Name::from(&pick.unit)).collect(),
            ..identity::start(lane, options)
        };
        if let Some(earlier) = earlier {
            start.rerun_of = earlier.lineage_for(&start, &first_selection);
        }
        opening.check_logs(&start.units)?;
        let other_units = units.iter().filter(|unit| !is_own.contains(&***unit));
        let other_shards = (options.shard.count > 1).then(|| OtherShards {
            plan: plan.shards,
            timings: known_timings.of_units(other_units),
        });
        // With one job the order gains nothing, and one that the user chose is kept.
        if !lane.has_one_job() {
            plan::put_longest_first(&mut picks, |pick| &pick.unit, &known_timings.units);
        }
        let scope = match options.shard.count {
            2.. => Scope::Shard,
            _ if is_whole_lane => Scope::Whole,
            _ if earlier.is_some() => Scope::Rerun,
            _ => Scope::Selection,
        };
        Ok(Some(Self {
            picks,
            scope,
            takes_unplanned_units: is_whole_lane && options.shard.number == 1,
            start,
            other_shards,
            narrowing: Narrowing::default(),
            notes,
        }))
    }
}

/// The typed units and tests, with the marks for secrets that a warm worker's listing has.
pub(super) fn typed(host: &Host, lane: &Lane, options: &Options) -> Vec<String> {
    if !lane.framework.has_warm_workers() {
        return options.selection.clone();
    }
    let mark = |word: &String| host.secrets.mark_parameters(word);
    options.selection.iter().map(mark).collect()
}

/// Whether the command line has a filter such as `-k` that the previous run in the folder did not
/// have. A filter that is there run after run is part of the lane, and what it takes is the lane's
/// timing.
fn has_new_filter(lane: &Lane, options: &Options, opening: &Opening) -> bool {
    let Some(Ok(reader)) = opening.earlier_run().map(journal::Reader::open) else {
        return false;
    };
    let filters_in = |arguments| lane.framework.selecting_arguments(&lane.suite, arguments);
    let earlier_arguments = reader.split().0.arguments;
    let earlier_filters = filters_in(&earlier_arguments);
    filters_in(&options.arguments)
        .iter()
        .any(|filter| !earlier_filters.contains(filter))
}
