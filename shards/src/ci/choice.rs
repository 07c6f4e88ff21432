//! Works out what this shard is to run, and the journal's first record, which says so.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use shardwatch_reports::journal;
use shardwatch_reports::opening::Opening;
use shardwatch_reports::record::{Note, NoteKind, Start, is_session};
use shardwatch_reports::results::{self, Results};
use shardwatch_reports::timings::{self, Timings};
use shardwatch_runners::{Scope, UnitId};
use shardwatch_watchdog::Host;

use super::identity;
use super::options::Options;
use crate::config::Lane;
use crate::plan::{self, Plan};
use crate::selection::{self, Pick, Tests};

pub(super) struct Choice {
    /// This shard's units, in the order in which they are to start.
    pub picks: Vec<Pick>,
    pub scope: Scope,
    /// Units that turn up only in a worker belong to the first shard of a whole lane.
    pub takes_strays: bool,
    pub start: Start,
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
        given_timings: Option<Timings>,
    ) -> Result<Option<Self>> {
        let mut notes = Vec::new();
        let mut plan = Plan::new(
            units,
            options.shard.count,
            given_timings.as_ref().unwrap_or(&Timings::new()),
        );
        if given_timings
            .as_ref()
            .is_some_and(|timings| !timings.is_empty())
            && plan.seconds.is_none()
        {
            notes.push(Note::new(
                NoteKind::Timings,
                "the --timings file names no unit of this lane, so it has no effect",
            ));
        }
        let own_units = plan.shards[options.shard.number - 1].clone();
        let is_own: HashSet<_> = own_units.iter().map(String::as_str).collect();

        let mut picks = match options.selection.is_empty() {
            true => units.iter().cloned().map(Pick::whole).collect(),
            false => selection::typed(lane, units, &options.folder, &options.selection)?,
        };
        if let Some(folder) = &options.rerun {
            let path = opening.follow(folder);
            let results =
                host.interruptible("reading --rerun", lane.deadline(host), move || {
                    results::load(&path)
                })?;
            let rerun = Rerun {
                lane,
                options,
                folder,
                results,
            };
            let Some(unfinished) = rerun.narrow(picks, units, &is_own, &mut notes)? else {
                return Ok(None);
            };
            picks = unfinished;
        }
        let is_whole_lane =
            picks.len() == units.len() && picks.iter().all(|pick| pick.tests == Tests::All);
        if lane.rules.min_tests > 0 && !is_whole_lane {
            notes.push(Note::new(
                NoteKind::Selection,
                "min-tests is for the whole lane, and only a part of it was asked for",
            ));
        }
        if !lane.suite.xdist && lane.workers.jobs.is_some_and(|jobs| jobs > 1) {
            notes.push(Note::new(
                NoteKind::Option,
                "the lane has xdist = false, and so one job",
            ));
        }
        let identity = identity::of_run(
            host,
            lane,
            if is_whole_lane { &[] } else { &picks },
            &options.arguments,
        )?;

        // A unit stays in its shard whatever else is selected.
        let picked: HashSet<_> = picks.iter().map(|pick| &*pick.unit).collect();
        for shard in &mut plan.shards {
            shard.retain(|unit| picked.contains(unit.as_str()));
        }
        let is_stray = |pick: &Pick| pick.is_named && !units.contains(&pick.unit);
        picks.retain(|pick| {
            is_own.contains(&*pick.unit) || (options.shard.number == 1 && is_stray(pick))
        });

        let mut known_timings = timings::load(&options.out).unwrap_or_default();
        known_timings.extend(given_timings.unwrap_or_default());
        let has_new_filter = has_new_filter(lane, options, opening);
        let narrowed = picks
            .iter()
            .filter(|pick| has_new_filter || pick.tests != Tests::All);
        let start = Start {
            fingerprint: plan.fingerprint(&lane.name),
            units: picks.iter().map(|pick| pick.unit.to_string()).collect(),
            plan: if options.shard.count > 1 {
                plan.shards
            } else {
                Vec::new()
            },
            repeat: options.repeat,
            partial: !options.selection.is_empty() || options.rerun.is_some(),
            arguments: options.arguments.clone(),
            line: lane.line.clone(),
            rules: lane.rules.names(),
            identity: Some(identity),
            min_tests: if is_whole_lane {
                lane.rules.min_tests
            } else {
                0
            },
            timings: timings::of_units(&known_timings, &own_units),
            other_timings: timings::of_units(
                &known_timings,
                units.iter().filter(|unit| !is_own.contains(&***unit)),
            ),
            narrowed: narrowed.map(|pick| pick.unit.to_string()).collect(),
            ..Start::now(&lane.name, options.shard.number, options.shard.count)
        };
        // With one job the order gains nothing, and one that the user chose is kept.
        if !lane.has_one_job() {
            picks = plan::longest_first(picks, |pick| &pick.unit, &known_timings);
        }
        let scope = match options.shard.count {
            2.. => Scope::Shard,
            _ if is_whole_lane => Scope::Whole,
            _ => Scope::Selection,
        };
        Ok(Some(Self {
            picks,
            scope,
            takes_strays: is_whole_lane && options.shard.number == 1,
            start,
            notes,
        }))
    }
}

/// Whether the command line has a filter such as `-k` that the previous run in the folder did not
/// have. A filter that is there run after run is part of the lane, and what it takes is the lane's
/// timing.
fn has_new_filter(lane: &Lane, options: &Options, opening: &Opening) -> bool {
    let Some(Ok(reader)) = opening.earlier_run().map(journal::Reader::open) else {
        return false;
    };
    let filters = lane
        .framework
        .selecting_arguments(&lane.suite, &options.arguments);
    let earlier_filters = lane
        .framework
        .selecting_arguments(&lane.suite, &reader.split().0.arguments);
    filters
        .iter()
        .any(|filter| !earlier_filters.contains(filter))
}

/// The earlier run that `--rerun` names.
struct Rerun<'a> {
    lane: &'a Lane,
    options: &'a Options,
    folder: &'a Path,
    results: Results,
}

impl Rerun<'_> {
    /// What is still to do of `wanted`. `None` if the earlier run was green.
    fn narrow(
        &self,
        wanted: Vec<Pick>,
        units: &[UnitId],
        is_own: &HashSet<&str>,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Vec<Pick>>> {
        let results = &self.results;
        let folder = self.folder.display();
        ensure!(
            results.lane.is_empty() || results.lane == self.lane.name,
            "{folder} holds results of lane {}, not {}",
            results.lane,
            self.lane.name
        );
        // What went wrong with the run as a whole can be mended only by a whole run.
        if results
            .tests
            .iter()
            .any(|test| is_session(&test.unit) && test.outcome.is_red())
        {
            return Ok(Some(wanted));
        }
        // So can what went wrong in a unit that only a worker found.
        let known: HashSet<&str> = units.iter().map(|unit| &**unit).collect();
        let is_red_stray = |test: &results::TestResult<'_>| {
            !test.outcome.allows_green() && !known.contains(&*test.unit)
        };
        if self.lane.line.is_some()
            && self.lane.framework.has_warm_workers()
            && results.tests.iter().any(is_red_stray)
        {
            return Ok(Some(wanted));
        }
        // If a shard was killed after its last test, nobody saw how its workers would have exited.
        let was_cut_short = results
            .tests
            .iter()
            .any(|test| test.stands_for_a_shard() || is_session(&test.unit));
        let mut picks = selection::unfinished(results, was_cut_short);
        if picks.is_empty() {
            // A run that only skipped, or had not found its tests, has proved nothing. All of it is
            // still to do.
            return Ok((!results.is_complete()).then_some(wanted));
        }
        if self.options.selection.is_empty() {
            self.account_for_former_units(&picks, units, notes)?;
        }
        let wanted: HashMap<_, _> = wanted
            .iter()
            .map(|pick| (&pick.unit, &pick.tests))
            .collect();
        picks.retain_mut(|pick| {
            wanted
                .get(&pick.unit)
                .is_some_and(|tests| pick.tests.narrow_to(tests))
        });
        ensure!(
            !picks.is_empty(),
            "nothing that is red or unfinished in {folder} is among the units to run"
        );
        if results.is_one_shard()
            && let Some(stray) = picks.iter().find(|pick| !is_own.contains(&*pick.unit))
        {
            bail!(
                "{} is to be run again but is not in shard {}; give the first run's --shard and --timings, or neither",
                stray.unit,
                self.options.shard
            );
        }
        Ok(Some(picks))
    }

    /// A red unit that the settings now leave out gets a note. One that has vanished is not thereby
    /// mended.
    fn account_for_former_units(
        &self,
        picks: &[Pick],
        units: &[UnitId],
        notes: &mut Vec<Note>,
    ) -> Result<()> {
        let known: HashSet<_> = units.iter().collect();
        for Pick { unit, .. } in picks.iter().filter(|pick| !known.contains(&pick.unit)) {
            let was = format!("{unit} was red or unfinished in {}", self.folder.display());
            let is_there = self.lane.suite.seeds.is_some()
                || (self.lane.has_files() && self.lane.root().join(unit.path()).exists());
            ensure!(
                is_there,
                "{was}, and is no longer there; run the whole lane, or name the units to run again"
            );
            notes.push(Note::new(
                NoteKind::Ignored,
                format!("{was}, and the lane now leaves it out"),
            ));
        }
        Ok(())
    }
}
