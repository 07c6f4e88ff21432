//! Joins shards' journals into the lane's, in which each planned unit is accounted for.

mod shards;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use self::shards::Shards;
use crate::Run;
use crate::disk::opening::Opening;
use crate::disk::other_shards::OtherShards;
use crate::disk::{journal, logs, ownership};
use crate::render::{log_names, timings};
use crate::stored::record::{NoteKind, Record, Start};
use crate::stored::versioned;
use crate::text::Secrets;

/// Merges the report folders at or below `inputs` into `out`.
pub fn merge(inputs: &[PathBuf], out: &Path) -> Result<Run> {
    let mut opening = open(out)?;
    let (run, shards) = match write_journal(inputs, out, &mut opening) {
        Ok(merged) => merged,
        Err(error) => return opening.undo().and(Err(error)),
    };
    opening.into_folder()?.write_reports(&run)?;
    copy_logs(&run, &shards, out)?;
    // What such parts did run is in the reports, which are not green.
    run.check_that_parts_agree()?;
    Ok(run)
}

fn write_journal(inputs: &[PathBuf], out: &Path, opening: &mut Opening) -> Result<(Run, Shards)> {
    let shards = Shards::find(inputs, out)?;
    let others = what_is_known_of_missing_shards(&shards, out)?;
    let mut run = Run::default();
    opening.claim()?.replace(journal::FILE, |out| {
        let mut merged = Merged { out, run: &mut run };
        for number in 1..=shards.model.shards {
            match shards.folders.get(&number) {
                Some(folder) => merged.add_shard(folder, &shards)?,
                None => merged.add_missing_shard(number, &shards, &others)?,
            }
        }
        match why_shards_prove_too_little(merged.run) {
            Some(reason) => merged.add(Record::Stopped { reason }),
            None => Ok(()),
        }
    })?;
    Ok((run, shards))
}

/// What keeps the lane from being green even if each of its shards is.
fn why_shards_prove_too_little(run: &Run) -> Option<String> {
    let mut deselecting = run.shards.iter().filter(|shard| shard.deselected.is_some());
    if let Some(first) = deselecting.next()
        && let Some(other) = deselecting.find(|other| other.deselected != first.deselected)
    {
        return Some(format!(
            "the suite's own files, options or hooks gave other tests in shard {} than in shard {}, \
             so some ran nowhere; a suite that shards itself cannot have --shard too",
            first.label(),
            other.label()
        ));
    }
    let mut notes = run.notes().into_iter();
    let gate = notes.find(|note| note.kind == NoteKind::Gate)?;
    Some(format!("a gate has not been checked: {}", gate.text))
}

fn what_is_known_of_missing_shards(shards: &Shards, out: &Path) -> Result<OtherShards> {
    if shards.folders.len() == shards.model.shards {
        return Ok(OtherShards::default());
    }
    let mut others = OtherShards::load(&shards.model, &shards.folders[&shards.model.shard])?;
    // The shard that tells of the others may share a unit with one of them.
    let own_timings = timings::Timings::before(&shards.model);
    let last_merged = timings::load(out).unwrap_or_default();
    others.timings = last_merged
        .updated_by(&others.timings)
        .updated_by(&own_timings);
    Ok(others)
}

/// An earlier merge in `out` is moved aside at once, so that it cannot pass for this one if this
/// one is cancelled or killed. Any other run there may be one of the shards.
fn open(out: &Path) -> Result<Opening> {
    let earlier = journal::Reader::open(out).map(|reader| reader.split().0);
    let lane = earlier
        .as_ref()
        .map(|start| start.lane.as_str())
        .unwrap_or_default();
    let start = Start {
        merged: true,
        ..Start::now(lane, 1, 1)
    };
    if earlier.is_ok_and(|start| start.merged) {
        Opening::begin(out, start, Secrets::default())
    } else {
        Ok(Opening::later(out, start))
    }
}

/// The merged journal, and the run that it folds to.
struct Merged<'a> {
    out: &'a mut dyn Write,
    run: &'a mut Run,
}

impl Merged<'_> {
    fn add(&mut self, record: Record) -> Result<()> {
        journal::append(self.out, &record)?;
        self.run.apply(record);
        Ok(())
    }

    /// Lines are copied as they are, so that what a later release wrote is not lost.
    fn add_shard(&mut self, folder: &Path, shards: &Shards) -> Result<()> {
        let (start, mut records) = journal::Reader::open(folder)?.split();
        let label = format!("{}/{}", start.shard, start.shards);
        let mut fields: IndexMap<String, &RawValue> = versioned::parse(records.text())?;
        for about_other_shards in ["plan", "other_timings", "other_test_timings"] {
            fields.shift_remove(about_other_shards);
        }
        fields.insert("merged".into(), RawValue::TRUE);
        journal::append(self.out, &fields)?;
        let is_first = shards.folders.keys().next() == Some(&start.shard);
        self.run.apply(Record::Start(Box::new(Start {
            merged: true,
            ..start
        })));
        if is_first {
            for note in &shards.notes {
                self.add(Record::Note(note.clone()))?;
            }
        }

        let mut is_explained = false;
        while let Some(record) = records.next().transpose()? {
            ensure!(
                !matches!(record, Record::Start(_)),
                "{} holds more than one run",
                folder.display()
            );
            is_explained |= matches!(record, Record::End { .. } | Record::Stopped { .. });
            self.out.write_all(records.text())?;
            self.out.write_all(b"\n")?;
            self.run.apply(record);
        }
        if !is_explained {
            self.add(Record::Stopped {
                reason: format!("shard {label} was killed before it finished"),
            })?;
        }
        Ok(())
    }

    fn add_missing_shard(
        &mut self,
        number: usize,
        shards: &Shards,
        others: &OtherShards,
    ) -> Result<()> {
        let model = &shards.model;
        let units = others.plan.get(number - 1).cloned().unwrap_or_default();
        let timings = others.timings.of_units(units.iter());
        self.add(Record::Start(Box::new(Start {
            time: model.time,
            fingerprint: model.fingerprint.clone(),
            units,
            merged: true,
            repeat: model.repeat,
            partial: model.partial,
            rules: model.rules.clone(),
            unplanned: others.plan.is_empty(),
            timings: timings.units,
            test_timings: timings.tests,
            device_bytes: timings.device_bytes,
            ..Start::now(&model.lane, number, model.shards)
        })))?;
        self.add(Record::Stopped {
            reason: format!(
                "shard {number}/{} is missing: it left no report",
                model.shards
            ),
        })
    }
}

/// The log of a divided unit is those of its parts, one after the other.
fn copy_logs(run: &Run, shards: &Shards, out: &Path) -> Result<()> {
    let mut begun = logs::Begun::default();
    for (name, unit) in &run.units {
        for part in unit.parts() {
            let Some(folder) = shards.folders.get(&(part.shard() + 1)) else {
                continue;
            };
            let log = log_names::stored_name(&run.shards[part.shard()].start, name);
            let source = folder.join(&log);
            if source.is_file() {
                let target = out.join(&log);
                ownership::check(&target)?;
                add_to_copy(&source, &target, begun.insert(&log)).with_context(|| {
                    format!("cannot copy {} to {}", source.display(), target.display())
                })?;
            }
        }
    }
    Ok(())
}

fn add_to_copy(source: &Path, target: &Path, is_first: bool) -> io::Result<()> {
    logs::create_folder_of(target)?;
    let mut copy = logs::open_to_write(target, is_first)?;
    io::copy(&mut File::open(source)?, &mut copy)?;
    Ok(())
}
