//! Runs one shard of a lane from start to finish, and leaves its reports.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use anyhow::{Result, bail, ensure};
use shardwatch_gpu_probes::Health;
use shardwatch_reports::folder::Folder;
use shardwatch_reports::record::{FORMAT, Finished, Note, Record, Start};
use shardwatch_reports::recorder::Recorder;
use shardwatch_reports::results::{self, Results};
use shardwatch_reports::timings::{self, Timings};
use shardwatch_reports::{Outcome, Run, Verdict, text};

use crate::config::Lane;
use crate::host::{Reason, Stop};
use crate::plan::{self, Plan, Shard};
use crate::runners::{self, Prepared, Runner};
use crate::scheduler::{self, Observer, Setting, Update};
use crate::selection::{self, Pick};
use crate::{Host, discovery, probe};

pub struct Options {
    pub shard: Shard,
    pub timings: Option<PathBuf>,
    pub out: PathBuf,
    /// Units, folders and test ids, relative to `folder`.
    pub selection: Vec<String>,
    pub folder: PathBuf,
    pub rerun: Option<PathBuf>,
    pub repeat: usize,
    pub fail_fast: bool,
    pub stream_output: bool,
    /// For the test framework.
    pub arguments: Vec<String>,
}

pub enum Ended {
    /// `error` is trouble of ours or the user's that ended the run early or spoiled its reports.
    Ran {
        run: Box<Run>,
        error: Option<anyhow::Error>,
    },
    NothingToRerun,
}

/// Splits the lane into `count` shards.
pub fn plan(host: &Host, lane: &Lane, count: usize, timings: Option<&Path>) -> Result<Plan> {
    let timings = timings.map(timings::load).transpose()?.unwrap_or_default();
    Ok(Plan::new(&discover(host, lane)?.0, count, &timings))
}

pub(crate) fn discover(host: &Host, lane: &Lane) -> Result<(Vec<String>, Vec<Note>)> {
    let (files, notes) = discovery::candidates(lane)?;
    Ok((host.block_on(runners::units_among(host, lane, files))?, notes))
}

/// Bad input is refused before the report folder is touched. `show` sees everything that is recorded.
pub fn run(host: &Host, lane: &Lane, options: &Options, show: &mut dyn FnMut(&Update<'_>)) -> Result<Ended> {
    let (origin, time) = (Instant::now(), SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64());
    let given_timings = options.timings.as_deref().map(timings::load).transpose()?;
    let (units, mut notes) = discover(host, lane)?;
    let mut plan = Plan::new(&units, options.shard.count, given_timings.as_ref().unwrap_or(&Timings::new()));
    if given_timings.as_ref().is_some_and(|timings| !timings.is_empty()) && plan.seconds.is_none() {
        notes.push(Note::new("timings", "the --timings file names no unit of this lane, so it has no effect"));
    }
    let earlier = options.rerun.as_deref().map(results::load).transpose()?;
    let Some(mut picks) = select(lane, &units, options, earlier.as_ref())? else { return Ok(Ended::NothingToRerun) };
    // A unit stays in its shard whatever else is selected.
    let picked: HashSet<_> = picks.iter().map(|pick| pick.unit.as_str()).collect();
    plan.shards.iter_mut().for_each(|shard| shard.retain(|unit| picked.contains(unit.as_str())));
    let own: HashSet<_> = plan.shards[options.shard.number - 1].iter().collect();
    if let Some(stray) =
        picks.iter().find(|pick| !own.contains(&pick.unit) && earlier.as_ref().is_some_and(Results::is_one_shard))
    {
        bail!(
            "{} is to be run again but is not in shard {}; give the first run's --shard and --timings, or neither",
            stray.unit,
            options.shard
        );
    }
    picks.retain(|pick| own.contains(&pick.unit));
    let start = Start {
        format: FORMAT,
        lane: lane.name.clone(),
        time,
        shard: options.shard.number,
        shards: options.shard.count,
        fingerprint: plan.fingerprint(&lane.name),
        units: picks.iter().map(|pick| pick.unit.clone()).collect(),
        plan: if options.shard.count > 1 { plan.shards } else { Vec::new() },
        merged: false,
        repeat: options.repeat,
        partial: !options.selection.is_empty() || options.rerun.is_some(),
        arguments: options.arguments.clone(),
        rules: lane.rule_names(),
    };
    // With one job the order gains nothing, and one that the user chose is kept.
    if lane.jobs != Some(1) {
        let history = given_timings.or_else(|| timings::load(&options.out).ok()).unwrap_or_default();
        picks = plan::longest_first(picks, |pick| &pick.unit, &history);
    }

    let folder = Folder::claim(&options.out)?;
    show(&Update::Record(Record::Start(Start { plan: Vec::new(), ..start.clone() })));
    let mut recorder = Recorder::start(folder, start)?;
    let mut observer = |update: Update<'_>| {
        show(&update);
        match update {
            Update::Record(record) => recorder.record(record),
            Update::Finished { finished, .. } => recorder.record(Record::Finished(finished)),
            Update::Log { unit, text, red } => recorder.log(unit, text, red),
            Update::Output(_) | Update::UnitDone(_) => Ok(()),
        }
    };
    let stop = Stop::default();
    let limit =
        Reason::explained(format!("lane-timeout ({}) was reached", text::seconds(lane.lane_timeout.as_secs_f64())));
    let work = async {
        notes.into_iter().try_for_each(|note| observer(Update::Record(Record::Note(note))))?;
        let Some((runner, devices)) = get_ready(host, lane, &picks, &options.arguments, &stop, &mut observer).await?
        else {
            return Ok(());
        };
        let Options { repeat, fail_fast, stream_output, .. } = *options;
        let setting = Setting {
            host,
            lane,
            runner: &*runner,
            devices: &devices,
            stop: &stop,
            origin,
            repeat,
            fail_fast,
            stream_output,
        };
        scheduler::run(&setting, picks, None, &mut observer).await
    };
    let worked = host.block_on(host.bounded(&stop, (origin + lane.lane_timeout, limit), work));

    let reason = stop.get().map(|reason| reason.text).or(worked.as_ref().err().map(|error| format!("{error:#}")));
    let closing = reason.map(|reason| Record::Stopped { reason: text::shorten(&reason, 500).into() }).into_iter();
    // After a second signal, nobody has seen the workers exit.
    let end = (worked.is_ok() || host.signal().is_none()).then(|| Record::End { at: origin.elapsed().as_secs_f64() });
    let closed = closing.chain(end).map(|record| observer(Update::Record(record)));
    let closed = closed.fold(Ok(()), Result::and);
    let (run, written) = recorder.finish()?;
    Ok(Ended::Ran { run: Box::new(run), error: worked.and(closed).and(written).err() })
}

/// `None` if `--rerun` finds nothing red or unfinished.
fn select(lane: &Lane, units: &[String], options: &Options, earlier: Option<&Results>) -> Result<Option<Vec<Pick>>> {
    let typed = match options.selection.is_empty() {
        true => units.iter().cloned().map(Pick::whole).collect(),
        false => selection::typed(lane, units, &options.folder, &options.selection)?,
    };
    let Some((folder, earlier)) = options.rerun.as_ref().zip(earlier) else { return Ok(Some(typed)) };
    ensure!(
        earlier.lane.is_empty() || earlier.lane == lane.name,
        "{} holds results of lane {}, not {}",
        folder.display(),
        earlier.lane,
        lane.name
    );
    let mut picks = selection::unfinished(earlier);
    // A run that only skipped has proved nothing, so all of it is still to do.
    if picks.is_empty() && earlier.verdict == Some(Verdict::Incomplete) {
        return Ok(Some(typed));
    }
    let (any, wanted) = (!picks.is_empty(), typed.iter().map(|pick| &pick.unit).collect::<HashSet<_>>());
    picks.retain(|pick| wanted.contains(&pick.unit));
    ensure!(
        !picks.is_empty() || !any,
        "nothing that is red or unfinished in {} is among the units to run",
        folder.display()
    );
    Ok(any.then_some(picks))
}

/// Builds the tests and probes the devices. `None` means that no test can run, and `stop` says why.
pub(crate) async fn get_ready(
    host: &Host,
    lane: &Lane,
    picks: &[Pick],
    arguments: &[String],
    stop: &Stop,
    observer: &mut Observer<'_>,
) -> Result<Option<(Box<dyn Runner>, Vec<String>)>> {
    let Some(first) = picks.first() else { return Ok(None) };
    let began = Instant::now();
    let runner = match runners::prepare(host, lane, arguments, stop).await? {
        Prepared::Runner { runner, notes } => {
            notes.into_iter().try_for_each(|note| observer(Update::Record(Record::Note(note))))?;
            runner
        }
        Prepared::Stopped => return Ok(None),
        Prepared::BuildFailed { hung, message, output } => {
            // One result, on the unit that the first error names if there is one.
            let errors = &output[output.find("error").unwrap_or(0)..];
            let named = picks.iter().filter_map(|pick| Some((errors.find(&pick.unit)?, &pick.unit))).min();
            let (unit, seconds) = (named.map_or(&first.unit, |(_, unit)| unit), began.elapsed().as_secs_f64());
            let outcome = if hung { Outcome::Hang } else { Outcome::Error };
            let finished = Finished {
                seconds,
                detail: text::clip(errors, 32 << 10).into(),
                ..Finished::of_unit(unit, outcome, &message)
            };
            observer(Update::Log { unit, text: &output, red: true })?;
            observer(Update::Finished {
                finished,
                brief: &errors.lines().take(30).collect::<Vec<_>>().join("\n"),
                retrying: false,
            })?;
            stop.set(Reason::plain(message));
            return Ok(None);
        }
    };
    let findings = probe::examine(host, lane, stop).await;
    if stop.get().is_some() {
        return Ok(None);
    }
    let mut note = |text: String| observer(Update::Record(Record::Note(Note::new("device", text))));
    findings.iter().try_for_each(|finding| note(finding.to_string()))?;
    let devices: Vec<_> = findings
        .iter()
        .filter(|finding| finding.health == Health::Healthy)
        .filter_map(|finding| finding.id.clone())
        .collect();
    match lane.devices.as_ref().filter(|_| devices.is_empty()).map(|settings| settings.required) {
        Some(true) => {
            let findings: Vec<_> = findings.iter().map(ToString::to_string).collect();
            stop.set(Reason::plain(format!("no usable device: {}", text::some_of(&findings, 2))));
            return Ok(None);
        }
        Some(false) => note("no usable device; running without one, since the lane has required = false".into())?,
        None => {}
    }
    Ok(Some((runner, devices)))
}
