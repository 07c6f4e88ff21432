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
use crate::disk::{journal, logs, ownership, reruns};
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
                Some(folder) => merged.add_shard(number, folder, &shards)?,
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
    fn add_shard(&mut self, number: usize, folder: &Path, shards: &Shards) -> Result<()> {
        let label = format!("{number}/{}", shards.model.shards);
        let position = self.run.shards.len();
        let mut is_explained = false;
        for mut journal in reruns::journals(folder)? {
            while let Some(record) = journal.next().transpose()? {
                if let Record::Start(start) = record {
                    self.add_start(*start, journal.text())?;
                    is_explained = false;
                    ensure!(
                        self.run.shards.len() == position + 1,
                        "{} holds more than one run",
                        folder.display()
                    );
                    continue;
                }
                is_explained |= matches!(record, Record::End { .. } | Record::Stopped { .. });
                self.out.write_all(journal.text())?;
                self.out.write_all(b"\n")?;
                self.run.apply(record);
            }
        }
        if shards.folders.keys().next() == Some(&number) {
            for note in &shards.notes {
                self.add(Record::Note(note.clone()))?;
            }
        }
        if !is_explained {
            self.add(Record::Stopped {
                reason: format!("shard {label} was killed before it finished"),
            })?;
        }
        Ok(())
    }

    /// `text` is the record as it was written.
    fn add_start(&mut self, start: Start, text: &[u8]) -> Result<()> {
        let mut fields: IndexMap<String, &RawValue> = versioned::parse(text)?;
        for about_other_shards in ["plan", "other_timings", "other_test_timings"] {
            fields.shift_remove(about_other_shards);
        }
        fields.insert("merged".into(), RawValue::TRUE);
        journal::append(self.out, &fields)?;
        self.run.apply(Record::Start(Box::new(Start {
            merged: true,
            ..start
        })));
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

/// A unit's log is those of its parts and of their reruns, one after the other.
fn copy_logs(run: &Run, shards: &Shards, out: &Path) -> Result<()> {
    let mut begun = logs::Begun::default();
    let numbers = 1..=shards.model.shards;
    let folders = Vec::from_iter(numbers.map(|number| shards.folders_of_all_runs(number)));
    for (name, unit) in &run.units {
        for part in unit.parts() {
            let log = log_names::stored_name(&run.shards[part.shard()].start, name);
            let sources = folders[part.shard()].iter().map(|folder| folder.join(&log));
            for source in sources.filter(|source| source.is_file()) {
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
