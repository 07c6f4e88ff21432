//! Narrows a run to what was red or unfinished in the one that `--rerun` names.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use shardwatch_reports::opening::Opening;
use shardwatch_reports::record::{Note, NoteKind, Start, is_session};
use shardwatch_reports::results::{self, Command, Results};
use shardwatch_reports::{journal, reruns, text};
use shardwatch_runners::{UnitId, files, spelling};
use shardwatch_watchdog::Host;

use super::identity;
use super::options::Options;
use crate::lane::config::Lane;
use crate::lane::selection::{self, Pick};
use crate::plan::Plan;

const REMEDY: &str = "give the first run's --shard and --timings, or neither";

/// The run that `--rerun` names.
pub(super) struct EarlierRun {
    pub folder: PathBuf,
    pub results: Results,
}

/// An earlier run beside the plan of this one.
pub(super) struct Rerun<'a> {
    pub lane: &'a Lane,
    pub options: &'a Options,
    pub folder: &'a Path,
    pub results: &'a Results,
    pub plan: &'a Plan,
}

impl EarlierRun {
    /// The run in `folder`, or this shard's last run below it. `None` if there is none, as in a
    /// job's first attempt.
    pub(super) fn find(
        host: &Host,
        lane: &Lane,
        options: &Options,
        opening: &Opening,
        folder: &Path,
    ) -> Result<Option<Self>> {
        let path = opening.follow(folder);
        let shard = options.shard;
        let found = host.interruptible("reading --rerun", lane.deadline(host), move || {
            let latest = match results::are_in(&path) || path.join(journal::FILE).exists() {
                true => Some(path),
                false => reruns::latest_below(&path, shard.number, shard.count),
            };
            let load = |folder: PathBuf| {
                let results = reruns::results_so_far(&folder)?;
                Ok(Self { folder, results })
            };
            latest.map(load).transpose()
        })?;
        if let Some(found) = &found {
            check_same_run(host, lane, options, &found.results, folder)?;
        }
        Ok(found)
    }

    /// What `Start::rerun_of` is for the run that `start` opens, which without `--rerun` would have
    /// had this `selection`. It is empty unless the earlier run is the same shard's.
    pub(super) fn lineage_for(&self, start: &Start, selection: &[String]) -> Vec<String> {
        let (Ok(first), Ok(last)) = (
            reruns::first_start(&self.folder),
            journal::Reader::open(&self.folder),
        ) else {
            return Vec::new();
        };
        // A followed line's fingerprint tells only of the timings by which it is split.
        let is_undivided_line = start.shards == 1 && start.units.is_empty();
        let is_same_shard = !first.merged
            && (first.shard, first.shards) == (start.shard, start.shards)
            && (first.fingerprint == start.fingerprint || is_undivided_line)
            && first.repeat == start.repeat
            && first
                .identity
                .is_some_and(|identity| identity.selection == selection);
        match is_same_shard {
            true => last.split().0.lineage(),
            false => Vec::new(),
        }
    }
}

/// Fails unless the `results` in `folder` are of this line, with these arguments, at this commit.
fn check_same_run(
    host: &Host,
    lane: &Lane,
    options: &Options,
    results: &Results,
    folder: &Path,
) -> Result<()> {
    let own = identity::of_run(host, lane, &[], &[])?;
    let folder = folder.display();
    ensure!(
        results.lane.is_empty() || results.lane == lane.name,
        "{folder} holds results of lane {}, not {}",
        results.lane,
        lane.name
    );
    let own_line = lane.line.as_ref().map(|line| &line.words[..]);
    let own_arguments = host.secrets.mark_words(&options.arguments);
    for shard in results.shards.iter().filter(|shard| !shard.unplanned) {
        if let Some((earlier, now)) = shard.commit.as_deref().zip(own.commit()) {
            ensure!(
                earlier == now,
                "{folder} holds a run of commit {earlier}, and this is {now}; \
                     run the whole lane, or name the tests to run"
            );
        }
        let Some(Command { line, arguments }) = &shard.command else {
            continue;
        };
        ensure!(
            line.as_deref() == own_line,
            "{folder} holds a run of {}; --rerun needs the same line, \
                 so give each line its own --out",
            line.as_ref().map_or("a configured lane".into(), |words| {
                format!("`{}`", text::shorten(&text::shell_words(words), 300))
            })
        );
        ensure!(
            *arguments == own_arguments,
            "{folder} holds a run with {} after `--`; --rerun needs the same",
            match &arguments[..] {
                [] => "nothing".into(),
                words => format!("`{}`", text::shorten(&text::shell_words(words), 300)),
            }
        );
    }
    Ok(())
}

/// Only a whole run can mend what went wrong with the run as a whole, or with what the files of one
/// process share, or a shard whose units are not known.
pub(super) fn needs_whole_run(lane: &Lane, results: &Results) -> bool {
    let shares_processes = lane.framework.has_warm_workers() || lane.is_followed();
    let is_beyond_its_unit = |test: &results::TestResult<'_>| {
        (is_session(&test.unit) && test.outcome.is_red())
            || (test.at_shared_end && shares_processes)
    };
    results.tests.iter().any(is_beyond_its_unit) || results.has_unplanned_shard()
}

/// If a shard was killed after its last test, nobody saw how its workers would have exited.
pub(super) fn was_cut_short(results: &Results) -> bool {
    let mut tests = results.tests.iter();
    tests.any(|test| test.stands_for_a_shard() || is_session(&test.unit))
}

impl Rerun<'_> {
    /// What is still to do of `wanted`. `None` if the earlier run was green.
    pub(super) fn narrow(
        &self,
        wanted: Vec<Pick>,
        units: &[UnitId],
        is_own: &HashSet<&str>,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Vec<Pick>>> {
        let picks = self.unfinished(wanted, units, is_own, notes)?;
        self.check_parts(picks.as_deref().unwrap_or_default())?;
        Ok(picks)
    }

    /// In another shard or plan, a part of a unit holds other tests than those that went wrong.
    fn check_parts(&self, picks: &[Pick]) -> Result<()> {
        let shard = self.options.shard;
        let fingerprint = self.plan.fingerprint(&self.lane.name);
        if !self.results.is_one_shard()
            || self.results.is_of_shard(&shard.to_string(), &fingerprint)
        {
            return Ok(());
        }
        let is_divided = |pick: &&Pick| self.plan.part(&pick.unit, shard.number).is_some();
        match picks.iter().find(is_divided) {
            Some(pick) => bail!(
                "{} is to be run again but shard {shard} has another part of it; {REMEDY}",
                pick.unit
            ),
            None => Ok(()),
        }
    }

    fn unfinished(
        &self,
        wanted: Vec<Pick>,
        units: &[UnitId],
        is_own: &HashSet<&str>,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Vec<Pick>>> {
        let results = self.results;
        let folder = self.folder.display();
        if needs_whole_run(self.lane, results) {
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
        let mut picks = selection::unfinished(results, was_cut_short(results));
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
                "{} is to be run again but is not in shard {}; {REMEDY}",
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
            let root = self.lane.root();
            let path = unit.path().as_str();
            // A file whose name has changed only in case may be found, but is another unit now.
            let has_its_file = || {
                files::on_disk(root, path).exists()
                    && spelling::as_on_disk(root, path.into()) == path
            };
            let is_there =
                self.lane.suite.seeds.is_some() || (self.lane.has_files() && has_its_file());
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
