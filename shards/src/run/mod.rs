//! Runs one shard of a lane from start to finish, and leaves its reports.

mod choice;
mod identity;
mod line;
mod listing;
mod options;
mod own_shards;
mod preview;
mod rerun;

use std::cell::RefCell;
use std::path::Path;

use anyhow::{Context, Error, Result};
use camino::{Utf8Path, Utf8PathBuf};
use shardwatch_reports::opening::Opening;
use shardwatch_reports::other_shards::OtherShards;
use shardwatch_reports::record::{Note, NoteKind, Record, Start, session_unit};
use shardwatch_reports::recorder::Recorder;
use shardwatch_reports::timings::{self, Timings};
use shardwatch_reports::{Dumps, Run, text};
use shardwatch_runners::UnitId;
use shardwatch_watchdog::{Host, Interrupted, Stop};

use self::choice::Choice;
pub use self::options::Options;
pub use self::preview::{Preview, preview};
use self::rerun::EarlierRun;
use crate::lane::config::Lane;
use crate::lane::discovery;
use crate::supervise::{LaneRun, Update, get_ready, run_and_diagnose};

/// How a run has ended.
pub enum Ended {
    /// `error` is trouble of ours or the user's that ended the run early or spoiled its reports.
    Ran {
        run: Box<Run>,
        error: Option<Error>,
    },
    NothingToRerun,
}

/// A file that is not there is that of a first run, or of a cache that has expired.
fn load_timings(
    host: &Host,
    lane: &Lane,
    path: Option<&Path>,
    notes: &mut Vec<Note>,
) -> Result<Timings> {
    let Some(path) = path else {
        return Ok(Timings::default());
    };
    let owned = path.to_owned();
    let load = move || timings::load_if_there(&owned);
    let loaded = host.interruptible("reading --timings", lane.deadline(host), load)?;
    if loaded.is_none() {
        let text = format!(
            "there are no timings at {}, as in a first run, so units are dealt out in turn",
            path.display()
        );
        notes.push(Note::new(NoteKind::Timings, text));
    }
    Ok(loaded.unwrap_or_default())
}

/// Moves any earlier run in the report folder aside. This comes before everything that can take
/// long.
pub fn open(host: &Host, lane: &str, options: &Options) -> Result<Opening> {
    Opening::begin(
        &options.out,
        Start::now(lane, options.shard.number, options.shard.count),
        host.secrets.clone(),
    )
}

/// Ends a run that `error` kept from being planned, with reports that say so. Returns the error.
pub fn abandon(opening: Opening, error: Error) -> Error {
    if error.is::<Interrupted>() || opening.earlier_run().is_some() {
        // If these cannot be written, those from `open` still say that nothing ran.
        let _ = opening.stop(reason_for(&error));
    }
    error
}

/// As `abandon`, for bad input, which leaves the report folder as it was. One shard of several
/// is the exception, since `merge` would take its earlier run for this one.
pub fn refuse(opening: Opening, options: &Options, error: Error) -> Error {
    if error.is::<Interrupted>() || options.shard.count > 1 {
        return abandon(opening, error);
    }
    match opening.undo() {
        Ok(()) => error,
        Err(failure) => error.context(failure),
    }
}

fn reason_for(error: &Error) -> String {
    text::shorten(&format!("{error:#}"), 500).into_owned()
}

/// Runs the shard. `show` sees everything that is recorded.
pub fn run(
    host: &Host,
    lane: &Lane,
    options: &Options,
    mut opening: Opening,
    show: &mut dyn FnMut(&Update<'_>),
) -> Result<Ended> {
    if let Err(error) = host.check() {
        return Err(abandon(opening, error));
    }
    match choose(host, lane, options, &mut opening) {
        Ok(Some((choice, units))) => run_choice(host, lane, options, opening, choice, &units, show),
        Ok(None) => opening.undo().map(|()| Ended::NothingToRerun),
        Err(error) => Err(refuse(opening, options, error)),
    }
}

/// What this shard is to run, and the whole lane's units. `None` if `--rerun` finds nothing to do.
fn choose(
    host: &Host,
    lane: &Lane,
    options: &Options,
    opening: &mut Opening,
) -> Result<Option<(Choice, Vec<UnitId>)>> {
    let mut notes = Vec::new();
    let timings = load_timings(host, lane, options.timings.as_deref(), &mut notes)?;
    let (units, discovery_notes) = discovery::units(host, lane)?;
    notes.extend(discovery_notes);
    own_shards::check(lane, options)?;
    let mut earlier = None;
    if let Some(folder) = &options.rerun {
        earlier = EarlierRun::find(host, lane, options, opening, folder)?;
        if earlier.is_none() {
            let folder = folder.display();
            let text = format!("{folder} holds no run to go on from, so every test runs");
            notes.push(Note::new(NoteKind::Selection, text));
        }
    }
    let earlier = earlier.as_ref();
    let choice = match lane.is_followed_line() {
        true => line::choose(host, lane, options, timings, earlier)?,
        false => Choice::make(host, lane, options, opening, &units, timings, earlier)?,
    };
    let Some(mut choice) = choice else {
        return Ok(None);
    };
    if earlier.is_some() && !choice.start.goes_on_from_a_run() {
        let text = "this rerun has another shard, selection or plan than that run, so merge takes it by itself";
        notes.push(Note::new(NoteKind::Selection, text));
    }
    choice.notes.splice(..0, notes);
    if let Some(earlier) = earlier.filter(|_| choice.start.goes_on_from_a_run()) {
        opening.go_on_from(&earlier.folder)?;
    }
    Ok(Some((choice, units)))
}

fn run_choice(
    host: &Host,
    lane: &Lane,
    options: &Options,
    opening: Opening,
    choice: Choice,
    lane_units: &[UnitId],
    show: &mut dyn FnMut(&Update<'_>),
) -> Result<Ended> {
    let Choice {
        picks,
        scope,
        takes_unplanned_units,
        start,
        other_shards,
        narrowing,
        notes,
    } = choice;
    let folder = opening.into_folder()?;
    if let Some(other_shards) = other_shards {
        other_shards.keep(&start, &folder)?;
    }
    let mut found_shards = vec![Vec::new(); start.shards];
    let run = LaneRun {
        host,
        lane,
        arguments: &options.arguments,
        stop: Stop::default(),
        deadline: lane.run_deadline(host),
        origin: host.began,
        scope,
        repeat: options.repeat,
        fail_fast: options.fail_fast,
        stream_output: options.stream_output,
        lane_units,
        takes_unplanned_units,
        usual: Timings::before(&start),
        session_unit: session_unit(start.shard, start.shards),
        narrowing,
        data_name: identity::data_name(&start, &options.out),
    };
    let heading = Start {
        units: start.units.clone(),
        ..Start::now(&start.lane, start.shard, start.shards)
    };
    show(&Update::Record(Record::Start(Box::new(heading))));
    let mut recorder = Recorder::start(folder, start, host.secrets.clone())?;
    // An earlier copy must not pass for that of a run which is then killed.
    let mut junit_copies = Vec::from_iter(lane.junit_copy().map(Utf8Path::to_owned));
    let copy_all = |copies: &[Utf8PathBuf]| {
        let mut copies = copies.iter();
        copies.try_for_each(|copy| copy_junit(copy, options))
    };
    copy_all(&junit_copies)?;
    let dumps = RefCell::new(Dumps::default());
    let mut observer = |update: Update<'_>| {
        show(&update);
        match update {
            Update::Record(Record::Diagnosed(diagnosis)) => {
                let logged = recorder.log(&diagnosis.unit, &diagnosis.log_entry(), true);
                recorder.record(Record::Diagnosed(diagnosis)).and(logged)
            }
            Update::Record(record) => recorder.record(record),
            Update::Finished { finished, .. } => recorder.record(Record::Finished(finished)),
            Update::Log { unit, text, red } => recorder.log(unit, text, red),
            Update::Dumps { test, files } => {
                for file in files {
                    dumps.borrow_mut().add(test, file);
                }
                Ok(())
            }
            Update::Planned(shards) => {
                for (found, more) in found_shards.iter_mut().zip(shards) {
                    found.extend(more);
                }
                Ok(())
            }
            Update::Output(_) | Update::Said(_) | Update::UnitDone(_) => Ok(()),
        }
    };
    let worked = run.block_on(async {
        for note in notes {
            observer(Update::Record(Record::Note(note)))?;
        }
        let Some(ready) = get_ready(&run, &picks, &mut observer).await? else {
            return Ok(run.stop.get());
        };
        let stopped_by = run_and_diagnose(&run, &ready, picks, None, &mut observer).await;
        if ready.runner.has_written_lines_junit() {
            junit_copies.clear();
        }
        junit_copies.extend(ready.runner.partial_junits());
        stopped_by
    });

    let kept_dumps = dumps.take().keep(&options.out);
    let mut closing: Vec<_> = kept_dumps.into_iter().map(Record::Note).collect();
    if let Some(reason) = worked.as_ref().map_or(run.stop.get(), Clone::clone) {
        closing.push(Record::Stopped {
            reason: text::shorten(&reason.text, 500).into(),
        });
    } else if let Err(error) = &worked {
        closing.push(Record::Stopped {
            reason: reason_for(error),
        });
    }
    // After a second signal, nobody has seen the workers exit.
    if worked.is_ok() || host.signal().is_none() {
        closing.push(Record::End {
            at: host.began.elapsed().as_secs_f64(),
        });
    }
    let closed = closing
        .into_iter()
        .map(|record| observer(Update::Record(record)))
        .fold(Ok(()), Result::and);
    // A followed line's split is known only now.
    let late_plan = found_shards
        .iter()
        .any(|units| !units.is_empty())
        .then(|| OtherShards {
            plan: found_shards,
            timings: Timings::default(),
        });
    let (run, written) = recorder.finish(late_plan)?;
    let written = written.and_then(|()| copy_all(&junit_copies));
    Ok(Ended::Ran {
        run: Box::new(run),
        error: worked.and(closed).and(written).err(),
    })
}

fn copy_junit(copy: &Utf8Path, options: &Options) -> Result<()> {
    let original = options.out.join("junit.xml");
    // Opening the copy would empty the original, if they are one file.
    if same_file::is_same_file(&original, copy).unwrap_or(false) {
        return Ok(());
    }
    let mut original = std::fs::File::open(original)?;
    let made = copy.parent().map_or(Ok(()), std::fs::create_dir_all);
    made.and_then(|()| std::fs::File::create(copy))
        .and_then(|mut file| std::io::copy(&mut original, &mut file))
        .with_context(|| format!("cannot write {copy}"))?;
    Ok(())
}
