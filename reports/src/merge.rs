//! Joins shards' journals into the lane's, and proves that each planned unit is accounted for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use crate::folder::Folder;
use crate::record::{Record, Start};
use crate::{Run, journal, logs};

/// Merges the report folders at or below `inputs` into `out`.
pub fn merge(inputs: &[PathBuf], out: &Path) -> Result<Run> {
    let (mut shared, shards) = find_shards(inputs, out)?;
    let mut plan = std::mem::take(&mut shared.plan);
    shared.merged = true;
    let folder = Folder::claim(out)?;
    let mut run = Run::default();
    folder.replace(journal::FILE, |merged| {
        let mut add = |record: Record, run: &mut Run| {
            journal::append(merged, &record)?;
            run.apply(record);
            anyhow::Ok(())
        };
        for number in 1..=shared.shards {
            let Some(path) = shards.get(&number) else {
                let units = std::mem::take(&mut plan[number - 1]);
                add(Record::Start(Start { shard: number, units, ..shared.clone() }), &mut run)?;
                let reason = format!("shard {number}/{} is missing: it left no report", shared.shards);
                add(Record::Stopped { reason }, &mut run)?;
                continue;
            };
            let (start, records) = journal::Reader::open(path)?.split();
            add(Record::Start(Start { plan: Vec::new(), merged: true, ..start }), &mut run)?;
            let mut explained = false;
            for record in records {
                let record = record?;
                ensure!(!matches!(record, Record::Start(_)), "{} holds more than one run", path.display());
                explained |= matches!(record, Record::End { .. } | Record::Stopped { .. });
                add(record, &mut run)?;
            }
            if !explained {
                let reason = format!("shard {number}/{} was killed before it finished", shared.shards);
                add(Record::Stopped { reason }, &mut run)?;
            }
        }
        folder.remove_logs();
        Ok(())
    })?;
    folder.write_reports(&run)?;
    for (name, unit) in &run.units {
        let source = shards.get(&(unit.shard + 1)).map(|shard| logs::path(shard, name));
        if let Some(source) = source.filter(|source| source.is_file()) {
            let copy = logs::path(out, name);
            std::fs::create_dir_all(copy.parent().unwrap_or(out))
                .and_then(|()| std::fs::copy(&source, &copy))
                .with_context(|| format!("cannot copy {} to {}", source.display(), copy.display()))?;
        }
    }
    Ok(run)
}

/// Returns one shard's first record, and each shard's folder by number.
fn find_shards(inputs: &[PathBuf], out: &Path) -> Result<(Start, BTreeMap<usize, PathBuf>)> {
    let out = out.canonicalize().ok();
    let mut first: Option<(Start, PathBuf)> = None;
    let mut shards = BTreeMap::new();
    for path in inputs.iter().flat_map(|input| report_folders(input)) {
        let path = path?;
        if journal::never_began(&path) {
            continue;
        }
        let (start, _) = journal::Reader::open(&path)?.split();
        if path.canonicalize().ok() == out {
            // An earlier merge into the downloaded folder is not one of its shards.
            if start.merged {
                continue;
            }
            bail!(
                "--out {} would overwrite shard {}/{}; choose another folder",
                path.display(),
                start.shard,
                start.shards
            );
        }
        ensure!(!start.merged, "{} is itself a merged report; merge the shards' own folders", path.display());
        ensure!(
            (1..=start.plan.len().max(1)).contains(&start.shard) && start.shards == start.plan.len().max(1),
            "{} claims to be shard {}/{}, which its plan does not have",
            path.display(),
            start.shard,
            start.shards
        );
        if let Some((model, model_path)) = &first {
            ensure!(
                start.fingerprint == model.fingerprint,
                "{} and {} come from different plans ({}; {}). \
                 Every shard needs the same files, shard count and --timings file",
                model_path.display(),
                path.display(),
                describe(model),
                describe(&start),
            );
        }
        if let Some(twin) = shards.insert(start.shard, path.clone()) {
            bail!("shard {}/{} is given twice: {} and {}", start.shard, start.shards, twin.display(), path.display());
        }
        first.get_or_insert((start, path));
    }
    let names: Vec<_> = inputs.iter().map(|input| input.display().to_string()).collect();
    let (template, _) = first.with_context(|| format!("no {} at or below {}", journal::FILE, names.join(", ")))?;
    Ok((template, shards))
}

fn describe(start: &Start) -> String {
    let units = if start.plan.is_empty() { start.units.len() } else { start.plan.iter().map(Vec::len).sum() };
    format!("lane {}, {units} units in {} shards, fingerprint {}", start.lane, start.shards, start.fingerprint)
}

/// Artifact downloads put each report in a folder of its own, at any depth. A folder that is not there holds none,
/// which makes its shard missing.
fn report_folders(input: &Path) -> impl Iterator<Item = Result<PathBuf>> {
    let entries = input.exists().then(|| WalkDir::new(input).follow_links(true).sort_by_file_name());
    entries.into_iter().flatten().filter_map(|entry| match entry {
        Ok(entry) if entry.file_name() == journal::FILE => entry.path().parent().map(|folder| Ok(folder.to_owned())),
        Ok(_) => None,
        Err(error) => Some(Err(error.into())),
    })
}
